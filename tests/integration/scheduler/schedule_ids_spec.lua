-- Delayed events are not lost to each other's ids, and cancels find them wherever they lie.

local App = require("support.app")
local events = require("support.events")
local kafka = require("support.kafka")
local list = require("support.list")
local neap = require("support.neap")
local tablex = require("pl.tablex")
local wait = require("support.wait")

local HANDLERS = { flags = { role = "handlers" } }
local SOUND = { ["cleanup.policy"] = "compact", ["min.compaction.lag.ms"] = 6 * 3600 * 1000 }

local function handling(body)
  return 'neap.subscribe { group = $group, topics = { $topic } }:on("*", function(event, ctx) '
    .. body
    .. " end)"
end

local function sorted(items)
  table.sort(items)
  return items
end

local function wait_none_pending(host)
  host:wait_status("nothing is pending", function(status)
    local scheduler = status.workers[1].scheduler
    return scheduler.ready and scheduler.pending == 0
  end)
end

local function outcomes(app, count)
  return sorted(tablex.imap(function(record)
    return record.key .. " " .. kafka.header(record, "neap-outcome")
  end, kafka.wait_records(app.history, count)))
end

local function command(app, ...)
  local args = { "--brokers", kafka.BROKERS, "--schedules-topic", app.schedules }
  local result = neap.command(tablex.insertvalues({ ... }, args))
  assert.equal(0, result.code, result.errors)
  return result
end

describe("delayed forwards with no schedule_id", function()
  it("all arrive, from two sources with one id and with two delays each", function()
    local app = App.new()
    app:add_topic("out")
    local script = handling [[
      ctx:emit($out, event, { delay = "1ms", subject = "soon" })
      ctx:emit($out, event, { delay = "2ms", subject = "later" })
    ]]
    local handlers = app:run(script, HANDLERS)
    app:send { { id = "x", source = "/a" }, { id = "x", source = "/b" } }
    app:wait_caught_up()
    handlers:stop()
    kafka.commit(app.group, app.topic, 0) -- A redelivery must replace them, and add none.
    handlers = app:run(script, HANDLERS)
    app:wait_caught_up()
    handlers:stop()

    wait_none_pending(app:run(script))
    local arrived = tablex.imap(function(record)
      local event = events.decode(record)
      return event.source .. " " .. event.subject
    end, kafka.read(app.out))
    assert.same({ "/a later", "/a soon", "/b later", "/b soon" }, sorted(arrived))
  end)
end)

describe("two delayed emits of one attempt with the same id", function()
  it("raise at the second call, unless the script named or cancelled that schedule", function()
    local app = App.new()
    app:add_topic("out")
    app:add_topic("other")
    local host = app:run(handling [[
      local function try(name, topic, message)
        message.type, message.delay = "t", message.delay or "1h"
        local ok, err = pcall(ctx.emit, ctx, topic, message)
        report { name = name, ok = ok, err = not ok and tostring(err) or nil }
      end
      try("first", $out, { id = "x" })
      try("another topic", $other, { id = "x" })
      try("another delay", $out, { id = "x", delay = "2h" })
      try("named", $other, { id = "x", schedule_id = "y" })
      ctx:cancel("x")
      try("cancelled", $other, { id = "x" })
    ]])
    app:send { { id = "go" } }
    local reports = host:wait_reports(5)
    assert.same(
      { true, false, false, true, true },
      tablex.imap(function(report)
        return report.ok
      end, reports)
    )
    assert.matches('main.lua:%d+: .*the id "x".*its own id or schedule_id', reports[2].err)
  end)
end)

