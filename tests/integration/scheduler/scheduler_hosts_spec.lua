-- Scheduler hosts as an operator runs them: their roles, their options, and `kill -9`.

local App = require("support.app")
local events = require("support.events")
local kafka = require("support.kafka")
local list = require("support.list")
local scratch = require("support.scratch")
local tablex = require("pl.tablex")
local wait = require("support.wait")

local SCRIPT = [[
  neap.intercept({ "delivered", "deliveryFailed" }, function(next)
    return function(ctx)
      report { operation = ctx.operation, id = ctx.event.id, at = neap.monotonic() }
      return next(ctx)
    end
  end)
  neap.subscribe { group = $group, retry = "durable", topics = { $topic } }
    :on("*", function(event, ctx)
    if ctx.attempt == 1 then return neap.retry { delay = "100ms" } end
    report { handled = true, id = event.id }
  end)
]]

local function start(app, role, flags)
  flags = tablex.union({ role = role }, flags or {})
  return app:run(SCRIPT, { flags = flags, properties = App.MORTAL.properties })
end

local function schedule(app, ids, target, due)
  local records = tablex.imap(events.schedule, ids, target, due)
  kafka.produce(app.schedules, records)
end

local function wait_pending(host, count)
  host:wait_status(count .. " schedules are pending", function(status)
    local scheduler = status.workers[1].scheduler
    return scheduler.ready and scheduler.pending == count
  end)
end

local function delivered(topic)
  return list.sorted(events.ids(kafka.read(topic)))
end

describe("after kill -9", function()
  it("overdue and pending schedules fire, and delivered ones do not return", function()
    local app = App.new()
    -- Its target is missing until the kill, so that no delay in the test lets it fire before.
    app.later = scratch.name("later")
    local first = start(app, "scheduler")
    schedule(app, { "delivered" }, app.topic, wait.now())
    first:wait_report { operation = "delivered" }
    wait_pending(first, 0)
    local due = wait.now() + 6
    schedule(app, { "overdue" }, app.later, wait.now())
    schedule(app, { "pending" }, app.later, due)
    schedule(app, { "distant" }, app.later, wait.now() + 400 * 24 * 3600)
    wait_pending(first, 3)
    first:kill()

    app:add_topic("later", 1, { ["message.timestamp.type"] = "LogAppendTime" })
    wait_pending(start(app, "scheduler"), 1)
    assert.same({ "overdue", "pending" }, delivered(app.later))
    assert.is_true(list.where(kafka.read(app.later), "key", "pending")[1].timestamp >= due * 1000)
    assert.same({ "delivered" }, delivered(app.topic))
  end)
end)

describe("hosts with roles", function()
  it("split the work, and one scheduler takes over from another that is killed", function()
    local app, count = App.new(), 40
    local handlers = start(app, "handlers")
    app:send(events.numbered(count))
    app:wait_caught_up()
    assert.same({}, kafka.members(app.scheduler_group))
    assert.same({}, kafka.read(app.retry_topic))

    local first, second = start(app, "scheduler"), start(app, "scheduler")
    handlers:wait_reports(count, { handled = true })
    kafka.wait_members(app.scheduler_group, 2)
    wait_pending(first, 0)
    wait_pending(second, 0)
    assert.equal(1, #kafka.members(app.group))

    first:kill()
    app:send(events.numbered(count, function(n)
      return { id = tostring(count + n) }
    end))
    local handled = handlers:wait_reports(2 * count, { handled = true })
    assert.same(list.tally(list.numbers(2 * count)), list.tally(list.pluck(handled, "id")))
    assert.same({}, handlers:reports { operation = "delivered" })
    assert.same({}, list.join(first:reports { handled = true }, second:reports { handled = true }))
  end)
end)

describe("a scheduler's option", function()
  it("--delivery-concurrency bounds the deliveries under way", function()
    local app = App.new()
    app:add_topic("schedules", 1, { ["cleanup.policy"] = "compact", ["retention.ms"] = -1 })
    -- With no history topic, a delivery keeps its slot once it has reached its target.
    local host =
      start(app, "scheduler", { ["delivery-concurrency"] = 3, ["no-create-topics"] = true })
    schedule(app, list.numbers(9), app.topic, wait.now())
    kafka.wait_records(app.topic, 3)
    wait.throughout(0.5, "three are delivered", function()
      return #kafka.read(app.topic) == 3
    end)
    app:add_topic("history")
    wait_pending(host, 0)
    assert.same(list.numbers(9), delivered(app.topic))
  end)

  it("--delivery-retry-delay is the wait after a failed delivery", function()
    local app = App.new()
    app.later = scratch.name("later")
    local host = start(app, "scheduler", { ["delivery-retry-delay"] = "3s" })
    schedule(app, { "put off" }, app.later, wait.now())
    local failed = host:wait_report { operation = "deliveryFailed" }
    app:add_topic("later")
    assert.is_true(host:wait_report({ operation = "delivered" }).at - failed.at > 2.5)
  end)

  it("--history-retention sets a new history topic, and alters no other", function()
    local app = App.new()
    local function retention_under(option)
      local host = start(app, "scheduler", { ["history-retention"] = option })
      schedule(app, { option }, app.topic, wait.now())
      host:wait_report { id = option }
      host:stop()
      return kafka.describe(app.history).config["retention.ms"], host
    end
    assert.equal("7200000", (retention_under("2h")))
    assert.equal("7200000", (retention_under("3h")))
  end)
end)
