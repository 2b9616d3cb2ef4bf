---`neap schedules history`: the outcomes that the history topic still holds.

local check = require "neap.check"
local cluster = require "neap.commands.cluster"
local commands = require "neap.commands"
local common = require "neap.commands.schedules.common"
local host = require "neap.host"
local native = require "neap.host.schedules"
local output = require "neap.commands.output"
local verdicts = require "neap.commands.schedules.verdicts"

local COLUMNS = {
  { name = "at" },
  { name = "outcome" },
  { name = "id" },
  { name = "due" },
  { name = "topic" },
  { name = "type", width_max = 60 },
  { name = "group" },
  { name = "event_id", is_json_only = true },
  { name = "key", is_json_only = true },
  { name = "sink", is_json_only = true },
}

---@type neap.Command
return function(arguments)
  local id = arguments.id
  local topic = arguments.topic and host.short_topic(check.topic("--topic", arguments.topic))
  local extent = common.extent(native.history_topic, "--history-topic")
  local listing = output.listing(COLUMNS, arguments)

  ---@param outcome neap.Outcome
  local function add(outcome)
    local row = common.row(outcome)
    row.at, row.outcome = common.time(outcome.at_ms), outcome.outcome
    listing:add(row)
  end

  local held = {} -- One id's outcomes are few enough to sort.
  cluster.scan {
    topic = extent.topic,
    from = extent.firsts,
    to = extent.ends,
    label = "read",
    is_bare = true,
    on_record = function()
      local outcome = (not id or native.has_id(id)) and native.read_history()
      if not outcome or (topic and host.short_topic(outcome.topic or "") ~= topic) then
        return
      elseif id then
        table.insert(held, outcome)
      else
        add(outcome)
      end
    end,
  }
  table.sort(held, function(a, b)
    return a.at_ms < b.at_ms
  end)
  for _, outcome in ipairs(held) do
    add(outcome)
  end
  listing:flush()

  if listing.count == 0 and id then
    local message = "%s has no record of %s; neap schedules show also reads what is pending"
    commands.fail(message:format(extent.topic, output.safe(id)), verdicts.STATUS.unknown)
  elseif listing.count == 0 then
    commands.note(("%s has no outcomes%s"):format(extent.topic, topic and " that match" or ""))
  end
end
