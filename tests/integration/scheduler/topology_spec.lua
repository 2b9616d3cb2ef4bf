-- Topics that are not what the scheduler needs, or no longer what they were.

local App = require("support.app")
local events = require("support.events")
local kafka = require("support.kafka")
local list = require("support.list")
local metrics = require("support.metrics")
local neap = require("support.neap")
local scratch = require("support.scratch")
local tablex = require("pl.tablex")
local uv = require("luv")
local wait = require("support.wait")

local IDLE = [[ neap.subscribe { group = $group, topics = { $topic } }:on("*", function() end) ]]
local SCHEDULER = { flags = { role = "scheduler" }, properties = App.MORTAL.properties }
local TARGET_ID = "neap-target-topic-id"
local DAY = 24 * 3600

local function sound(changes)
  local config = { ["cleanup.policy"] = "compact", ["min.compaction.lag.ms"] = 6 * 3600 * 1000 }
  return tablex.union(config, changes or {})
end

local function command(app, ...)
  local env = { NEAP_BROKERS = kafka.BROKERS, NEAP_SCHEDULES_TOPIC = app.schedules }
  return neap.command({ ... }, { env = env })
end

local function publish_delayed(app, topic, id)
  return command(app, "publish", topic, "--type=t", "--id", id, "--delay=1ms")
end

local function recreate(topic, config)
  kafka.delete_topic(topic)
  kafka.create_topic(topic, 1, config)
end

local function wait_faults(host, expected)
  return host:wait_status("the faults are: " .. table.concat(expected, ", "), function(status)
    local faults = status.workers[1].topic_faults
    return tablex.deepcompare(list.pluck(faults, "fault"), expected) and faults
  end)
end

