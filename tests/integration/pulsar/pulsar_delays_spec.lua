-- Delayed events to a sink on Pulsar: held by neap, handed off, or given to Pulsar at once.

local App = require("support.app")
local events = require("support.events")
local json = require("dkjson")
local kafka = require("support.kafka")
local list = require("support.list")
local metrics = require("support.metrics")
local neap = require("support.neap")
local pulsar = require("support.pulsar")
local scratch = require("support.scratch")
local tablex = require("pl.tablex")
local wait = require("support.wait")

-- Each event asks for `count` delayed ones, whose data is when they are due.
local SCRIPT = [[
  local sink = neap.sink {
    topic = $out, brokers = $url, admin = $admin, delay = $delay,
    lead = $delay == "handoff" and "1m" or nil,
  }
  neap.subscribe({ group = $group, topics = { $topic } }):on("*", function(event)
    local calls = {}
    for n = 1, event.data.count do
      calls[n] = function()
        local due = math.ceil((neap.now() + event.data.seconds) * 1000) + n
        local message = { type = "t", id = event.id .. n, data = { due = due } }
        message.not_before = due / 1000
        report(assert(neap.publish(sink, message)))
      end
    end
    return neap.all(unpack(calls))
  end)
]]

local function set_policy(app, name, value)
  pulsar.admin("POST", pulsar.path(app.short) .. "/" .. name, value)
end

-- The host is on Kafka, unless `broker` is given.
local function new_app(delay, broker)
  local app, flags = App.new { broker = broker }, pulsar.flags()
  app.short = pulsar.create_topic(scratch.name("out"), 2, { is_bare = true })
  app.out, app.delay = pulsar.full_name(app.short), delay
  app.url, app.admin = flags.brokers, flags["pulsar-admin"]
  pulsar.subscribe(app.short, "Shared")
  return app
end

local function wait_certified(host, is_certified)
  return host:wait_status("the certificate changes", function(status)
    local delay = status.workers[1].sinks[1].delay
    return delay.certified == is_certified and (is_certified or delay.held_by) and delay
  end)
end

local function run_certified(app)
  set_policy(app, "subscriptionTypesEnabled", { "Shared", "Key_Shared" })
  local host = app:run(SCRIPT)
  wait_certified(host, true)
  return host
end

