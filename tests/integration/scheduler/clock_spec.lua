-- The scheduler's clock, against a real broker's. The unit test scheduler_clock_test.c steps it.

local App = require("support.app")
local kafka = require("support.kafka")
local metrics = require("support.metrics")
local neap = require("support.neap")
local wait = require("support.wait")

local AHEAD = 'neap_clock_ahead_seconds{worker="0"}'

local SCRIPT = [[
  neap.intercept({ "tombstoned" }, function(next)
    return function(ctx)
      report { tombstoned = true }
      return next(ctx)
    end
  end)
  local sub = neap.subscribe { group = $group, topics = { $topic } }
  sub:on("soon", function(_, ctx) ctx:emit($topic, { type = "due", delay = "10ms" }) end)
  sub:on("due", function() end)
]]

local function page_after_delivery(host)
  host:wait_report { tombstoned = true }
  return metrics.wait(host, { neap_schedules_delivered_total = 1 }).values
end

describe("the scheduler's clock", function()
  it("waits out --clock-margin, and is measured against the broker's", function()
    local app = App.new()
    local host = app:run(SCRIPT, { flags = { ["clock-margin"] = "1500ms" } })
    assert.is_nil(metrics.read(host).values[AHEAD])
    local sent = wait.now()
    app:send { { id = "a", type = "soon" } }

    local values = page_after_delivery(host)
    assert.is_true(kafka.read(app.topic)[2].timestamp >= (sent + 1.5) * 1000)
    assert.equal(1.5, values['neap_clock_margin_seconds{worker="0"}'])
    assert.near(0, values[AHEAD], 0.1)
  end)

  it("is not measured by a history topic that keeps the writer's times", function()
    local app = App.new()
    app:add_topic("history")
    local host = app:run(SCRIPT)
    app:send { { id = "a", type = "soon" } }
    assert.is_nil(page_after_delivery(host)[AHEAD])
  end)

  it("is not measured by the embedded broker", function()
    local app = App.new { partitions = false }
    local host = neap.dev(app:folder(SCRIPT)):ready()
    local brokers = "127.0.0.1:" .. host.flags.port
    neap.command({ "publish", app.topic, "-b", brokers, "--type", "soon" }):wait_exit(0)
    assert.is_nil(page_after_delivery(host)[AHEAD])
  end)
end)