describe("a schedule that another with its id displaces", function()
  local IDLE = handling ""

  local function publish(app, topic, id, ...)
    command(app, "publish", topic, "--type=t", "--id", id, "--delay=1h", ...)
  end

  it("is parked once, if it had another source or target, with or without a scheduler", function()
    local app = App.new()
    app:add_topic("schedules", 1, SOUND)
    app:add_topic("out")
    local parking = app.schedules .. ".__deadletter"
    publish(app, app.topic, "unseen")
    publish(app, app.out, "unseen")
    local host = app:run(IDLE)
    publish(app, app.out, "seen", "--source=/a")
    publish(app, app.out, "seen", "--source=/b")
    publish(app, app.out, "meant")
    publish(app, app.out, "meant")

    assert.same({ "meant replaced", "seen replaced", "unseen replaced" }, outcomes(app, 3))
    host:stop()
    host = app:run(IDLE)
    assert.equal(3, host:status().workers[1].scheduler.pending)
    host:stop()
    local parked = kafka.read(parking)
    assert.same({ "seen", "unseen" }, sorted(list.pluck(parked, "key")))
    local unseen = list.where(parked, "key", "unseen")[1]
    assert.equal(app.topic, kafka.header(unseen, "pp-target-topic"))
    assert.matches("^displaced by an event with the same id", kafka.header(unseen, "neap-error"))
    assert.equal("/a", events.decode(list.where(parked, "key", "seen")[1]).source)
  end)

  it("is only recorded as replaced, if the script named it", function()
    local app = App.new()
    app:add_topic("out")
    local host = app:run(handling [[
      local target = event.id == "first" and $topic or $out
      ctx:emit(target, { type = "t", id = "x", schedule_id = "x", delay = "1h" })
    ]])
    app:send { { id = "first" }, { id = "second" } }
    assert.same({ "x replaced" }, outcomes(app, 1))
    host:stop()
    assert.same({}, kafka.read(app.schedules .. ".__deadletter"))
  end)
end)

describe("a timely cancel or replacement holds", function()
  local COUNT = 20

  -- Every put is due at once, and no scheduler runs until all has been written.
  local SCRIPT = handling [[
    if event.type == "cancel" then
      ctx:cancel(event.id)
    else
      ctx:emit($out, { type = event.type, id = event.id, schedule_id = event.id, delay = 0 })
    end
  ]]

  local function send_all(app, prefix, type)
    local batch = {}
    for n = 1, COUNT do
      batch[n] = { id = prefix .. n, type = type }
    end
    app:send(batch)
    app:wait_caught_up()
  end

  local function assert_only_replacements_fire(app, handlers)
    send_all(app, "c", "cancel")
    send_all(app, "r", "new")
    handlers:stop()
    wait_none_pending(app:run(SCRIPT))
    local types = tablex.imap(function(record)
      return events.decode(record).type
    end, kafka.read(app.out))
    assert.same({ new = COUNT }, tablex.count_map(types))
  end

  it("after the schedules topic has gained partitions", function()
    local app = App.new()
    app:add_topic("out")
    app:add_topic("schedules", 2, SOUND)
    local handlers = app:run(SCRIPT, HANDLERS)
    send_all(app, "c", "old")
    send_all(app, "r", "old")
    handlers:stop()
    kafka.add_partitions(app.schedules, 5)
    assert_only_replacements_fire(app, app:run(SCRIPT, HANDLERS))
  end)

  it("in partitions that were added a moment ago, where another client put it", function()
    local app = App.new()
    app:add_topic("out")
    app:add_topic("schedules", 2, SOUND)
    local handlers = app:run(SCRIPT, HANDLERS)
    send_all(app, "c", "old")
    kafka.add_partitions(app.schedules, 5)
    local puts = {}
    for n = 1, 2 * COUNT do
      local id = n <= COUNT and "c" .. n or "r" .. n - COUNT
      puts[n] = events.schedule(id, app.out, wait.now())
      puts[n].partition = n % 5
    end
    kafka.produce(app.schedules, puts)
    assert_only_replacements_fire(app, handlers)
  end)

  it("where another partitioner placed it", function()
    local app = App.new()
    app:add_topic("out")
    app:add_topic("schedules", 4, SOUND)
    local other = app:run(
      SCRIPT,
      { flags = HANDLERS.flags, properties = { partitioner = "consistent_random" } }
    )
    send_all(app, "c", "old")
    send_all(app, "r", "old")
    other:stop()
    assert_only_replacements_fire(app, app:run(SCRIPT, HANDLERS))
  end)
end)

describe("neap publish with a delay", function()
  it("refuses a schedules topic that no host has made, and creates nothing", function()
    local app = App.new { partitions = false }
    local result = neap.command {
      "publish",
      app.topic,
      "--type=t",
      "--delay=1s",
      "--brokers",
      kafka.BROKERS,
      "--schedules-topic",
      app.schedules,
    }
    assert.equal(2, result.code)
    assert.matches("no schedules topic .* give %-%-app or %-%-schedules%-topic", result.errors)
    assert.same({ false, false }, { kafka.exists(app.schedules), kafka.exists(app.topic) })
  end)
end)