local function assert_none_early(app, count)
  local records, seen = pulsar.wait_received(app.short, count), {}
  for _, record in ipairs(records) do
    local event = events.decode(record)
    assert.is_true(record.arrived >= event.data.due, event.id .. " came early")
    assert.is_nil(seen[event.id])
    seen[event.id] = true
  end
  assert.equal(count, #records)
end

local function schedules(app, ...)
  local args = { "schedules", ... }
  for _, flag in ipairs {
    "--json",
    "--schedules-topic=" .. app.schedules,
    "--history-topic=" .. app.history,
  } do
    table.insert(args, flag)
  end
  return app.broker == pulsar and pulsar.command(args)
    or neap.command(list.join(args, { "-b", kafka.BROKERS }))
end

local function wait_outcomes(app, expected)
  wait.till("the history has every outcome", function()
    local result = schedules(app, "history")
    local counts = list.tally(list.pluck(result:reports(), "outcome"))
    return tablex.deepcompare(expected, counts), json.encode(counts) .. result.errors
  end)
end

describe("a delayed event to a sink on Pulsar", function()
  it("waits in neap by default, and can be cancelled until it is due", function()
    local app = new_app("managed")
    local host = app:run(SCRIPT)
    app:send {
      { id = "far", data = { count = 1, seconds = 50 } },
      { id = "near", data = { count = 20, seconds = 1 } },
    }
    host:wait_reports(21)
    assert_none_early(app, 20)
    assert.equal(0, schedules(app, "cancel", "far1").code)
    wait_outcomes(app, { delivered = 20, cancelled = 1 })
  end)

  for name, broker in pairs { Kafka = kafka, Pulsar = pulsar } do
    it(
      ("is handed off by a host on %s, never early, until the policy is withdrawn"):format(name),
      function()
        local app = new_app("handoff", broker)
        local host = run_certified(app)
        app:send {
          { id = "a", data = { count = 1000, seconds = 10 } },
          { id = "far", data = { count = 1, seconds = 3600 } },
        }
        wait_outcomes(app, { handed_off = 1000 })
        for _, verb in ipairs {
          { "show", "a1" },
          { "cancel", "a1" },
          { "reschedule", "a1", "--delay=1h" },
        } do
          local result = schedules(app, unpack(verb))
          assert.same({ 9, "handed_off" }, { result.code, result:reports()[1].state })
        end
        assert.equal(0, schedules(app, "cancel", "far1").code)
        assert_none_early(app, 1000)

        set_policy(app, "delayedDelivery", { active = false, tickTime = 1000 })
        assert.matches("turned off", wait_certified(host, false).held_by)
        app:send { { id = "b", data = { count = 50, seconds = 2 } } }
        assert_none_early(app, 1050)
        wait_outcomes(app, { handed_off = 1000, delivered = 50, cancelled = 1 })
        local label = ('{sink="%s"'):format(app.out)
        local page = metrics.wait(host, {
          ["neap_sink_broker_delayed_total" .. label .. "}"] = 1000,
          ["neap_sink_certificates_lost_total" .. label .. "}"] = 1,
          ["neap_sink_certified" .. label .. ',worker="0"}'] = 0,
        })
        local clock = "neap_sink_broker_clock_ahead_seconds" .. label .. ',worker="0",bound="%s"}'
        assert.is_true(
          page.values[clock:format "min"] <= 0 and page.values[clock:format "max"] >= 0
        )
        metrics.check(page)
      end
    )
  end

  it(
    "goes straight to Pulsar with auto_fast, never early, until the policy is withdrawn",
    function()
      local app = new_app("auto_fast")
      local host = run_certified(app)
      app:send { { id = "a", data = { count = 1000, seconds = 3 } } }
      for _, receipt in ipairs(host:wait_reports(1000)) do
        assert.is_true(receipt.native)
        assert.is_nil(receipt.schedule_id)
      end
      assert_none_early(app, 1000)
      assert.same({}, kafka.read(app.schedules))

      set_policy(app, "subscriptionTypesEnabled", { "Shared", "Exclusive" })
      assert.matches("admits Exclusive", wait_certified(host, false).held_by)
      app:send { { id = "b", data = { count = 50, seconds = 1 } } }
      assert_none_early(app, 1050)
      assert.same(
        { id = "b1", schedule_id = "b1", topic = app.out },
        host:wait_report { id = "b1" }
      )
      wait_outcomes(app, { delivered = 50 })
    end
  )

  it("is held by neap if it would outlast the topic's longest delay", function()
    local app = new_app("auto_fast")
    set_policy(
      app,
      "delayedDelivery",
      { active = true, tickTime = 1000, maxDeliveryDelayInMillis = 60000 }
    )
    local host = run_certified(app)
    app:send {
      { id = "near", data = { count = 1, seconds = 30 } },
      { id = "far", data = { count = 1, seconds = 59 } },
    }
    assert.is_true(host:wait_report({ id = "near1" }).native)
    assert.equal("far1", host:wait_report({ id = "far1" }).schedule_id)
  end)

  it("waits for a host that declares its sink, and never reaches a replacement", function()
    local app = new_app("managed")
    local first = app:run(SCRIPT)
    app:send { { id = "a", data = { count = 2, seconds = 3600 } } }
    first:wait_reports(2)
    first:stop()
    local bare = app:run("neap.on_start(function() end)")
    assert.equal(0, schedules(app, "reschedule", "a1", "--delay=0s").code)
    assert.matches("declare no sink", bare:wait_log("waiting for a topic").error)
    bare:stop()
    app:run(SCRIPT)
    assert.same({ "a1" }, events.ids(pulsar.wait_received(app.short, 1)))

    pulsar.delete_topic(app.short)
    pulsar.create_topic(app.short, 2)
    assert.equal(0, schedules(app, "reschedule", "a2", "--delay=0s").code)
    assert.same({ "a2" }, events.ids(kafka.wait_records(app.schedules .. ".__deadletter", 1)))
    assert.same({}, pulsar.read(app.short))
  end)
end)
