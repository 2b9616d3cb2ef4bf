-- Reloads that load, and then do harm.

local App = require("support.app")
local events = require("support.events")
local kafka = require("support.kafka")
local list = require("support.list")
local metrics = require("support.metrics")
local uv = require("luv")
local wait = require("support.wait")

local function script(name, change)
  change = change or {}
  return ([[
    local sub = neap.subscribe { group = $group, topics = { $topic }, %s }
    local function handle(event, ctx)
      %s
      report { n = tonumber(event.id), key = ctx.key, attempt = ctx.attempt, by = %q }
    end
    sub:on("common", handle)
    sub:on(%q, handle)
    neap.on_start(function() report { started = %q } end)
  ]]):format(change.options or "", change.body or "", name, change.route or "rare", name)
end

-- One event in ten is rare.
local function send(app, count)
  local first = app.sent or 0
  app.sent = first + count
  app:send(events.numbered(count, function(i)
    local n = first + i
    return { id = tostring(n), key = "k" .. n % 47, type = n % 10 == 0 and "rare" or "common" }
  end))
end

local function handled(hosts)
  local all = {}
  for _, host in ipairs(hosts) do
    for _, report in ipairs(host:reports()) do
      all[#all + 1] = report.n and report
    end
  end
  return all
end

local function wait_handled(app, hosts)
  return wait.till("every event is handled", function()
    local all = handled(hosts)
    return #all >= app.sent and all, ("%d of %d"):format(#all, app.sent)
  end)
end

local function under_load(app, what, condition)
  wait.till(what, function()
    send(app, 50)
    return condition()
  end)
end

-- A key stays with one host, whose reports are in order.
local function assert_unharmed(app, hosts)
  local all, last = wait_handled(app, hosts), {}
  assert.equal(app.sent, #all)
  for _, report in ipairs(all) do
    assert(report.n > (last[report.key] or 0), report.n .. " is out of order")
    assert.equal(1, report.attempt)
    last[report.key] = report.n
  end
  assert.same({}, kafka.read(app.dead_letter_topic))
end

local function rollbacks(host)
  return host:status().scripts.rollbacks
end

local function reload(app, host, name, change)
  app:save(host, script(name, change))
  host:wait_report { started = name }
end

local RAISES = 'error("a typo")'
local RESTARTS = 'properties = { ["fetch.wait.max.ms"] = 50 }'
local EXITS = [[
  local ffi = require("ffi")
  ffi.cdef("void _exit(int);")
  neap.on_start(function() if %s then ffi.C._exit(3) end end)
]]
local DOWN = 'assert(os.rename($gates .. "up", $gates .. "up"), "down")'

describe("a bad version that is saved under load on two hosts", function()
  for name, case in pairs {
    ["a raising script"] = { body = RAISES, error = "a typo" },
    ["a misspelt route"] = { route = "rore", error = 'no route for the type "rare"' },
    ["a bad result, with durable retries"] = {
      body = 'do return "ok" end',
      options = 'retry = "durable", ordering = "key"',
      error = "the handler returned",
    },
    ["a raising script, with state"] = {
      body = RAISES,
      options = 'state = true, ordering = "key"',
      error = "a typo",
    },
  } do
    it("is rolled back with nothing dead-lettered or out of order: " .. name, function()
      local app = App.new { partitions = 4 }
      local good = script("good", { options = case.options })
      local hosts = { app:run(good), app:run(good) }
      kafka.wait_members(app.group, 2)
      local version = hosts[1]:status().scripts.version
      under_load(app, "both hosts are busy", function()
        return #hosts[1]:reports() > 20 and #hosts[2]:reports() > 20
      end)
      for _, host in ipairs(hosts) do
        app:save(host, script("bad", case))
      end
      under_load(app, "both hosts have rolled back", function()
        return rollbacks(hosts[1]) == 1 and rollbacks(hosts[2]) == 1
      end)
      send(app, 200)
      assert_unharmed(app, hosts)
      for _, host in ipairs(hosts) do
        local scripts = host:status().scripts
        assert.same({ version, true }, { scripts.version, scripts.rolled_back })
        assert.matches(case.error, scripts.error, 1, true)
        assert.equal(version, host:wait_log("reload refused", "error").serving)
        metrics.wait(host, { neap_rollbacks_total = 1, neap_scripts_error = 1, neap_ready = 1 })
      end
    end)
  end
end)

describe("probation", function()
  local app

  before_each(function()
    app = App.new()
  end)

  it("keeps a version that fails a few events, and shows while it lasts", function()
    local host = app:run(script("first"))
    reload(app, host, "second", { body = 'assert(event.id % 7 ~= 1 or ctx.attempt > 1, "flaky")' })
    send(app, 300)
    wait_handled(app, { host })
    local status = host:status()
    assert.same({ 0, true }, { status.scripts.rollbacks, status.scripts.probation })
    assert.is_true(status.workers[1].subscriptions[1].probation)
  end)

  it("does not blame a version for an outage that began before it", function()
    local host = app:run(script("first", { body = DOWN }))
    app:open("up")
    send(app, 20)
    wait_handled(app, { host })
    os.remove(app.gates .. "up")
    send(app, 20)
    host:wait_log("handler failed")
    app:wait_waiting(host, 20)
    reload(app, host, "second", { body = DOWN })
    send(app, 300)
    host:wait_log("breaker open")
    app:open("up")
    wait_handled(app, { host })
    assert.equal(0, rollbacks(host))
  end)

  it("does not blame a version for an outage that had met only one event", function()
    local host = app:run(script("first", { body = DOWN }))
    send(app, 1)
    host:wait_log("an event keeps failing")
    reload(app, host, "second", { body = DOWN })
    send(app, 300)
    host:wait_log("breaker open")
    assert.equal(0, rollbacks(host))
  end)

  it("keeps a new format, though it meets a record that no version can read", function()
    local host = app:run(script("first", { options = 'format = "json_object", type_from = "$.t"' }))
    reload(app, host, "second")
    kafka.produce(app.topic, { { key = "k", value = "garbage" } })
    send(app, 5)
    assert.same({ second = 5 }, list.tally(list.pluck(wait_handled(app, { host }), "by")))
  end)

  it("returns past a version that raises too and had no traffic", function()
    local host = app:run(script("first"))
    reload(app, host, "second", { body = RAISES })
    reload(app, host, "third", { body = RAISES })
    send(app, 30)
    assert_unharmed(app, { host })
    assert.same({ first = 30 }, list.tally(list.pluck(handled { host }, "by")))
  end)

  it("does not take one earlier bad record for an outage", function()
    local host = app:run(script("first", { body = 'assert(event.id ~= "0")' }))
    app:send { { id = "0", key = "bad", type = "common" } }
    host:wait_log("an event keeps failing")
    reload(app, host, "second", { body = RAISES })
    send(app, 100)
    assert_unharmed(app, { host })
  end)

  for name, options in pairs {
    type_from = 'format = "json_object", type_from = "$.typ"',
    format = 'format = "cloudevents"',
  } do
    it("rolls back a wrong " .. name, function()
      local host =
        app:run(script("first", { options = 'format = "json_object", type_from = "$.type"' }))
      reload(app, host, "second", { options = options })
      kafka.produce(app.topic, { { key = "k", value = '{"type":"rare"}' } })
      host:wait_report { key = "k", by = "first" }
      assert.matches("has another format", host:status().scripts.error)
      assert.same({}, kafka.read(app.dead_letter_topic))
    end)
  end

  it("warns of a topic that is no longer read", function()
    local host = app:run(script("first"))
    app:add_topic("other")
    app:save(host, (script("second"):gsub("%$topic", "$other")))
    assert.equal(app.topic, host:wait_log("no longer reads a topic", "warn").topic)
  end)

  it("returns past a version that had the same mistake and no traffic", function()
    local host = app:run(script("first"))
    reload(app, host, "second", { route = "rore" })
    reload(app, host, "third", { route = "rore" })
    send(app, 20)
    assert_unharmed(app, { host })
    assert.equal("first", host:reports({ n = 10 })[1].by)
  end)

  it("returns only as far as a version that works, and then takes the next edit", function()
    local host = app:run(script("first"))
    reload(app, host, "second")
    reload(app, host, "third", { body = RAISES })
    send(app, 100)
    assert_unharmed(app, { host })
    assert.same({ second = 100 }, list.tally(list.pluck(handled { host }, "by")))
    reload(app, host, "fourth")
    assert.is_nil(host:status().scripts.error)
  end)

  it("judges a subscription that the reload has restarted", function()
    local host = app:run(script("first"))
    reload(app, host, "second", { route = "rore", options = "exactly_once = true" })
    send(app, 20)
    host:wait_log("reload refused")
    host:wait_report { n = 20, by = "first" }
    assert.same({}, kafka.read(app.dead_letter_topic))
  end)

  it("blames the scripts, and not the event, for ending a worker", function()
    local host = app:run(script("first"))
    reload(app, host, "second", { body = 'require("ffi").cast("int *", 0)[0] = 1' })
    send(app, 5)
    wait_handled(app, { host })
    assert.matches("ends its worker", host:status().scripts.error)
    assert.same({}, kafka.read(app.dead_letter_topic))
    host:kill() -- Its log has the sanitizer's reports.
  end)

  it("rolls back scripts whose hook ends their worker", function()
    local host = app:run(script("first"))
    app:save(host, script("second") .. EXITS:format("true"))
    assert.matches("keeps ending", host:wait_log("reload refused").error)
    send(app, 5)
    assert_unharmed(app, { host })
  end)

  it("goes on in a worker's replacement", function()
    local host = app:run(script("first"))
    reload(app, host, "second", { route = "rore" })
    uv.kill(host:status().workers[1].pid, "sigkill")
    host:wait_reports(2, { started = "second" })
    send(app, 20)
    assert_unharmed(app, { host })
    assert.equal(1, rollbacks(host))
  end)

  for name, change in pairs {
    ["a bad result"] = { fault = 'do return "ok" end', options = 'ordering = "key"' },
    ["an error"] = { fault = RAISES, options = 'ordering = "key", retry = "durable"' },
  } do
    it("spares a handler that is running at the rollback, and ends in " .. name, function()
      local host = app:run(script("first", { options = change.options }))
      local body = 'report { began = event.id }; await("go"); ' .. change.fault
      reload(app, host, "second", { options = change.options, body = body, route = "rore" })
      send(app, 9)
      host:wait_report { began = "9" }
      send(app, 60)
      host:wait_reports(2, { started = "first" })
      app:open("go")
      assert_unharmed(app, { host })
    end)
  end

  it("never returns to an edit that was reverted", function()
    local host = app:run(script("first"))
    reload(app, host, "second", { route = "rore" })
    app:save(host, script("first"))
    host:wait_reports(2, { started = "first" })
    assert.is_false(host:status().scripts.probation)
  end)

  it("judges a second bad save by the event that the first has failed", function()
    local options = "max_attempts = 2"
    local host = app:run(script("first", { options = options }))
    reload(app, host, "second", { options = options, body = RAISES })
    app:send { { id = "1", key = "k", type = "common" } }
    host:wait_log("handler failed")
    reload(app, host, "third", { options = options, body = RAISES })
    app:send { { id = "2", key = "k", type = "common" } }
    app.sent = 2
    assert_unharmed(app, { host })
  end)

  it("does not take bad records of one type for an outage of another", function()
    local options = "max_attempts = 1"
    local body = 'assert(event.type ~= "rare", "a bad record")'
    local host = app:run(script("first", { options = options, body = body }))
    app:send(events.numbered(5, function()
      return { type = "rare" }
    end))
    app:wait_dead_letters(5)
    reload(app, host, "second", { options = options, body = RAISES })
    send(app, 9)
    wait_handled(app, { host })
    assert.equal(5, #kafka.read(app.dead_letter_topic))
  end)

  it("does not blame a version for an outage that began in its predecessor's minute", function()
    local host = app:run(script("first", { body = DOWN }))
    app:open("up")
    reload(app, host, "second", { body = DOWN })
    send(app, 200)
    wait_handled(app, { host })
    os.remove(app.gates .. "up")
    send(app, 9)
    app:wait_waiting(host, 9)
    reload(app, host, "third", { body = DOWN })
    send(app, 300)
    host:wait_log("breaker open")
    assert.equal(0, rollbacks(host))
  end)

  it("remembers which type was failing when the reload restarts its subscription", function()
    local body = 'if event.type == "common" then ' .. DOWN .. " end"
    local host = app:run(script("first", { body = body }))
    send(app, 10)
    host:wait_report { n = 10 }
    app:wait_waiting(host, 9)
    reload(app, host, "second", { body = body, options = RESTARTS })
    app:send(events.numbered(100, function(n)
      return { key = "more" .. n, type = "common" }
    end))
    host:wait_log("breaker open")
    assert.equal(0, rollbacks(host))
  end)

  it("leaves the breaker open when it rolls back during an outage", function()
    local host = app:run(script("first", { body = DOWN }))
    send(app, 300)
    host:wait_log("breaker open")
    app:save(host, (script("second", { route = "rore" }):gsub('"common"', '"comon"')))
    host:wait_reports(2, { started = "first" })
    assert.equal("open", host:status().workers[1].subscriptions[1].breaker.state)
    assert.same({}, host:logs("breaker closed"))
  end)

  it("does not blame a version for an outage that has met only other types", function()
    local body = 'assert(os.rename($gates .. "up", $gates .. "up"), event.type .. " is down")'
    local host = app:run(script("first", { body = body }))
    send(app, 6)
    app:wait_waiting(host, 6)
    reload(app, host, "second", { body = body })
    app:send(events.numbered(100, function(n)
      return { key = "more" .. n, type = "rare" }
    end))
    host:wait_log("breaker open")
    assert.equal(0, rollbacks(host))
  end)

  it("does not measure a cure against scripts that could not start", function()
    local host =
      app:run(script("first") .. EXITS:format('os.rename($gates .. "die", $gates .. "die")'))
    app:open("die")
    uv.kill(host:status().workers[1].pid, "sigkill")
    host:wait_for("a long pause between workers", function()
      return #host:logs("worker ended; replacing it") >= 7
    end)
    reload(app, host, "second")
    app:send { { id = "0", type = "never routed" } }
    app:wait_dead_letters(1)
    assert.equal(0, rollbacks(host))
  end)

  it("gives no verdict on a version by its predecessor, which is still draining", function()
    local host = app:run(script("first"))
    reload(app, host, "second", {
      options = 'ordering = "key"',
      body = 'report { began = event.id }; await("go"); ' .. RAISES,
    })
    app:send(events.numbered(25, function(n)
      return { key = "k" .. n, type = "common" }
    end))
    app.sent = 25
    host:wait_report { began = "25" }
    app:save(host, script("third", { options = RESTARTS }))
    host:wait_log("subscription restarting")
    app:open("go")
    assert_unharmed(app, { host })
    assert.same({ third = 25 }, list.tally(list.pluck(handled { host }, "by")))
    assert.equal(0, rollbacks(host))
  end)

  it("expects no route of a reverted edit, though the subscription restarts", function()
    local host = app:run(script("first"))
    reload(app, host, "second")
    reload(app, host, "third", { route = "new", options = RESTARTS })
    app:save(host, script("second"))
    host:wait_reports(2, { started = "second" })
    app:send { { id = "0", type = "new" } }
    app:wait_dead_letters(1)
    assert.equal(0, rollbacks(host))
  end)

  it("is off with --no-rollback", function()
    local host = app:run(script("first"), { flags = { ["no-rollback"] = true } })
    reload(app, host, "second", { route = "rore" })
    send(app, 10)
    app:wait_dead_letters(1)
    assert.same({ 0, false }, { rollbacks(host), host:status().scripts.probation })
  end)
end)

describe("a reload that removes a route", function()
  it("reports the delayed events of that type, until the route is back", function()
    local app = App.new()
    local host = app:run(script("first"))
    local due = math.floor(wait.now()) + 3600
    kafka.produce(app.schedules, {
      events.schedule("a", app.topic, due + 5, { id = "1", type = "rare" }),
      events.schedule("b", app.topic, due, { id = "2", type = "rare" }),
      events.schedule("c", app.topic, due, { id = "3", type = "common" }),
      events.schedule("d", app.history, due, { id = "4", type = "rare" }),
    })
    metrics.wait(host, { neap_schedules_pending = 4 })
    reload(app, host, "second", { route = "renamed" })
    local line = host:wait_log("delayed events are pending whose type has no route", "warn")
    assert.same(
      { app.group, "rare", 2, events.time(due) },
      { line.group, line.type, line.events, line.first_due }
    )
    local series = ('neap_unrouted_schedules{group="%s",type="rare"}'):format(app.group)
    metrics.wait(host, { [series] = 2 })
    reload(app, host, "third")
    metrics.wait(host, { [series] = false })
  end)
end)
