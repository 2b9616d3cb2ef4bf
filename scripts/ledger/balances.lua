-- Keeps each account's balance from two topics, and publishes every new balance exactly once.

local neap = require "neap"

neap.app "ledger"

neap.topic { name = "ledger.balances" }
neap.topic { name = "ledger.alerts" }

local accounts = neap.subscribe {
  group = "ledger",
  topics = { "ledger.deposits", "ledger.withdrawals" },
  ordering = "key",
  state = true,
}

---@param sign 1|-1
---@return neap.Handler
local function post(sign)
  return function(event, ctx)
    local cents = type(event.data) == "table" and event.data.cents
    if type(cents) ~= "number" or cents <= 0 or cents % 1 ~= 0 then
      return neap.reject("cents must be a whole number above 0")
    end
    ctx.state.cents = (ctx.state.cents or 0) + sign * cents
    ctx.state.entries = (ctx.state.entries or 0) + 1
    ctx:set_timer("idle", { delay = "30d" })
    ctx:emit("ledger.balances", { type = "balance.changed", key = ctx.key, data = ctx.state })
  end
end

accounts:on("deposit.made", post(1))
accounts:on("withdrawal.made", post(-1))

accounts:on_timer("idle", function(_, ctx)
  ctx:emit("ledger.alerts", { type = "account.dormant", key = ctx.key, data = ctx.state })
end)
