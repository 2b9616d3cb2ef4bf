-- A group's retries are read whatever its options have become.

local App = require("support.app")
local json = require("dkjson")
local kafka = require("support.kafka")
local list = require("support.list")
local neap = require("support.neap")
local scratch = require("support.scratch")
local utils = require("pl.utils")

local SINGLE = [[:on("*", function(event, ctx)
  report { group = ctx.group, id = event.id, attempt = ctx.attempt, topic = ctx.topic }
  if ctx.attempt < 3 then return neap.retry { delay = 0 } end
end)]]

local BATCH = [[:batch({ wait = 0 }, function(events, ctx)
  local record = ctx.records[1]
  report { group = ctx.group, id = events[1].id, attempt = record.attempt, topic = record.topic }
  if record.attempt < 3 then return neap.retry { delay = 0 } end
end)]]

local function subscription(name, options, handler)
  local template = "neap.subscribe { group = $group .. %q, topics = { $topic }, %s }%s\n"
  return template:format(name, options or "", handler or SINGLE)
end

local function lag_rows(group)
  local result = neap.command { "lag", group, "--json", "--brokers", kafka.BROKERS }
  assert.equal(0, result.code, result.errors)
  local rows = {}
  for i, line in ipairs(result.stdout) do
    rows[i] = json.decode(line)
  end
  return rows
end

local function retry_lag(group)
  local lag = 0
  for _, row in ipairs(list.where(lag_rows(group), "retry", true)) do
    lag = lag + row.lag
  end
  return lag
end

local DURABLE = 'retry = "durable"'
local ONLY_HANDLERS = { flags = { role = "handlers" } }

describe("a retry that is still in the scheduler", function()
  local NAMED = 'retry_topic = $group .. "-%s-old"'
  local CHANGES = {
    ordered = {},
    batch = { handler = BATCH },
    in_place = { after = 'retry = "in_place"' },
    listed = { after = "partitions = { 0 }" },
    named = { after = 'retry_topic = $group .. "-new"' },
    unnamed = { before = NAMED:format("unnamed") },
    named_to_batch = { before = NAMED:format("named_to_batch"), handler = BATCH },
  }

  it("arrives after a restart with any other options", function()
    local app = App.new()
    local before, after = "", ""
    for name, change in pairs(CHANGES) do
      before = before .. subscription(name, change.before or DURABLE)
      after = after .. subscription(name, change.after, change.handler)
    end
    local first = app:run(before, ONLY_HANDLERS)
    app:send { { id = "a" } }
    first:wait_reports(7)
    first:stop()

    local second = app:run(after)
    second:wait_reports(7, { attempt = 3 })
    second:stop()
    for name in pairs(CHANGES) do
      local reports = second:reports { group = app.group .. name, id = "a", topic = app.topic }
      assert.same({ 2, 3 }, list.pluck(reports, "attempt"), name)
    end
    assert.equal(0, retry_lag(app.group .. "named_to_batch"))
    assert.same({}, second:logs(nil, "error"))
  end)

  it("arrives after a reload to another retry topic, for a static member too", function()
    local app = App.new()
    local properties = { ["group.instance.id"] = "only", ["session.timeout.ms"] = 3000 }
    local host =
      app:run(subscription("", DURABLE), { flags = { role = "handlers" }, properties = properties })
    app:send { { id = "a" } }
    host:wait_report { attempt = 1 }
    local changed = app:folder(subscription("", 'retry_topic = $group .. "-new"'))
    scratch.write(host.argv[3] .. "/main.lua", assert(utils.readfile(changed .. "/main.lua")))
    kafka.wait_records(app.group .. "-new", 0)

    app:start(subscription(""), { flags = { role = "scheduler" } })
    host:wait_report { attempt = 3 }
    assert.same({ 1, 2, 3 }, list.pluck(host:reports(), "attempt"))
    assert.equal(1, #kafka.read(app.group .. "-new"))
    assert.same({}, host:logs(nil, "error"))
  end)
end)

describe("a retry topic that is given to another group", function()
  local SHARED = 'retry_topic = $group .. "-shared"'
  local BEFORE = subscription("a", SHARED)
  local AFTER = subscription("a") .. subscription("b", SHARED)

  local function assert_each_has_its_own(app, host)
    kafka.wait_members(app.group .. "b", 1, app.topic)
    for count, id in ipairs { "x", "y" } do
      app:send { { id = id } }
      for _, name in ipairs { "a", "b" } do
        host:wait_reports(count, { group = app.group .. name, attempt = 3 })
        kafka.wait_caught_up(app.group .. name, app.topic)
      end
    end
    host:stop()
    for _, name in ipairs { "a", "b" } do
      local reports = host:reports { group = app.group .. name, id = "x" }
      assert.same({ 1, 2, 3 }, list.pluck(reports, "attempt"), name)
    end
  end

  local function run_before(app)
    local host = app:run(BEFORE)
    kafka.wait_caught_up(app.group .. "a.__retry", app.group .. "-shared")
    return host
  end

  it("by a restart is no longer read by the first", function()
    local app = App.new()
    run_before(app):stop()
    assert_each_has_its_own(app, app:run(AFTER))
  end)

  it("by a reload is no longer read by the first", function()
    local app = App.new()
    local host = run_before(app)
    local changed = assert(utils.readfile(app:folder(AFTER) .. "/main.lua"))
    scratch.write(host.argv[3] .. "/main.lua", changed)
    assert_each_has_its_own(app, host)
  end)
end)

describe("an empty retry topic", function()
  it("gets no consumer, until a retry that another host scheduled arrives", function()
    local app = App.new()
    local first = app:run(subscription("", DURABLE), ONLY_HANDLERS)
    app:send { { id = "a" } }
    first:wait_report { attempt = 1 }
    first:stop()

    local second = app:run(subscription(""), ONLY_HANDLERS)
    assert.same({}, kafka.members(app.retry_group))
    app:start(subscription(""), { flags = { role = "scheduler" } })
    second:wait_report { attempt = 3 }
    assert.same({ 2, 3 }, list.pluck(second:reports(), "attempt"))
  end)
end)

describe("a group that retries in place", function()
  it("reads a retry topic in which it has no commits, and neap lag shows it", function()
    local app = App.new()
    kafka.commit(app.group, app.topic, 0, "")
    kafka.create_topic(app.retry_topic)
    app:send({ { id = "waiting" } }, app.retry_topic)
    assert.equal(1, retry_lag(app.group))

    app:run(subscription("", 'retry = "in_place"'), ONLY_HANDLERS):wait_report { id = "waiting" }
    kafka.wait_caught_up(app.retry_group, app.retry_topic)
  end)

  it("creates no retry topic and joins no retry group", function()
    local app = App.new()
    local host = app:run(subscription("", nil, BATCH), ONLY_HANDLERS)
    app:send { { id = "a" } }
    host:wait_report { attempt = 3 }
    app:wait_caught_up()
    assert.is_false(kafka.exists(app.retry_topic))
    assert.same({ false }, list.pluck(lag_rows(app.group), "retry"))
  end)
end)
