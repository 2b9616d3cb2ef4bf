---`neap schedules list`: what is pending, at the ends that the topic has now.

local check = require "neap.check"
local cluster = require "neap.commands.cluster"
local commands = require "neap.commands"
local common = require "neap.commands.schedules.common"
local host = require "neap.host"
local native = require "neap.host.schedules"
local offsets = require "neap.commands.offsets"
local output = require "neap.commands.output"
local task = require "neap.task"

local ROUND_RECORDS = 1000000 -- Partitions are read together while they hold no more than this.
local SORTED_ROWS = 1000000 -- With no limit, rows are printed once a round leaves more than this.
local ROWS_BETWEEN_WAITS = 10000
local ALL = 2 ^ 53

local COLUMNS = {
  { name = "due" },
  { name = "overdue" },
  { name = "id" },
  { name = "kind" },
  { name = "topic" },
  { name = "type", width_max = 60 },
  { name = "group" },
  { name = "attempt", is_number = true },
  { name = "partition", is_json_only = true },
  { name = "offset", is_json_only = true },
}

---@param extent neap.Extent
---@return neap.Offsets[] rounds The first offsets of the partitions of each.
---@return number total Of offsets to read.
local function plan_rounds(extent)
  local rounds, room, total = {}, 0, 0
  for partition = 0, extent.partition_count - 1 do
    local size = offsets.span(extent.firsts[partition], extent.ends[partition])
    if size > 0 then
      if size > room then
        rounds[#rounds + 1], room = {}, ROUND_RECORDS
      end
      rounds[#rounds][partition] = extent.firsts[partition]
      room, total = room - size, total + size
    end
  end
  return rounds, total
end

---@param scan userdata
---@param listing neap.Listing
---@param began_ms integer What is due later may have been delivered on time, unseen.
---@return integer overdue
local function print_kept(scan, listing, began_ms)
  local overdue = 0
  for schedule in native.take, scan do
    local row = common.row(schedule)
    row.kind = schedule.kind or "unreadable"
    row.overdue = (schedule.due_ms or -math.huge) < began_ms
    overdue = overdue + (row.overdue and 1 or 0)
    listing:add(row)
    if listing.count % ROWS_BETWEEN_WAITS == 0 then
      host.sleep(0) -- Lets a signal in.
      task.wait()
    end
  end
  return overdue
end

---@type neap.Command
return function(arguments)
  local topic = arguments.topic and host.short_topic(check.topic("--topic", arguments.topic))
  local due_before = arguments["due-before"]
  local due_before_ms = due_before and common.read_time_or_duration("--due-before", due_before)
  local keep_max = arguments.count and 0 or ALL
  if arguments.limit then
    keep_max = check.integer("--limit", tonumber(arguments.limit) or arguments.limit, 1, ALL)
  end

  common.note_former_topic()
  local began_ms = common.now_ms()
  local extent = common.extent(host.schedules_topic, "--schedules-topic")
  local scan = native.scan(keep_max, topic, due_before_ms)
  local listing = output.listing(COLUMNS, arguments)
  local rounds, total = plan_rounds(extent)
  local count, overdue, done, runs = 0, 0, 0, 1
  for i, firsts in ipairs(rounds) do
    cluster.scan {
      topic = extent.topic,
      from = firsts,
      to = extent.ends,
      label = "read",
      whole = { done = done, total = total },
      is_bare = true,
      on_record = function()
        native.read(scan)
      end,
    }
    for partition, first in pairs(total < math.huge and firsts or {}) do
      done = done + offsets.span(first, extent.ends[partition])
    end
    count = count + native.end_round(scan)
    if keep_max == ALL and i < #rounds and count - listing.count > SORTED_ROWS then
      overdue, runs = overdue + print_kept(scan, listing, began_ms), runs + 1
    end
  end
  if arguments.count then
    return commands.print((arguments.json and '{"count":%d}' or "%d"):format(count))
  end
  overdue = overdue + print_kept(scan, listing, began_ms)
  listing:flush()

  local summary = output.count(count, "pending schedule")
  commands.note(
    listing.count < count and ("the soonest %d of %s"):format(keep_max, summary) or summary
  )
  if runs > 1 then
    commands.note(("sorted in %d runs; --limit and --due-before find the soonest"):format(runs))
  end
  if overdue > 0 then
    commands.note(("%d overdue: check that a scheduler is running, and its log"):format(overdue))
  end
end
