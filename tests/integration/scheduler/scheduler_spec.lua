-- The schedules topic as the scheduler's only memory: replay, compaction and handing over.

local App = require("support.app")
local events = require("support.events")
local kafka = require("support.kafka")
local list = require("support.list")
local scratch = require("support.scratch")
local tablex = require("pl.tablex")
local uv = require("luv")
local wait = require("support.wait")

local SCRIPT = [[
  neap.intercept({ "delivered" }, function(next)
    return function(ctx)
      report { id = ctx.event.id }
      return next(ctx)
    end
  end)
  neap.subscribe { group = $group, topics = { $topic } }:on("*", function() end)
]]

local DAY = 24 * 3600

local function new_app(partitions)
  local app = App.new()
  app:add_topic("schedules", partitions, {
    ["cleanup.policy"] = "compact",
    ["retention.ms"] = -1,
    ["min.compaction.lag.ms"] = 6 * 3600 * 1000,
  })
  return app
end

local function start_scheduler(app, flags)
  flags = tablex.union({ role = "scheduler" }, flags or {})
  return app:start(SCRIPT, { flags = flags, properties = App.MORTAL.properties })
end

local function schedule(app, schedule_id, target, delay, event)
  local record = events.schedule(schedule_id, target, wait.now() + delay, event)
  return kafka.produce(app.schedules, { record })[1]
end

local function last_record(app, schedule_id)
  return table.remove(list.where(kafka.read(app.schedules), "key", schedule_id))
end

-- Has the scheduler deliver and tombstone one more schedule, and so catch up with the earlier ones.
local function settle(app)
  local marker = scratch.name("marker")
  schedule(app, marker, app:add_topic(marker), 0)
  wait.till("the marker is tombstoned", function()
    return last_record(app, marker).value == nil
  end)
end

-- Cancels behind several fetches' worth of other schedules, so that reaching the cancel takes time.
local function cancel_far_behind(app, schedule_id)
  local records, event = {}, { id = "far", data = ("x"):rep(2000) }
  for n = 1, 2000 do
    records[n] = events.schedule("far-" .. n, app.topic, wait.now() + DAY, event)
  end
  table.insert(records, { key = schedule_id })
  kafka.produce(app.schedules, records)
end