describe("at the start, a schedules topic", function()
  local function assert_refused(app, result, changes)
    result:wait_exit(2)
    local template = "kafka-configs.sh --bootstrap-server %s --alter --topic %s --add-config %s"
    local fix = template:format(kafka.BROKERS, app.schedules, changes)
    assert.equal(fix, table.concat(result.stderr, "\n"):match("would lose data.-run: ([^\n]*)"))
  end

  it("that would lose data is refused in every role, with the command that fixes it", function()
    local hosts = {}
    for role, case in pairs {
      all = { { ["cleanup.policy"] = "delete" }, "cleanup.policy=compact" },
      handlers = {
        { ["cleanup.policy"] = "compact,delete", ["retention.ms"] = -1, ["retention.bytes"] = 1e9 },
        "cleanup.policy=compact",
      },
      scheduler = { { ["delete.retention.ms"] = 0 }, "delete.retention.ms=86400000" },
    } do
      local app = App.new()
      app:add_topic("schedules", 1, sound(case[1]))
      hosts[role] = { app, app:start(IDLE, { flags = { role = role } }), case[2] }
    end
    for _, started in pairs(hosts) do
      assert_refused(unpack(started))
    end
  end)

  it("that would lose data takes no delayed event from neap publish until it is fixed", function()
    local app = App.new()
    app:add_topic("schedules")
    local fix = "cleanup.policy=compact,min.compaction.lag.ms=21600000"
    assert_refused(app, publish_delayed(app, app.topic, "a"), fix)
    assert.same({}, kafka.read(app.schedules))

    local changes = {}
    for name, value in fix:gmatch("([^,]+)=([^,]+)") do
      changes[name] = value
    end
    kafka.configure(app.schedules, changes)
    local result = publish_delayed(app, app.topic, "a")
    assert.same({ 0, "" }, { result.code, result.errors })
  end)

  it("with only a short lag gets one warning, as do its compacted companions", function()
    local app = App.new()
    local compacted = { ["cleanup.policy"] = "compact" }
    local parking = kafka.create_topic(app.schedules .. ".__deadletter", 1, compacted)
    app:add_topic("schedules", 1, compacted)
    app:add_topic("history", 1, compacted)
    local host = app:run(IDLE, SCHEDULER)
    kafka.produce(app.schedules, { events.schedule("a", app.topic, wait.now()) })
    kafka.wait_records(app.schedules, 2) -- Writing the tombstone took another look at the topic.
    host:stop()
    for topic, change in pairs {
      [app.schedules] = "min.compaction.lag.ms=21600000",
      [app.history] = "cleanup.policy=delete",
      [parking] = "cleanup.policy=delete",
    } do
      local warnings = list.where(host:logs(nil, "warn"), "topic", topic)
      assert.equal(1, #warnings)
      assert.equal(change, warnings[1].message:match("%-%-add%-config (.*)"))
    end
    assert.same({}, host:logs(nil, "error"))
  end)
end)

describe("a running host names a schedules topic", function()
  it("that loses compaction, and gains partitions, and still delivers from it", function()
    local app = App.new()
    app.later = scratch.name("later")
    app:add_topic("schedules", 1, sound())
    local records = {}
    for n = 1, 40 do
      records[n] = events.schedule("far-" .. n, app.topic, wait.now() + DAY)
    end
    table.insert(records, events.schedule("waiting", app.later, wait.now()))
    kafka.produce(app.schedules, records)
    local host = app:run(IDLE, SCHEDULER)
    wait_faults(host, {})

    kafka.configure(app.schedules, { ["cleanup.policy"] = "delete" })
    kafka.add_partitions(app.schedules, 4)
    local faults = wait_faults(host, { "settings" })
    assert.matches("add%-config cleanup.policy=compact$", faults[1].reason)
    local series = 'neap_topic_fault{topic="' .. app.schedules .. '",fault="%s"}'
    metrics.wait(host, { [series:format("settings")] = 1 })

    -- A new worker remembers nothing, and must not refuse the topic as a new host would.
    local worker = host:status().workers[1]
    uv.kill(worker.pid, "sigkill")
    host:wait_status("the worker is replaced", function(status)
      return status.workers[1].restarts == 1
    end)
    wait_faults(host:ready(), { "settings" })
    assert.same({ "waiting" }, events.ids(kafka.wait_records(app:add_topic("later"), 1)))
    host:wait_status("the rest are pending", function(status)
      return status.workers[1].scheduler.pending == 40
    end)
  end)

  it("that is replaced, and fires what the new one holds below the old position", function()
    local app = App.new()
    app:add_topic("schedules", 1, sound())
    app:add_topic("out")
    local host = app:run(IDLE, SCHEDULER)
    command(app, "publish", app.out, "--type=t", "--id=old", "--delay=1h"):wait_exit(0)
    local worker = host:wait_status("one is pending", function(status)
      return status.workers[1].scheduler.pending == 1 and status.workers[1].pid
    end)
    assert(uv.kill(worker, "sigstop"))
    recreate(app.schedules, sound())
    publish_delayed(app, app.out, "first"):wait_exit(0)
    publish_delayed(app, app.out, "second"):wait_exit(0)
    assert(uv.kill(worker, "sigcont"))

    host:wait_status("the new topic's have fired, and the old one's is gone", function(status)
      local scheduler = status.workers[1].scheduler
      return scheduler.ready and scheduler.pending == 0 and #kafka.read(app.out) >= 2
    end)
    assert.same({ first = 1, second = 1 }, tablex.count_map(list.pluck(kafka.read(app.out), "key")))
    wait_faults(host, { "replaced" })
    assert.equal(0, host:status().workers[1].restarts)
  end)

  it("that is replaced, in a role that only writes to it", function()
    local app = App.new()
    app:add_topic("schedules", 1, sound())
    local host = app:run(IDLE, { flags = { role = "handlers" } })
    recreate(app.schedules, sound())
    assert.matches("its id was %S+ and is %S+;", wait_faults(host, { "replaced" })[1].reason)
    assert.equal("replaced", host:wait_log("schedules topic was replaced", "error").fault)
  end)
end)

describe("a schedule", function()
  it("is parked if its target was replaced, and goes there when it is replayed", function()
    local app = App.new()
    app:add_topic("out")
    local script = [[
      neap.subscribe { group = $group, retry = "durable", topics = { $topic } }
        :on("*", function(event, ctx)
        if ctx.attempt > 1 then
          return report { retried = event.id }
        end
        assert(neap.publish($out, { type = "t", id = "published", delay = "1ms" }))
        if event.id == "retry" then
          return neap.retry { delay = 0 }
        end
        ctx:emit($out, { type = "t", id = "emitted", delay = "1ms" })
      end)
    ]]
    local handlers = app:run(script, { flags = { role = "handlers" } })
    app:send { { id = "emit" }, { id = "retry" } }
    app:wait_caught_up()
    handlers:stop()
    publish_delayed(app, app.out, "typed"):wait_exit(0)
    recreate(app.out)
    recreate(app.retry_topic)
    publish_delayed(app, app.out, "fresh"):wait_exit(0)

    app:start(script, SCHEDULER)
    local parking = app.schedules .. ".__deadletter"
    local parked = kafka.wait_records(parking, 3)
    local ids = list.pluck(parked, "key")
    table.sort(ids)
    assert.same({ "emitted", "published", "typed" }, ids)
    assert.matches(
      ("the topic %s was replaced: this was meant for the one with the id %s, not "):format(
        app.out,
        kafka.header(parked[1], TARGET_ID)
      ),
      kafka.header(parked[1], "neap-error"),
      1,
      true
    )
    assert.same({ "retry" }, events.ids(kafka.wait_records(app.retry_topic, 1)))
    local delivered = kafka.wait_records(app.out, 1)
    assert.same({ "fresh" }, events.ids(delivered))
    assert.is_nil(kafka.header(delivered[1], TARGET_ID))

    command(app, "dlq", "replay", parking, "--id=typed", "--to", app.schedules):wait_exit(0)
    assert.same({ "fresh", "typed" }, events.ids(kafka.wait_records(app.out, 2)))
  end)

  it("keeps its place among a handler's puts and cancels while an id is looked up", function()
    local app = App.new()
    app:add_topic("schedules", 1, sound())
    app:add_topic("out")
    app.missing = scratch.name("missing")
    app:run(
      [[
        neap.subscribe { group = $group, topics = { $topic } }:on("*", function(_, ctx)
          ctx:emit($out, { type = "t", id = "a", delay = "1h" })
          ctx:cancel("a")
          ctx:emit($missing, { type = "t", id = "b", delay = "1h" })
          ctx:cancel("c")
        end)
      ]],
      { flags = { role = "handlers" } }
    )
    app:send { { id = "go" } }
    local written = tablex.imap(function(record)
      local stamp = kafka.header(record, TARGET_ID) and " with an id" or ""
      return (record.value and "put " or "cancel ") .. record.key .. stamp
    end, kafka.wait_records(app.schedules, 4))
    assert.same({ "put a with an id", "cancel a", "put b", "cancel c" }, written)
  end)

  it("is not held up by another's missing target, nor by a record that is none", function()
    local app = App.new()
    app.missing = scratch.name("missing")
    app:add_topic("schedules", 1, sound())
    local host = app:run(IDLE, SCHEDULER)
    local due = wait.now()
    kafka.produce(app.schedules, {
      events.schedule("homeless", app.missing, due - 1),
      { key = "garbage", value = "\255\0" },
      events.schedule("first", app.topic, due),
    })
    assert.equal(app.missing, host:wait_log("waiting for a topic", "warn").topic)
    kafka.produce(app.schedules, { events.schedule("second", app.topic, wait.now()) })
    assert.same({ "first", "second" }, events.ids(kafka.wait_records(app.topic, 2)))
    local parked = kafka.wait_records(app.schedules .. ".__deadletter", 1)
    assert.same({ "garbage" }, list.pluck(parked, "key"))
    assert.same({ "homeless" }, events.ids(kafka.wait_records(app:add_topic("missing"), 1)))
  end)
end)
