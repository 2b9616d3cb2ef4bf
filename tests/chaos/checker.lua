-- Holds a run's history against the guarantees. It sees only data:
--
--   history.notes     what the handlers noted, in the order it happened
--   history.topics    by name, its records as { id, key, partition, at, data }, in log order
--   history.is_clean  true if there were only clean stops and reloads

local list = require("support.list")
local workload = require("chaos.workload")

local M = {}

local GROUPS = { "durable", "in_place", "hot" }
local TIMESTAMP_SECONDS = 0.001 -- A broker rounds its time down to this.

local function by_id(records)
  return list.group(records, "id")
end

-- Events of one lane must keep their order.
local function lane_of(group, event)
  return group == "in_place" and event.partition or event.key
end

-- The attempt after which an event no longer holds up its lane.
local function releasing_attempt(group, event)
  return group == "durable" and 1 or #event.data.outcomes
end

-- Each event ends where its plan says, and nowhere else.
local function check_endings(history, group, report)
  local emits = by_id(history.topics[group .. ".out"])
  local letters = by_id(history.topics[group .. ".__deadletter"])
  for _, event in ipairs(history.topics["in"]) do
    local outcomes = event.data.outcomes
    local is_acked = outcomes[#outcomes] == "ack"
    local wanted, unwanted = emits[event.id], letters[event.id]
    if not is_acked then
      wanted, unwanted = unwanted, wanted
    end
    if not wanted then
      report("lost", "%s: event %s never ended in %s", group, event.id, outcomes[#outcomes])
    elseif #wanted > 1 then
      report("duplicate", "%s: event %s ended %d times", group, event.id, #wanted)
    end
    if unwanted then
      report("wrong ending", "%s: event %s ended against its plan", group, event.id)
    end
    for _, emit in ipairs(emits[event.id] or {}) do
      if emit.data.attempt ~= #outcomes then
        report("wrong ending", "%s: a failed attempt at event %s emitted", group, event.id)
      end
    end
  end
end

-- A lane's event begins only after the one before it has let go, and no attempt is one too many.
local function check_handlers(history, group, report)
  local events, previous, last_of_lane = {}, {}, {}
  for _, event in ipairs(history.topics["in"]) do
    local lane = lane_of(group, event)
    events[event.id], previous[event.id] = event, last_of_lane[lane]
    last_of_lane[lane] = event.id
  end
  local released, begun = {}, {}
  for _, note in ipairs(history.notes) do
    local event = note.group == group and events[note.id]
    if event and note.kind == "end" and note.attempt == releasing_attempt(group, event) then
      released[note.id] = true
    elseif event and note.kind == "begin" then
      local before, name = previous[note.id], note.id .. "/" .. note.attempt
      if before and not released[before] then
        report("disorder", "%s: event %s began before %s had ended", group, note.id, before)
      end
      if note.attempt > math.min(#event.data.outcomes, workload.MAX_ATTEMPTS) then
        report("attempts", "%s: event %s had an attempt %d", group, note.id, note.attempt)
      end
      -- A stop gives back an event that is backing off in place, and its count starts again. And a
      -- failure on probation may spend no attempt.
      local outcome = event.data.outcomes[note.attempt]
      local may_be_free = outcome == "error" or outcome == "retry"
      if begun[name] and note.attempt >= releasing_attempt(group, event) and not may_be_free then
        report("duplicate", "%s: attempt %s ran again", group, name)
      end
      begun[name] = true
    end
  end
end

-- Each event gets all the attempts of its plan, and none before the delay that was asked for.
local function check_retries(history, group, report)
  local ended = {}
  for _, note in ipairs(history.notes) do
    if note.group == group and note.kind == "end" then
      local name = note.id .. "/" .. note.attempt
      ended[name] = ended[name] or note
    elseif note.group == group then
      local before = ended[note.id .. "/" .. note.attempt - 1]
      if before and before.delay and note.at + TIMESTAMP_SECONDS < before.at + before.delay then
        report("early", "%s: attempt %d at event %s came early", group, note.attempt, note.id)
      end
    end
  end
  for _, event in ipairs(history.topics["in"]) do
    if not ended[event.id .. "/" .. #event.data.outcomes] then
      report("attempts", "%s: event %s never had its last attempt", group, event.id)
    end
  end
end

-- Apart from repeats and durable retries, a lane's emits are in the order of their events. An emit
-- has its event's key, and so its partition.
local function check_emit_order(history, group, report)
  local place, seen, last_of_lane = {}, {}, {}
  for index, event in ipairs(history.topics["in"]) do
    place[event.id] = index
  end
  for _, emit in ipairs(history.topics[group .. ".out"]) do
    if not seen[emit.id] and (group ~= "durable" or emit.data.attempt == 1) then
      local last = last_of_lane[lane_of(group, emit)]
      if last and place[last] > place[emit.id] then
        report("disorder", "%s: the emit of %s came after that of %s", group, emit.id, last)
      end
      seen[emit.id], last_of_lane[lane_of(group, emit)] = true, emit.id
    end
  end
end

local function check_deliveries(history, topic, report)
  for id, records in pairs(by_id(history.topics[topic])) do
    for _, record in ipairs(records) do
      if record.at + TIMESTAMP_SECONDS < record.data.due then
        report("early", "%s: %s came %.3f s early", topic, id, record.data.due - record.at)
      end
    end
    if #records > 1 then
      report("duplicate", "%s: %s came %d times", topic, id, #records)
    end
  end
end

local function check_delayed(history, report)
  local delivered = by_id(history.topics.delayed)
  for _, event in ipairs(history.topics["in"]) do
    if event.data.delay and not delivered[event.id] then
      report("lost", "delayed: the emit of event %s never came", event.id)
    end
  end
end

-- By timer, its calls. Each has its places in the history, `began` and perhaps `acked`.
local function timer_calls(notes)
  local timers, calls = {}, {}
  for place, note in ipairs(notes) do
    if note.kind == "put" or note.kind == "cancel" then
      calls[note.call] = { id = note.call, kind = note.kind, due = note.due, began = place }
      timers[note.timer] = timers[note.timer] or {}
      table.insert(timers[note.timer], calls[note.call])
    elseif note.kind == "ok" then
      calls[note.call].acked, calls[note.call].acked_at = place, note.at
    end
  end
  return timers
end

-- A put must not fire if a call that surely followed it was acknowledged before its time. It must
-- fire if it was acknowledged, and every other call surely came before it.
local function check_timer(calls, fired, report)
  for _, put in ipairs(calls) do
    local is_last = put.due and put.acked
    for _, other in ipairs(is_last and calls or {}) do
      local follows = other.began > put.acked
      if follows and other.acked and other.acked_at < put.due and fired[put.id] then
        report("not cancelled", "fired: %s came despite the %s %s", put.id, other.kind, other.id)
      end
      is_last = is_last and (other == put or other.acked and other.acked < put.began)
    end
    if is_last and not fired[put.id] then
      report("lost", "fired: %s, its timer's last call, never came", put.id)
    end
  end
end

-- Calls that were not acknowledged promise nothing, so most must be, and in a clean run all.
local function check_answers(history, timers, report)
  local margins = { put = 0, cancel = 0 }
  for _, calls in pairs(timers) do
    for _, call in ipairs(calls) do
      margins[call.kind] = margins[call.kind] + (call.acked and 1 or -1)
      if history.is_clean and not call.acked then
        report("unanswered", "the %s %s failed without a fault", call.kind, call.id)
      end
    end
  end
  for kind, margin in pairs(margins) do
    if margin <= 0 then
      report("unanswered", "too few of the %ss were acknowledged", kind)
    end
  end
end

-- Returns a list of { kind, text }, and how many duplicates the faults excuse.
function M.check(history)
  local violations, excused = {}, 0
  local function report(kind, format, ...)
    if kind == "duplicate" and not history.is_clean then
      excused = excused + 1
    else
      table.insert(violations, { kind = kind, text = format:format(...) })
    end
  end
  for _, group in ipairs(GROUPS) do
    check_endings(history, group, report)
    check_handlers(history, group, report)
    check_retries(history, group, report)
    check_emit_order(history, group, report)
  end
  check_delayed(history, report)
  check_deliveries(history, "delayed", report)
  check_deliveries(history, "fired", report)
  local fired, timers = by_id(history.topics.fired), timer_calls(history.notes)
  for _, calls in pairs(timers) do
    check_timer(calls, fired, report)
  end
  check_answers(history, timers, report)
  return violations, excused
end

return M
