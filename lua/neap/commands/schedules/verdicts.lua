---Says what became of a schedule, and no more than its trail proves.

local commands = require "neap.commands"
local common = require "neap.commands.schedules.common"
local native = require "neap.host.schedules"
local output = require "neap.commands.output"

local M = {}

---How far this machine's clock may be behind a scheduler's.
local CLOCK_DOUBT_MS = 1000

M.STATUS = {
  delivered = 3,
  cancelled = 4,
  parked = 5,
  ["too late"] = 6,
  unknown = 7,
  pending = 8,
  handed_off = 9,
}

local DETAILS = {
  parked = "neap dlq list on the parking topic gives the cause",
  handed_off = "Pulsar has it, and shows it once it is due; it can no longer be cancelled or moved",
}

local COLUMNS = {
  { name = "id" },
  { name = "state" },
  { name = "due" },
  { name = "at" },
  { name = "topic" },
  { name = "type", width_max = 60 },
  { name = "group" },
  { name = "attempt", is_number = true },
}
for _, name in ipairs {
  "overdue",
  "kind",
  "sink",
  "event_id",
  "key",
  "partition",
  "offset",
  "detail",
} do
  table.insert(COLUMNS, { name = name, is_json_only = true })
end

---@class neap.Verdict
---@field state string A key of STATUS.
---@field schedule neap.Schedule?
---@field at_ms integer? Of the outcome.
---@field detail string?
---@field is_failure boolean? Though its state is the one that the command is after.

---True if a write that was acknowledged at `time_ms` is sure to be read before `put` can fire.
---@param put neap.Schedule
---@param time_ms integer
---@return boolean
function M.is_in_time(put, time_ms)
  return put.due_ms ~= nil and time_ms + CLOCK_DOUBT_MS < put.due_ms - (put.lead_ms or 0)
end

---@param outcome neap.Outcome
---@param put neap.Schedule?
---@return neap.Verdict
local function recorded(outcome, put)
  local state = M.STATUS[outcome.outcome] and outcome.outcome or "unknown"
  local detail = DETAILS[state]
  return { state = state, schedule = put or outcome, at_ms = outcome.at_ms, detail = detail }
end

---The history names no version, and an id may be used again, so all that it has must agree.
---@param outcome neap.Outcome
---@param put neap.Schedule
---@return boolean
local function is_about(outcome, put)
  return outcome.due_ms == put.due_ms
    and outcome.topic == put.topic
    and (outcome.event_id == nil or outcome.event_id == put.event_id) -- It may be abridged.
    and outcome.at_ms >= put.written_ms
end

---What a scheduler did with `put`, if it delivered or parked it.
---@param trail neap.Trail
---@param put neap.Schedule
---@return neap.Verdict?
function M.fired(trail, put)
  for _, outcome in ipairs(trail.outcomes) do
    if outcome.outcome ~= "cancelled" and is_about(outcome, put) then
      return recorded(outcome, put)
    end
  end
  if trail.places[put.partition].fired[put.version] then
    local detail = "a scheduler delivered or parked it, and %s has no record to say which"
    return { state = "unknown", schedule = put, detail = detail:format(native.history_topic) }
  end
end

---What a scheduler is known to have made of `put`, which is no longer pending.
---@param trail neap.Trail
---@param put neap.Schedule
---@return neap.Verdict?
function M.settled(trail, put)
  local fired = M.fired(trail, put)
  if fired then
    return fired
  end
  for _, outcome in ipairs(trail.outcomes) do
    if is_about(outcome, put) then
      return recorded(outcome, put)
    end
  end
end

---@param put neap.Schedule
---@return neap.Verdict
function M.pending(put)
  local detail
  if put.error then
    detail = "a scheduler will park it: " .. put.error
  elseif put.due_ms < common.now_ms() then
    detail = "it is overdue: no scheduler is running, or its delivery is under way or failing"
  end
  return { state = "pending", schedule = put, detail = detail }
end

---@param trail neap.Trail
---@param place neap.Place Where `put` is no longer pending.
---@return neap.Verdict
function M.ended_in(trail, place)
  local put, at_ms = assert(place.put), assert(place.ended_ms)
  local settled = M.settled(trail, put)
  if settled then
    return settled
  elseif M.is_in_time(put, math.min(at_ms, common.now_ms())) then
    return { state = "cancelled", schedule = put, at_ms = at_ms }
  end
  local detail = "it was cancelled when already due, and the history does not say if that held"
  return { state = "too late", schedule = put, at_ms = at_ms, detail = detail }
end

---For an id whose puts have all been compacted away, if it had any.
---@param trail neap.Trail
---@return neap.Verdict
local function by_history(trail)
  local last ---@type neap.Outcome?
  for _, outcome in ipairs(trail.outcomes) do
    last = last and last.at_ms > outcome.at_ms and last or outcome
  end
  if not last then
    local detail = next(trail.places) and "it is not pending, and %s has no record of how it ended"
      or "it was never scheduled, or ended longer ago than %s remembers"
    return { state = "unknown", detail = detail:format(native.history_topic) }
  end
  -- The tombstones of @protoutil/pubsub look like cancels.
  if last.outcome ~= "cancelled" and not last.is_foreign then
    for _, place in pairs(trail.places) do
      if place.cancelled_ms and place.cancelled_ms > last.at_ms then
        local detail = "it was %s at %s, but a later cancel may have ended another with this id"
        return { state = "unknown", detail = detail:format(last.outcome, common.time(last.at_ms)) }
      end
    end
  end
  return recorded(last)
end

---What became of the last schedule with an id that is pending nowhere.
---@param trail neap.Trail
---@return neap.Verdict
function M.ended(trail)
  trail:read_history()
  local last ---@type neap.Place?
  for _, place in pairs(trail.places) do
    if place.put and not (last and last.put.written_ms > place.put.written_ms) then
      last = place
    end
  end
  return last and M.ended_in(trail, last) or by_history(trail)
end

---Prints the verdicts, and ends the command with the status of the first that is not `wanted`.
---@param arguments table<string, string>
---@param wanted string
---@param verdicts neap.Verdict[]
function M.report(arguments, wanted, verdicts)
  local listing = output.listing(COLUMNS, arguments)
  for _, verdict in ipairs(verdicts) do
    local schedule = verdict.schedule
    local row = schedule and common.row(schedule) or { id = arguments.id }
    row.state, row.at, row.detail = verdict.state, common.time(verdict.at_ms), verdict.detail
    if schedule and verdict.state == "pending" then
      row.overdue = (schedule.due_ms or -math.huge) < common.now_ms()
    end
    listing:add(row)
  end
  listing:flush()

  local failure, status
  for _, verdict in ipairs(verdicts) do
    local detail = verdict.detail and "; " .. verdict.detail or ""
    local message = output.safe(("%s: %s%s"):format(arguments.id, verdict.state, detail))
    if not failure and (verdict.state ~= wanted or verdict.is_failure) then
      failure, status = message, M.STATUS[verdict.state]
    elseif verdict.detail then
      commands.note(message)
    end
  end
  if failure then
    commands.fail(failure, status)
  end
end

return M