describe("a replacement", function()
  -- The replacement's target does not exist before the restart, so it cannot fire too soon.
  local function assert_survives_compaction(app, host)
    settle(app)
    wait.till("the log ends with the replacement", function()
      return last_record(app, "reminder").value
    end)
    host:kill()
    local filler = events.schedule("filler", app.topic, wait.now() + DAY)
    local written = list.where(kafka.read(app.schedules), "key", "reminder")
    assert.is_true(#written > 1)
    assert.same(written[#written], kafka.compact(app.schedules, "reminder", filler))

    app:add_topic("later")
    start_scheduler(app)
    assert.same({ "replacement" }, events.ids(kafka.wait_records(app.later, 1)))
  end

  it("written during the delivery of its original fires after compaction and a restart", function()
    local app = new_app(1)
    app.later = scratch.name("later")
    -- With no history topic, a delivery stalls between its target and its tombstone.
    local host = start_scheduler(app, { ["no-create-topics"] = true })
    schedule(app, "reminder", app.topic, 0, { id = "original" })
    kafka.wait_records(app.topic, 1)
    assert.is_not_nil(last_record(app, "reminder").value)

    schedule(app, "reminder", app.later, 0, { id = "replacement" })
    app:add_topic("history")
    kafka.wait_records(app.history, 1)
    assert_survives_compaction(app, host)
    assert.same({ "original" }, events.ids(kafka.read(app.topic)))
  end)

  it("that its original's tombstone has overtaken is repaired before compaction", function()
    local app = new_app(1)
    app.later = scratch.name("later")
    local original = schedule(app, "reminder", app.topic, 0, { id = "original" })
    schedule(app, "reminder", app.later, 0, { id = "replacement" })
    local version = { "neap-version", tostring(original.offset) }
    kafka.produce(app.schedules, { { key = "reminder", headers = { version } } })

    assert_survives_compaction(app, start_scheduler(app))
    assert.same({}, kafka.read(app.topic))
  end)
end)

describe("a scheduler that starts on a backlog", function()
  it("honours a cancel at its far end, and finishes although writing goes on", function()
    local app = new_app(1)
    local now = wait.now()
    local backlog = {
      events.schedule("cancelled", app.topic, now - 60),
      events.schedule("kept", app.topic, now - 30),
      events.schedule(
        "stamped",
        app.topic,
        now + DAY,
        { id = "stamped", timestamp = math.floor(now + 1800) * 1000 }
      ),
    }
    kafka.produce(app.schedules, backlog)
    cancel_far_behind(app, "cancelled")

    local host = start_scheduler(app)
    host:wait_for("the due schedule is delivered", function()
      schedule(app, scratch.name("ongoing"), app.topic, DAY)
      return host:reports()[1]
    end)
    host:ready()
    settle(app)
    assert.same({ "kept" }, events.ids(kafka.read(app.topic)))
  end)

  it("tombstones a schedule in the partition where it found it", function()
    local app = new_app(4)
    local record = events.schedule("misplaced", app.topic, wait.now())
    record.partition = (kafka.place({ "misplaced" }, 4)[1] + 1) % 4
    kafka.produce(app.schedules, { record })
    start_scheduler(app)
    local records = kafka.wait_records(app.schedules, 2)
    assert.same({ record.partition, record.partition }, list.pluck(records, "partition"))
    assert.is_nil(records[2].value)
    assert.same({}, kafka.committed(app.scheduler_group, app.schedules))
  end)
end)

describe("a scheduler that was frozen past a due time", function()
  it("reads the cancel that it missed before it fires", function()
    local app = new_app(1)
    local host = app:run(SCRIPT, {
      flags = { role = "scheduler" },
      properties = { ["session.timeout.ms"] = 60000 }, -- It must wake up as the owner.
    })
    local due = wait.now() + 4
    kafka.produce(app.schedules, { events.schedule("cancelled", app.topic, due) })
    local worker = host:wait_status("the schedule is pending", function(status)
      return status.workers[1].scheduler.pending == 1 and status.workers[1]
    end)

    assert(uv.kill(worker.pid, "sigstop"))
    cancel_far_behind(app, "cancelled")
    wait.till("the due time has passed", function()
      return wait.now() > due
    end)
    assert(uv.kill(worker.pid, "sigcont"))
    settle(app)
    assert.same({}, kafka.read(app.topic))
    assert.equal(0, host:status().workers[1].restarts)
  end)
end)

describe("two schedulers", function()
  it("both serve, and deliver nothing twice as one joins and the other leaves", function()
    local app, sent = new_app(4), 0
    local function schedule_wave(delay)
      local records = {}
      for n = 1, 8 do
        records[n] = events.schedule(tostring(sent + n), app.topic, wait.now() + delay * n / 8)
        records[n].partition = n % 4
      end
      kafka.produce(app.schedules, records)
      sent = sent + 8
    end

    schedule_wave(0)
    local first = start_scheduler(app)
    first:wait_reports(8)

    local second = start_scheduler(app)
    second:wait_for("the second scheduler delivers", function()
      schedule_wave(0.5)
      return second:reports()[1]
    end)
    local before = #first:reports()
    schedule_wave(0.5)
    first:wait_reports(before + 1)

    first:send("sigterm")
    wait.till("the first scheduler exits", function()
      schedule_wave(0.5)
      return not first:running()
    end)
    first:wait_exit(0)
    schedule_wave(0.5)
    kafka.wait_records(app.topic, sent)
    second:wait_status("the second scheduler has delivered all", function(status)
      local scheduler = status.workers[1].scheduler
      return scheduler.ready and #scheduler.partitions == 4 and scheduler.pending == 0
    end)
    assert.same(list.tally(list.numbers(sent)), list.tally(events.ids(kafka.read(app.topic))))
  end)
end)
