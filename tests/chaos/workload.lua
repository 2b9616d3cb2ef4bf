-- The events of a run. Each carries its own plan, which scripts/main.lua follows and
-- chaos.checker holds it to.

local json = require("dkjson")

local M = {}

M.MAX_ATTEMPTS = 3
M.EVENTS_PER_SECOND = 100

local KEYS = 60
local HOT_SHARE = 0.25 -- Of the events, which have the key "k0".
local DELAY_SECONDS_MAX = 2.5 -- About the time between a key's timer calls, so that they race.

-- What each attempt returns. Only a plan that is all failures uses up the attempts.
local function outcomes(dice)
  local list = {}
  while #list < M.MAX_ATTEMPTS and dice:chance(#list == 0 and 0.15 or 0.5) do
    table.insert(list, dice:pick { "retry", "retry_later", "error" })
  end
  if #list < M.MAX_ATTEMPTS then
    table.insert(list, dice:chance(0.92) and "ack" or dice:pick { "reject", "dead_letter" })
  end
  return list
end

-- Returns event number `n` as a line for the producer: its key, a tab, and its JSON.
function M.line(dice, n)
  local plan = {
    outcomes = outcomes(dice),
    work = dice:chance(0.3) and dice:between(0, 0.03) or nil,
    delay = dice:chance(0.1) and dice:between(0, DELAY_SECONDS_MAX) or nil,
    timer = dice:chance(0.4) and dice:pick { "put", "put", "put", "put", "cancel", "emit_cancel" }
      or nil,
    timer_delay = dice:between(0, DELAY_SECONDS_MAX),
  }
  local key = dice:chance(HOT_SHARE) and 0 or dice:roll(KEYS)
  -- A key's ordered retries come one after another, so the hot key has fewer of them.
  plan.ordered_outcomes = (key > 0 or n % 8 == 0) and plan.outcomes or { "ack" }
  local event = { specversion = "1.0", id = tostring(n), source = "chaos", type = "t", data = plan }
  return ("k%d\t%s\n"):format(key, json.encode(event))
end

return M
