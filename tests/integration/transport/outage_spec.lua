-- A broker that crashes and comes back.

local App = require("support.app")
local Broker = require("support.broker")
local events = require("support.events")
local kafka = require("support.kafka")
local list = require("support.list")

describe("a broker that crashes under load", function()
  it("loses and reorders nothing, and keeps no host from stopping", function()
    local broker = Broker.new():start()
    kafka.use(broker.address)

    local app, count = App.new { partitions = 2 }, 2000
    app:add_topic("out")
    local script = [[
      neap.subscribe { group = $group, topics = { $topic } }:on("*", function(event, ctx)
        report { id = event.id }
        neap.sleep(0.005)
        ctx:emit($out, { type = "caused", key = ctx.partition .. "/" .. ctx.offset })
      end)
    ]]
    local leaving = app:run(script, { flags = { ["drain-timeout"] = "2s" } })
    local staying = app:run(script)
    kafka.wait_members(app.group, 2, app.topic)
    app:send(events.numbered(count, function(n)
      return { partition = n % 2 }
    end))
    leaving:wait_reports(50)
    staying:wait_reports(50)

    broker:kill()
    leaving:stop()
    staying:wait_status("the outage", function(status)
      return status.workers[1].outage
    end)
    assert.equal(200, (staying:get("/healthz")))
    broker:start()
    app:wait_caught_up()

    local reached = { ["0"] = 0, ["1"] = 0 }
    for _, key in ipairs(list.pluck(kafka.read(app.out), "key")) do
      local partition, offset = key:match("(%d)/(%d+)")
      assert(tonumber(offset) <= reached[partition], key .. " overtook an earlier emit")
      reached[partition] = math.max(reached[partition], offset + 1)
    end
    assert.same({ ["0"] = count / 2, ["1"] = count / 2 }, reached)
    assert.equal(0, staying:status().workers[1].restarts)
  end)
end)
