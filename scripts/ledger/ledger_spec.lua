local neap = require "neap"
local testing = require "neap.testing"

describe("the ledger", function()
  local app, minute

  local function deposit(account, cents)
    return app:deliver("ledger.deposits", {
      type = "deposit.made",
      key = account,
      data = { cents = cents },
    })
  end

  -- At so many seconds after the start of a minute that is an hour past.
  local function withdraw(account, cents, seconds)
    return app:deliver("ledger.withdrawals", {
      type = "withdrawal.made",
      key = account,
      time = minute + (seconds or 0),
      data = { cents = cents },
    })
  end

  local function withdraw_at(account, times)
    for _, seconds in ipairs(times) do
      withdraw(account, 1, seconds)
    end
  end

  before_each(function()
    app = testing.load()
    minute = app:now() - app:now() % 60 - 3600
  end)

  it("keeps one balance for an account over both topics", function()
    deposit("ann", 1000)
    deposit("bob", 5)
    withdraw("ann", 300)
    assert.same({ cents = 700, entries = 2 }, app:state("ledger", "ann"))
    assert.same({ cents = 5, entries = 1 }, app:state("ledger", "bob"))
    local balances = app:published("ledger.balances")
    assert.equal(3, #balances)
    assert.same({ "ann", 700 }, { balances[3].key, balances[3].data.cents })
  end)

  it("leaves the balance alone when it rejects an amount", function()
    deposit("ann", 1000)
    assert.equal("reject", deposit("ann", 0.5).kind)
    assert.equal(1000, app:state("ledger", "ann").cents)
  end)

  it("dead-letters a deposit that names no account", function()
    assert.equal("reject", deposit(false, 1).kind)
    assert.matches("no key", app:dead_letters()[1].reason)
  end)

  it("reports an account thirty days after its last entry, once", function()
    deposit("ann", 1)
    app:advance("29d")
    deposit("ann", 1)
    app:advance("29d")
    assert.same({}, app:published("ledger.alerts"))
    app:advance("100d")
    local alerts = app:published("ledger.alerts")
    assert.same({ 1, "account.dormant", 2 }, { #alerts, alerts[1].type, alerts[1].data.cents })
  end)

  it("raises one alert for a minute with five withdrawals, however they arrive", function()
    withdraw_at("ann", { 59, 61, 0, 30, 125, 1 })
    assert.same({}, app:published("ledger.alerts"))
    withdraw_at("ann", { 2, 3 })
    local alerts = app:published("ledger.alerts")
    assert.equal(1, #alerts)
    assert.same({ window = neap.time.format(minute), count = 5 }, alerts[1].data)
  end)

  it("does not count across minutes or accounts", function()
    withdraw_at("ann", { 57, 58, 59, 60, 61, 62 })
    withdraw_at("bob", { 57, 58, 59 })
    assert.same({}, app:published("ledger.alerts"))
  end)

  it("closes a window once much newer events have come", function()
    withdraw_at("ann", { 1, 2, 3, 4, 360, 5 })
    assert.same({}, app:published("ledger.alerts"))
    assert.same({ [neap.str(minute + 360)] = 1 }, app:state("ledger-velocity", "ann").counts)
  end)

  it("forgets the windows of an account that is quiet for a day", function()
    withdraw("ann", 1)
    app:advance("25h")
    assert.is_nil(app:state("ledger-velocity", "ann"))
  end)
end)
