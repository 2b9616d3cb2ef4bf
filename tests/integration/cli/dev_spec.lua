-- `neap dev`: scripts on the embedded broker, with no Kafka to set up.

local App = require("support.app")
local events = require("support.events")
local json = require("dkjson")
local list = require("support.list")
local neap = require("support.neap")
local process = require("support.process")

describe("neap dev", function()
  it("shows the billing example's ack, retry, reminder and dead letter", function()
    local host = neap.dev("scripts/billing", { env = { BILLING_DEMO = "1" } })
    for _, message in ipairs({ "invoice booked", "retrying", "reminder sent", "dead letter" }) do
      host:wait_log(message)
    end
  end)

  it("keeps the ledger's balances, and shows them as its README says", function()
    local host = neap.dev("scripts/ledger"):ready()
    local function command(...)
      local result = neap.command(list.join({ ... }, { "-b", "127.0.0.1:" .. host.flags.port }))
      assert.equal(0, result.code, result.errors)
      return result
    end
    command("publish", "ledger.deposits", "--type=deposit.made", "--key=a", '--data={"cents":9}')
    command(
      "publish",
      "ledger.withdrawals",
      "--type=withdrawal.made",
      "--key=a",
      '--data={"cents":2}'
    )
    local tail = command("tail", "ledger.balances", "--from=beginning", "--count=2")
    assert.same({ cents = 7, entries = 2 }, tail:reports()[2].event.data)
    assert.same(
      { cents = 7, entries = 2 },
      json.decode(command("state", "get", "ledger", "a").output)
    )
    assert.same({}, host:logs(nil, "error"))
  end)

  it("has a broker that other clients can write to and read from", function()
    local app = App.new { partitions = false }
    local host = neap
      .dev(app:folder [[
      neap.subscribe { group = $group, topics = { $topic } }:on("*", function(event, ctx)
        report { id = event.id, attempt = ctx.attempt }
        return ctx.attempt == 1 and neap.retry { delay = "10ms" } or neap.reject("seen twice")
      end)
    ]])
      :ready()
    local brokers = "127.0.0.1:" .. host.flags.port
    local kcat = process.spawn({ "kcat", "-P", "-b", brokers, "-t", app.topic }, {
      stdin = events.record({ id = "from-outside" }).value .. "\n",
    })
    assert.equal(0, kcat:wait(), kcat:transcript())
    host:wait_report { id = "from-outside", attempt = 2 }

    local tail = neap.command({
      "tail",
      app.dead_letter_topic,
      "-b",
      brokers,
      "--from",
      "beginning",
      "--count",
      "1",
    })
    assert.equal("seen twice", tail:wait_report().headers["neap-error"])
  end)
end)
