-- A broker that expires offsets after a minute, which is the least that Kafka allows.

local App = require("support.app")
local Broker = require("support.broker")
local events = require("support.events")
local kafka = require("support.kafka")
local list = require("support.list")
local wait = require("support.wait")

local SCRIPT = [[
  neap.subscribe { group = $group, topics = { $topic }, partitions = { 0 } }:on("*", function(event)
    report { id = event.id }
  end)
]]

describe("a listed partition that is idle for longer than offsets.retention.minutes", function()
  it("keeps its offset, so that a crash repeats nothing", function()
    local settings = { "offsets.retention.minutes=1", "offsets.retention.check.interval.ms=500" }
    kafka.use(Broker.new(settings):start().address)
    local app = App.new()
    app:send(events.numbered(5))
    local host = app:run(SCRIPT, App.MORTAL)
    app:wait_caught_up()

    local abandoned = app.group .. "-abandoned"
    kafka.commit(abandoned, app.topic, 5, "")
    wait.till("a younger offset has expired", function()
      return kafka.committed(abandoned, app.topic)[0] == nil
    end, 180)
    host:kill()

    app:send { { id = "next" } }
    host = app:run(SCRIPT)
    host:wait_report { id = "next" }
    assert.same({ "next" }, list.pluck(host:reports(), "id"))
  end)
end)
