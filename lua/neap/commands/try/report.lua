---What `neap try` prints: a tally for one version, or the differences between two.
local check = require "neap.check"
local commands = require "neap.commands"
local json = require "neap.host.json"
local host = require "neap.host"
local output = require "neap.commands.output"
local value = require "neap.value"

local M = {}

local SHOWN_MAX = 20

---@type neap.Column[]
local TALLY_COLUMNS = {
  { name = "type", width_max = 60 },
  { name = "result" },
  { name = "target", width_max = 60 },
  { name = "name", width_max = 60 },
  { name = "count", is_number = true },
  { name = "reason", width_max = 120 },
}

---@type neap.Column[]
local DIFFERENCE_COLUMNS = {
  { name = "topic" },
  { name = "partition" },
  { name = "offset" },
  { name = "type" },
  { name = "old" },
  { name = "new" },
}

---@class neap.TrySummary
---@field rows table
---@field unmade_count integer

---@param summary neap.TrySummary
---@param effects neap.TriedEffect[]
local function count_unmade(summary, effects)
  for _, effect in ipairs(effects) do
    summary.unmade_count = summary.unmade_count + (effect.result == "not made" and 1 or 0)
  end
end

---@param summary neap.TrySummary
local function note_unmade(summary)
  if summary.unmade_count > 0 then
    local text = "%s failed, as nothing may go out; --stubs FILE answers them, so that the rest of "
      .. "their handlers runs"
    commands.note(text:format(output.count(summary.unmade_count, "outside call")))
  end
end

---@class neap.TryTally: neap.TrySummary
local Tally = {}
Tally.__index = Tally

---@param record neap.SampledRecord
---@param effects neap.TriedEffect[]
function Tally:add(record, effects)
  count_unmade(self, effects)
  for _, effect in ipairs(effects) do
    local key = table.concat({ record.type, effect.result, effect.target, effect.name }, "\0")
    effect = self.rows[key] or effect --[[@as table]]
    effect.type, effect.count = record.type, (effect.count or 0) + 1
    self.rows[key] = effect
  end
end

---@param arguments table<string, string>
---@param record_count integer
function Tally:print(arguments, record_count)
  local listing = output.listing(TALLY_COLUMNS, arguments)
  for _, key in ipairs(check.sorted_keys(self.rows)) do
    listing:add(self.rows[key])
  end
  listing:flush()
  note_unmade(self)
  commands.note(("tried %s, and changed nothing"):format(output.count(record_count, "record")))
end

---@class neap.TryComparison: neap.TrySummary
local Comparison = {}
Comparison.__index = Comparison

---@param effect neap.TriedEffect
---@return string
local function line_of(effect)
  local words = { effect.result, effect.target }
  words[#words + 1] = effect.name
  words[#words + 1] = effect.detail
  return table.concat(words, " ")
end

---What is left of each list without their common beginning and end, as lines.
---@param old neap.TriedEffect[]
---@param new neap.TriedEffect[]
---@return string[] old
---@return string[] new
local function differing(old, new)
  local first, tail = 1, 0
  while old[first] and new[first] and line_of(old[first]) == line_of(new[first]) do
    first = first + 1
  end
  while
    math.min(#old, #new) - tail >= first
    and line_of(old[#old - tail]) == line_of(new[#new - tail])
  do
    tail = tail + 1
  end
  local lines = { json.array(), json.array() }
  -- Two failures are no difference, but their reasons may explain one.
  if
    math.max(#old, #new) - tail >= first
    and old[1]
    and new[1]
    and old[1].reason ~= new[1].reason
  then
    first = 1
  end
  for side, effects in ipairs { old, new } do
    for i = first, #effects - tail do
      local reason = effects[i].reason
      table.insert(
        lines[side],
        host.clean_text(line_of(effects[i]) .. (reason and ": " .. reason or ""))
      )
    end
  end
  return lines[1], lines[2]
end

---@param record neap.SampledRecord
---@param new neap.TriedEffect[]
---@param old neap.TriedEffect[]
function Comparison:add(record, new, old)
  count_unmade(self, new)
  local was, is = differing(old, new)
  if #was + #is > 0 then
    table.insert(self.rows, setmetatable({ old = was, new = is }, { __index = record }))
  end
end

---@param row table
local function print_difference(row)
  commands.print(
    output.safe(("%s/%d/%s %s"):format(row.topic, row.partition, value.str(row.offset), row.type))
  )
  for _, line in ipairs(row.old) do
    commands.print("  - " .. output.safe(line))
  end
  for _, line in ipairs(row.new) do
    commands.print("  + " .. output.safe(line))
  end
end

---@param arguments table<string, string>
---@param record_count integer
function Comparison:print(arguments, record_count)
  -- A reader that stops early must not turn a difference into a pass.
  commands.has_side_effects = true
  local listing, by_type, counts = output.listing(DIFFERENCE_COLUMNS, arguments), {}, {}
  for _, row in ipairs(self.rows) do
    by_type[row.type] = (by_type[row.type] or 0) + 1
    if arguments.json then
      listing:add(row)
    elseif by_type[row.type] <= SHOWN_MAX then
      print_difference(row)
    end
  end
  note_unmade(self)
  local total = output.count(record_count, "record")
  if #self.rows == 0 then
    local reach = self.unmade_count > 0 and ", but only up to the calls that were not made" or ""
    return commands.note(("the two versions do the same with %s%s"):format(total, reach))
  end
  for i, name in ipairs(check.sorted_keys(by_type)) do
    counts[i] = ("%d %s"):format(by_type[name], name)
  end
  commands.fail(
    output.safe(
      ("the versions differ on %d of %s: %s"):format(#self.rows, total, table.concat(counts, ", "))
    )
  )
end

---@return neap.TryTally
function M.tally()
  return setmetatable({ rows = {}, unmade_count = 0 }, Tally)
end

---@return neap.TryComparison
function M.comparison()
  return setmetatable({ rows = {}, unmade_count = 0 }, Comparison)
end

return M
