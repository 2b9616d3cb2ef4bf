-- `neap dev`: scripts on the embedded broker, with no Kafka to set up.

local App = require("support.app")
local events = require("support.events")
local neap = require("support.neap")
local process = require("support.process")

describe("neap dev", function()
  it("shows the billing example's ack, retry, reminder and dead letter", function()
    local host = neap.dev("scripts/billing", { env = { BILLING_DEMO = "1" } })
    for _, message in ipairs({ "invoice booked", "retrying", "reminder sent", "dead letter" }) do
      host:wait_log(message)
    end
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
