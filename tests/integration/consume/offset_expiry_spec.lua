-- What must outlast a group's offsets. Deleting the group does what their expiry would.

local App = require("support.app")
local kafka = require("support.kafka")
local list = require("support.list")
local neap = require("support.neap")
local tablex = require("pl.tablex")
local uv = require("luv")

local function reading(options)
  return ([[
    neap.subscribe { group = $group, topics = { $topic }, %s }:on("*", function(event)
      report { id = event.id }
    end)
  ]]):format(options)
end

local LATEST = reading('start = "latest"')

-- The ids that the host has handled once it has caught up.
local function handled(app, host)
  app:wait_caught_up()
  host:stop()
  local ids = list.pluck(host:reports(), "id")
  table.sort(ids)
  return ids
end

describe('start = "latest" passes over only what was there at the first start', function()
  for name, script in pairs {
    ["for a group"] = LATEST,
    ["for listed partitions"] = reading('start = "latest", partitions = { 0, 1 }'),
  } do
    it(name .. ", when a partition is added and when the offsets expire", function()
      local app = App.new()
      app:send { { id = "history" } }
      assert.same({}, handled(app, app:run(script)))

      kafka.add_partitions(app.topic, 2)
      app:send { { id = "added", partition = 1 } }
      assert.same({ "added" }, handled(app, app:run(script)))

      app:send { { id = "backlog", partition = 0 } }
      kafka.delete_group(app.group)
      assert.same({ "added", "backlog" }, handled(app, app:run(script)))
    end)
  end

  it("when a partition is added while a host drains", function()
    local app = App.new()
    local slow = [[
      neap.subscribe { group = $group, topics = { $topic }, start = "latest" }:on("*", function()
        report {}
        await("go")
      end)
    ]]
    local host = app:run(slow, { properties = { ["topic.metadata.refresh.interval.ms"] = 200 } })
    app:send { { id = "slow" } }
    host:wait_reports(1)
    local worker = host:status().workers[1].pid
    host:send("sigterm")
    host:wait_status("the subscription drains", function(status)
      return status.workers[1].subscriptions[1].state == "draining"
    end)
    assert(uv.kill(worker, "sigstop"))
    kafka.add_partitions(app.topic, 2)
    app:send { { id = "added", partition = 1 } }
    assert(uv.kill(worker, "sigcont"))
    host:wait_for("it has the new partition", function()
      return #host:logs("partitions assigned") == 2
    end)
    app:open("go")
    host:wait_exit(0)
    assert.same({ "added" }, handled(app, app:run(LATEST)))
  end)

  it("for a group that another client began", function()
    local app = App.new { partitions = 2 }
    app:send { { id = "done", partition = 0 }, { id = "added", partition = 1 } }
    kafka.commit(app.group, app.topic, 1)
    assert.same({ "added" }, handled(app, app:run(LATEST)))
  end)

  it("for a group that began at the earliest", function()
    local app = App.new()
    app:send { { id = "first" } }
    assert.same({ "first" }, handled(app, app:run(reading(""))))
    app:send { { id = "second" } }
    kafka.delete_group(app.group)
    assert.same({ "first", "second" }, handled(app, app:run(LATEST)))
  end)

  it("and so reads all of a topic that was replaced while it was stopped", function()
    local app = App.new()
    app:send { { id = "history" } }
    assert.same({}, handled(app, app:run(LATEST)))
    kafka.delete_topic(app.topic)
    kafka.create_topic(app.topic)
    app:send { { id = "new" } }
    assert.same({ "new" }, handled(app, app:run(LATEST)))
  end)
end)

describe("neap dlq replay", function()
  local function replay(app, ...)
    local env = { NEAP_BROKERS = kafka.BROKERS, NEAP_SCHEDULES_TOPIC = app.schedules }
    local result = neap.command({ "dlq", "replay", app.topic, "--to", app.out, ... }, { env = env })
    assert.equal(0, result.code, result.errors)
    local keys = list.pluck(kafka.read(app.out), "key")
    table.sort(keys)
    return keys
  end

  local function letters(...)
    return tablex.imap(function(id)
      return { id = id, key = id }
    end, { ... })
  end

  it("sends no letter again after its offsets have expired", function()
    local app = App.new()
    app:add_topic("out")
    app:send(letters("a", "b"))
    kafka.commit(app.topic .. ".__replay", app.topic, 1) -- As an earlier release left it.
    assert.same({}, replay(app, "--id=none"))
    kafka.delete_group(app.topic .. ".__replay")

    app:send(letters("c"))
    assert.same({ "c" }, replay(app, "--id=c"))
    kafka.delete_group(app.topic .. ".__replay/id=c")
    assert.same({ "b", "c" }, replay(app))
    kafka.delete_group(app.topic .. ".__replay")
    assert.same({ "b", "c" }, replay(app))
  end)

  it("starts afresh in a topic that has been replaced", function()
    local app = App.new()
    app:add_topic("out")
    app:send(letters("a"))
    assert.same({ "a" }, replay(app))
    kafka.delete_topic(app.topic)
    kafka.create_topic(app.topic)
    app:send(letters("b"))
    assert.same({ "a", "b" }, replay(app))
  end)
end)
