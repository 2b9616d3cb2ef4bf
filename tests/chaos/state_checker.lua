-- Holds a run's history against the guarantees of ordered retries, exactly once and state. It sees
-- what chaos.checker does, and `history.raw_input`, which has the input's repeats too.

local list = require("support.list")
local workload = require("chaos.workload")

local M = {}

local TIMESTAMP_SECONDS = 0.001 -- A broker rounds its time down to this.

local function by_key(records)
  return list.group(records, "key")
end

local function is_acked(event)
  local outcomes = event.data.ordered_outcomes
  return #outcomes <= workload.MAX_ATTEMPTS and outcomes[#outcomes] == "ack"
end

local function ids(records, keep)
  local kept = {}
  for _, record in ipairs(records or {}) do
    kept[#kept + 1] = (not keep or keep(record)) and record.id or nil
  end
  return kept
end

local function expect_same(report, what, expected, found)
  for i = 1, math.max(#expected, #found) do
    if expected[i] ~= found[i] then
      return report(
        "%s: number %d is %s, not %s",
        what,
        i,
        found[i] or "missing",
        expected[i] or "there"
      )
    end
  end
end

-- With repeats, a key's events are still first handled in order.
local function check_ordered(history, report)
  local out = by_key(history.topics["ordered.out"])
  local dead = list.tally(ids(history.topics["ordered.__deadletter"]))
  for key, input in pairs(by_key(history.topics["in"])) do
    local expected, heard, firsts = ids(input, is_acked), ids(out[key]), {}
    for _, id in ipairs(heard) do
      firsts[#firsts + 1] = not firsts[id] and id or nil
      firsts[id] = true
    end
    expect_same(
      report,
      "ordered: the outputs of " .. key,
      expected,
      history.is_clean and heard or firsts
    )
    for _, event in ipairs(input) do
      local count = dead[event.id] or 0
      if is_acked(event) == (count > 0) or history.is_clean and count > 1 then
        report("ordered: %s has %d dead letters", event.id, count)
      end
    end
  end
end

-- Follows one key's entries as a reader of committed records sees them.
local function check_account(key, entries, plans, report)
  local sum, timer = 0, nil
  for number, entry in ipairs(entries) do
    local data, plan = entry.data, plans[entry.id]
    if plan then
      sum = sum + tonumber(entry.id)
      if plan.timer then
        timer = data.due and { due = data.due, set_after = number - 1 }
      end
      if data.attempt ~= #plan.ordered_outcomes then
        report("ledger: %s was acked on attempt %d", entry.id, data.attempt)
      end
    elseif not timer or timer.set_after ~= data.set_after then
      report("ledger: entry %d of %s is a timer that was not set", number, key)
    else
      if entry.at + TIMESTAMP_SECONDS < timer.due then
        report("ledger: entry %d of %s is a timer that ran early", number, key)
      end
      timer = nil
    end
    if data.sum ~= sum or data.entries ~= number then
      return report(
        "ledger: entry %d of %s has the sum %s and the number %s; the sum is %d",
        number,
        key,
        data.sum,
        data.entries,
        sum
      )
    end
  end
  if timer then
    report("ledger: the last timer of %s never ran", key)
  end
end

local function check_exactly_once(history, report)
  local relayed, out = by_key(history.topics.relayed), by_key(history.topics["ledger.out"])
  local dead = list.tally(ids(history.topics["ledger.__deadletter"]))
  local copies, plans = list.tally(ids(history.raw_input)), {}
  for _, event in ipairs(history.topics["in"]) do
    plans[event.id] = event.data
    if (dead[event.id] or 0) ~= (is_acked(event) and 0 or 2 * copies[event.id]) then
      report("ledger: %s has %d dead letters", event.id, dead[event.id] or 0)
    end
  end
  for key, input in pairs(by_key(history.raw_input)) do
    expect_same(report, "relay: the copies of " .. key, ids(input), ids(relayed[key]))
    for _, topic in ipairs { "in", "relayed" } do
      local found = ids(out[key], function(entry)
        return entry.data.topic == topic
      end)
      expect_same(report, ("ledger: %s from %s"):format(key, topic), ids(input, is_acked), found)
    end
    check_account(key, out[key] or {}, plans, report)
  end
end

-- Not even a handler runs twice, unless there is a fault. A failure on probation may spend no
-- attempt.
local function check_no_reruns(history, report)
  local seen = {}
  for _, note in ipairs(list.where(history.notes, "kind", "ledger")) do
    local attempt = ("attempt %d at %s of %s"):format(note.attempt, note.id, note.topic)
    if seen[attempt] then
      report("ledger: %s ran twice", attempt)
    end
    seen[attempt] = note.outcome ~= "error" and note.outcome ~= "retry"
  end
end

-- Returns the violations, each with its `text`.
function M.check(history)
  local violations = {}
  local function report(format, ...)
    table.insert(violations, { text = format:format(...) })
  end
  check_ordered(history, report)
  check_exactly_once(history, report)
  if history.is_clean then
    check_no_reruns(history, report)
  end
  return violations
end

return M
