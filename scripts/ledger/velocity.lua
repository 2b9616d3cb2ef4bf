-- Counts each account's withdrawals in one-minute windows of event time, and raises one alert for a
-- window that has too many.

local neap = require "neap"

local WINDOW_SECONDS = 60
local ALERT_COUNT = 5
local LATENESS_SECONDS = 300 -- A window stays open until an event this much newer has come.

local velocity = neap.subscribe {
  group = "ledger-velocity",
  topics = { "ledger.withdrawals" },
  ordering = "key",
  state = { ttl = "1d" },
}

velocity:on("withdrawal.made", function(event, ctx)
  local at = event.time and neap.time.parse(event.time) or ctx.timestamp
  if at > neap.now() + LATENESS_SECONDS then
    return neap.reject("its time is in the future, and would close every window")
  end

  local state = ctx.state
  state.newest = math.max(state.newest or at, at)
  state.counts = state.counts or {}
  local start = at - at % WINDOW_SECONDS
  local name = neap.str(start) -- State is JSON, whose keys are strings.
  state.counts[name] = (state.counts[name] or 0) + 1
  for other in pairs(state.counts) do
    if tonumber(other) + WINDOW_SECONDS + LATENESS_SECONDS <= state.newest then
      state.counts[other] = nil
    end
  end

  if state.counts[name] == ALERT_COUNT then
    ctx:emit("ledger.alerts", {
      type = "withdrawals.too_frequent",
      key = ctx.key,
      data = { window = neap.time.format(start), count = ALERT_COUNT },
    })
  end
end)
