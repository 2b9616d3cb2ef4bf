---`neap schedules reschedule`: puts a pending schedule again, with another due time.
---
---A put replaces whatever is there. If that turns out not to be the schedule that was read, or that
---schedule fired all the same, the put is taken back.

local check = require "neap.check"
local command = require "neap.host.command"
local commands = require "neap.commands"
local common = require "neap.commands.schedules.common"
local errors = require "neap.errors"
local output = require "neap.commands.output"
local trails = require "neap.commands.schedules.trail"
local value = require "neap.value"
local verdicts = require "neap.commands.schedules.verdicts"

local ALREADY_DUE = "it is already due and may be on its way, so nothing was changed; --force "
  .. "moves it even so, and it may then be delivered twice"
local UNSURE = "it is pending for its new time, but was already due and may be delivered for its "
  .. "old one too; neap schedules history tells if it was"

---@param arguments table<string, string>
---@return integer
local function read_due(arguments)
  if arguments.delay then
    return common.now_ms() + check.duration("--delay", arguments.delay)
  elseif not arguments.at then
    errors.raise("schedules reschedule needs --delay DURATION or --at TIME")
  end
  local due_ms, err = command.parse_time(arguments.at)
  if not common.time(due_ms) then
    errors.raise("--at: %s", output.safe(err or "the time is after the year 9999"))
  end
  return due_ms --[[@as integer]]
end

---@param put neap.Schedule
---@param due_ms integer?
---@param version neap.Offset
---@return neap.Schedule
local function copy_of(put, due_ms, version)
  return setmetatable({ due_ms = due_ms, version = version }, { __index = put })
end

---Undoes the put of `moved`, and adds to `verdict` how that went.
---@param trail neap.Trail
---@param moved neap.Schedule
---@param verdict neap.Verdict
---@param newer neap.Schedule? What to put back.
---@return neap.Verdict
local function take_back(trail, moved, verdict, newer)
  local written = trail:write(newer and "put" or "cancel", newer or moved)
  local detail = newer and "it was scheduled again meanwhile, so the newer one was put back"
    or "it ended while it was being moved, so the move was taken back"
  if newer then
    verdict.schedule = copy_of(newer, newer.due_ms, written.offset)
  end
  if written.over.version ~= moved.version then
    verdict.state = "too late"
    local clash = ", which in turn replaced another client's write, at offset %s of partition %d"
    detail = detail .. clash:format(value.str(written.over.version), moved.partition)
  elseif
    not verdicts.is_in_time(moved, written.acknowledged_ms)
    or (newer and not verdicts.is_in_time(newer, written.acknowledged_ms))
  then
    verdict.state = "too late"
    detail = detail .. ", but not in time to rule out one delivery too many"
  end
  verdict.detail, verdict.is_failure = detail, true
  return verdict
end

---@param trail neap.Trail
---@param put neap.Schedule
---@param due_ms integer
---@param wait_ms integer
---@return neap.Verdict
local function move(trail, put, due_ms, wait_ms)
  local written = trail:write("put", put, due_ms)
  local over, moved = written.over, copy_of(put, due_ms, written.offset)
  if over.is_pending and over.version ~= put.version then
    return take_back(trail, moved, { state = "pending" }, over.put)
  elseif not over.is_pending then
    local undone = take_back(trail, moved, { state = "cancelled", schedule = put })
    if undone.state == "too late" then
      return undone
    end
    trail:read_history()
    local verdict = verdicts.ended_in(trail, over)
    verdict.detail = undone.detail .. (verdict.detail and "; " .. verdict.detail or "")
    return verdict
  elseif verdicts.is_in_time(put, written.acknowledged_ms) then
    return { state = "pending", schedule = moved }
  end

  -- Only a delivery can be proved: a replacement is recorded only if a scheduler saw it happen.
  trail:watch(wait_ms, function()
    return verdicts.fired(trail, put)
  end)
  local fired, place = verdicts.fired(trail, put), trail.places[put.partition]
  if not fired then
    return { state = "too late", schedule = moved, detail = UNSURE }
  elseif place.is_pending and place.version == moved.version then
    return take_back(trail, moved, fired)
  end
  fired.detail = "that was for its old time; the moved one has since ended or been replaced"
  return fired
end

---Waits for what becomes of a schedule that is already due. Nil if it stays pending.
---@param trail neap.Trail
---@param put neap.Schedule
---@param wait_ms integer
---@return neap.Verdict?
local function await_due(trail, put, wait_ms)
  local place = trail.places[put.partition]
  local function judge()
    if not place.is_pending then
      return verdicts.ended_in(trail, place)
    elseif place.version ~= put.version then
      local detail = "it was scheduled again meanwhile, so nothing was changed"
      return { state = "pending", schedule = place.put, detail = detail, is_failure = true }
    end
    return verdicts.fired(trail, put)
  end
  trail:watch(wait_ms, judge)
  return judge()
end

---@type neap.Command
return function(arguments)
  local due_ms, wait_ms = read_due(arguments), check.duration("--wait", arguments.wait)
  local trail = trails.read(arguments.id)
  local puts = trail:pending()
  local put, id = puts[1], output.safe(arguments.id)
  local verdict
  if #puts > 1 then
    local message = "%s is pending in %d partitions; cancel it, and then schedule it once"
    commands.fail(message:format(id, #puts))
  elseif not put then
    verdict = verdicts.ended(trail)
  elseif put.error then
    commands.fail(("%s cannot be moved: %s"):format(id, output.safe(put.error)))
  elseif not verdicts.is_in_time(put, common.now_ms()) then
    verdict = await_due(trail, put, arguments.force and 0 or wait_ms)
    if not verdict and not arguments.force then
      verdict = { state = "too late", schedule = put, detail = ALREADY_DUE }
    end
  end
  verdicts.report(arguments, "pending", { verdict or move(trail, put, due_ms, wait_ms) })
end
