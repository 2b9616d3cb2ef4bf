-- Delayed events as a script sees them: never early, and the last write for an id wins.

local App = require("support.app")
local events = require("support.events")
local kafka = require("support.kafka")
local list = require("support.list")
local tablex = require("pl.tablex")
local wait = require("support.wait")

-- An event's type names the step to take, and its id is the schedule's. What arrives is reported.
local SCRIPT = [[
  local sub = neap.subscribe { group = $group, topics = { $topic, $out } }
  sub:on("due", function(event)
    report { arrived = event.id, at = neap.now(), notbefore = event.extensions.notbefore }
  end)
  local function message(event)
    local fields = event.data
    fields.type, fields.id = "due", fields.id or event.id
    return fields
  end
  sub:on("emit", function(event, ctx)
    report { sent = event.id, at = neap.now() }
    ctx:emit($out, message(event))
  end)
  sub:on("publish", function(event)
    local at = neap.now()
    report { sent = event.id, at = at, receipt = assert(neap.publish($out, message(event))) }
  end)
  sub:on("ctx:cancel", function(event, ctx) ctx:cancel(event.id) end)
  sub:on("neap.cancel", function(event) assert(neap.cancel(event.id)) end)
  sub:on("rejected cancel", function(event, ctx)
    ctx:cancel(event.id)
    return neap.reject("changed my mind")
  end)
  sub:on("cancel then emit", function(event, ctx)
    ctx:cancel(event.id)
    ctx:emit($out, message(event))
  end)
  sub:on("emit then cancel", function(event, ctx)
    ctx:emit($out, message(event))
    ctx:cancel(event.id)
  end)
]]

describe("a delayed event", function()
  local app, host

  lazy_setup(function()
    app = App.new()
    app:add_topic("out", 3)
    host = app:run(SCRIPT)
  end)

  local function step(kind, id, message)
    app:send { { type = kind, id = id, data = message } }
    app:wait_caught_up()
  end

  local function wait_pending(count)
    host:wait_status(count .. " schedules are pending", function(status)
      return status.workers[1].scheduler.pending == count
    end)
  end

  local function history(schedule_id)
    return wait.till("the history has " .. schedule_id, function()
      return list.where(kafka.read(app.history), "key", schedule_id)[1]
    end)
  end

  for _, call in ipairs({ "emit", "publish" }) do
    it("from " .. call .. " arrives no sooner than its delay", function()
      step(call, call, { delay = "700ms" })
      local arrival = host:wait_report({ arrived = call })
      assert.is_true(arrival.at >= host:wait_report({ sent = call }).at + 0.7)
      assert.is_string(arrival.notbefore)
    end)
  end

  it("arrives no sooner than not_before, given as a time or as Unix seconds", function()
    local due = math.ceil(wait.now()) + 0.5
    step("emit", "text", { not_before = events.time(due) })
    step("emit", "number", { not_before = due })
    for _, id in ipairs({ "text", "number" }) do
      local arrival = host:wait_report({ arrived = id })
      assert.is_true(arrival.at >= due)
      assert.equal(events.time(due), arrival.notbefore)
    end
  end)

  it("arrives at once when not_before has passed", function()
    step("emit", "overdue", { not_before = "2020-01-01T00:00:00Z" })
    host:wait_report { arrived = "overdue" }
  end)

  it("waits as a schedule record, with its due time rounded up", function()
    step(
      "publish",
      "far",
      { not_before = "2100-01-01T00:00:00.000000001Z", key = "k", schedule_id = "s" }
    )
    assert.equal("s", host:wait_report({ sent = "far" }).receipt.schedule_id)
    local record = tablex.filter(kafka.read(app.schedules), function(record)
      return record.key == "s" and record.value
    end)[1]
    assert.equal("far", events.decode(record).id)
    assert.equal("schedule", kafka.header(record, "pp-kind"))
    assert.equal("1", kafka.header(record, "pp-schedule-version"))
    assert.equal("2100-01-01T00:00:00.001Z", kafka.header(record, "pp-not-before"))
    assert.equal(app.out, kafka.header(record, "pp-target-topic"))
    assert.equal("k", kafka.header(record, "pp-target-key"))
    step("neap.cancel", "s")
  end)

  it("keeps its key, partition and headers, and leaves a history record", function()
    local partition = (kafka.place({ "k" }, 3)[1] + 1) % 3
    step(
      "emit",
      "placed",
      { delay = 0.1, key = "k", partition = partition, headers = { tenant = "t" } }
    )
    host:wait_report { arrived = "placed" }
    local record = list.where(kafka.read(app.out), "key", "k")[1]
    assert.equal(partition, record.partition)
    assert.equal("t", kafka.header(record, "tenant"))
    assert.equal("1", kafka.header(record, "pp-attempt"))
    assert.is_nil(kafka.header(record, "pp-target-topic"))

    local entry = history("placed")
    assert.equal("history", kafka.header(entry, "pp-kind"))
    assert.equal("delivered", kafka.header(entry, "neap-outcome"))
    assert.is_string(kafka.header(entry, "pp-delivered-at"))
  end)

  it("replaces the pending one that has its schedule_id", function()
    step("emit", "replaced", { delay = "1h", schedule_id = "same" })
    wait_pending(1)
    step("emit", "replacement", { delay = "100ms", schedule_id = "same" })
    host:wait_report { arrived = "replacement" }
    wait_pending(0)
    assert.same({}, host:reports({ arrived = "replaced" }))
  end)

  for _, cancel in ipairs({ "ctx:cancel", "neap.cancel" }) do
    it("is withdrawn by " .. cancel, function()
      step("emit", cancel, { delay = "1h" })
      wait_pending(1)
      step(cancel, cancel)
      wait_pending(0)
      assert.equal("cancelled", kafka.header(history(cancel), "neap-outcome"))
      assert.same({}, host:reports({ arrived = cancel }))
    end)
  end

  it("follows the order of a handler's emits and cancels, if that handler acks", function()
    local due = wait.now() + 3
    app:send {
      { type = "emit then cancel", id = "withdrawn", data = { not_before = due } },
      { type = "cancel then emit", id = "renewed", data = { not_before = due + 0.2 } },
      { type = "emit", id = "spared", data = { not_before = due + 0.2 } },
      { type = "rejected cancel", id = "spared" },
    }
    host:wait_report { arrived = "renewed" }
    host:wait_report { arrived = "spared" }
    wait_pending(0)
    assert.is_nil(list.tally(events.ids(kafka.read(app.out))).withdrawn)
  end)
end)

describe("a pending event", function()
  it("outlives a kill of the host that scheduled it", function()
    local app = App.new()
    app:add_topic("out")
    local first =
      app:run(SCRIPT, { flags = { role = "handlers" }, properties = App.MORTAL.properties })
    app:send { { type = "emit", id = "survivor", data = { delay = "100ms" } } }
    app:wait_caught_up()
    first:kill()
    assert.same({}, kafka.read(app.out))
    app:start(SCRIPT):wait_report { arrived = "survivor" }
  end)

  it("is kept apart for each group that forwards the same event with a delay", function()
    local app = App.new()
    app:add_topic("out")
    app:run [[
      for _, name in ipairs { "a", "b" } do
        neap.subscribe { group = $group .. name, topics = { $topic } }:on("*", function(event, ctx)
          ctx:emit($out, event, { delay = "500ms", subject = name })
        end)
      end
    ]]
    app:send { { id = "shared" } }
    local arrived = tablex.imap(events.decode, kafka.wait_records(app.out, 2))
    assert.same({ "a", "b" }, list.sorted(list.pluck(arrived, "subject")))
  end)
end)
