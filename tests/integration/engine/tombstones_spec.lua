-- Records with a null value, as Java writes them. What needs no broker is in tests/api/handlers.

local App = require("support.app")
local events = require("support.events")
local kafka = require("support.kafka")
local list = require("support.list")
local metrics = require("support.metrics")
local neap = require("support.neap")

local BARE_EVENT = {
  key = "bare",
  headers = {
    { "ce_specversion", "1.0" },
    { "ce_id", "bare" },
    { "ce_source", "spec" },
    { "ce_type", "ping" },
  },
}

describe("tombstones", function()
  it("are committed and counted when there is no handler for them", function()
    local app = App.new()
    kafka.produce(app.topic, {
      { key = "plain" },
      { key = "typed", headers = { { "content-type", "application/cloudevents+json" } } },
      BARE_EVENT,
    })
    local host = app:run [[
      local function subscribe(name, format)
        return neap.subscribe { group = $group .. name, topics = { $topic }, format = format }
      end
      subscribe(""):on("*", function(event) report { id = event.id } end)
      subscribe("-batch"):batch({ wait = 0 }, function(events) report { id = events[1].id } end)
      subscribe("-json", "json_object"):on("*", function(event) report { id = event.id } end)
    ]]
    for name, count in pairs { [""] = 2, ["-batch"] = 2, ["-json"] = 3 } do
      local group = app.group .. name
      kafka.wait_caught_up(group, app.topic)
      assert.same({}, host:logs("event dead-lettered"))
      metrics.wait(host, { [('neap_tombstones_total{group="%s"}'):format(group)] = count })
    end
    assert.equal(2, host:status().workers[1].subscriptions[1].tombstones)
    assert.equal(1, host:status().workers[1].subscriptions[1].handled.ack)
    assert.same({ "bare", "bare" }, list.pluck(host:wait_reports(2), "id"))
  end)

  it("have their handler listed by neap check", function()
    local source = [[
      neap.subscribe { group = "g", topics = "t" }:on("a", print):on_tombstone(print)
    ]]
    local folder = App.new({ partitions = false }):folder(source)
    assert.matches("(tombstones)", neap.command({ "check", folder }).output, 1, true)
  end)

  it("keep a mirror true, in batches and one by one", function()
    local app = App.new { partitions = 2 }
    local records, expected = {}, {}
    for n = 1, 600 do
      local key = "k" .. n * n % 23
      expected[key] = n % 5 ~= 0 and n % 7 ~= 0 and tostring(n) or nil
      records[n] = expected[key] and events.record { id = expected[key], key = key }
        or { key = key }
    end
    kafka.produce(app.topic, records)
    local host = app:run [[
      local function mirror(name, ordering)
        local rows = {}
        local sub = neap.subscribe { group = $group .. name, topics = $topic, ordering = ordering }
        sub:on_tombstone(function(ctx) neap.sleep(0); rows[ctx.key] = nil end)
        neap.on_stop(function() report { rows = rows } end)
        return sub, rows
      end
      local single, rows = mirror("single", "key")
      single:on("*", function(event, ctx) neap.sleep(0); rows[ctx.key] = event.id end)
      for _, ordering in ipairs { "key", "partition" } do
        local sub, rows = mirror(ordering, ordering)
        sub:batch({ size = 20, wait = "10ms" }, function(events, ctx)
          neap.sleep(0.002)
          for i, event in ipairs(events) do rows[ctx.records[i].key] = event.id end
        end)
      end
    ]]
    for _, name in ipairs { "single", "key", "partition" } do
      kafka.wait_caught_up(app.group .. name, app.topic)
    end
    host:stop()
    assert.same({ expected, expected, expected }, list.pluck(host:reports(), "rows"))
  end)

  it("stay tombstones through a durable retry, a dead letter and its replay", function()
    local app = App.new()
    local host = app:run [[
      local sub = neap.subscribe { group = $group, topics = { $topic }, max_attempts = 2 }
      sub:on("*", function() report { is_event = true } end)
      local calls = 0
      sub:on_tombstone(function(ctx)
        calls = calls + 1
        report { seen = { ctx.attempt, ctx.key, ctx.topic, ctx.offset, ctx.headers.why } }
        if calls < 3 then return neap.retry { delay = 0 } end
      end)
    ]]
    kafka.produce(app.topic, { { key = "k", headers = { { "why", "erased" } } } })
    assert.is_nil(app:wait_dead_letter("k").value)
    local replay =
      neap.command { "dlq", "replay", app.dead_letter_topic, "--brokers", kafka.BROKERS }
    assert.equal(0, replay.code, replay.errors)
    for i, report in ipairs(host:wait_reports(3)) do
      assert.same({ i == 2 and 2 or 1, "k", app.topic, 0, "erased" }, report.seen)
    end
  end)
end)
