-- The two operations that interceptors can change, and the ten that they are told of.

local App = require("support.app")
local events = require("support.events")
local kafka = require("support.kafka")
local list = require("support.list")
local scratch = require("support.scratch")
local tablex = require("pl.tablex")
local wait = require("support.wait")

describe("intercepting", function()
  local app, host

  setup(function()
    app = App.new()
    app:add_topic("out")
    app:add_topic("diverted")
    host = app:run [[
      for _, name in ipairs { "outer", "inner" } do
        neap.intercept({ "handle" }, function(next)
          return function(ctx)
            ctx.values.trail = (ctx.values.trail or "") .. name .. ">"
            local outcome = next(ctx)
            report {
              id = ctx.event.id, by = name, operation = ctx.operation, trail = ctx.values.trail,
              kind = outcome.kind, reason = outcome.reason, delay = outcome.delay,
              error = outcome.error and tostring(outcome.error),
            }
            return outcome
          end
        end)
      end
      neap.intercept({ "handle" }, function(next)
        return function(ctx)
          local id = ctx.event.id
          if id == "skipped" then return neap.ack() end
          if id == "broken interceptor" then error("interceptor fault") end
          if id == "rewritten" then ctx.event.subject = "rewritten" end
          local outcome = next(ctx)
          return id == "overruled" and neap.reject("overruled") or outcome
        end
      end)
      neap.intercept({ "publish" }, function(next)
        return function(ctx)
          local request = ctx.request
          if request.type == "forbidden" then error("not allowed") end
          if request.type == "diverted" then request.topic = $diverted end
          request.extensions.trail, request.headers.stamp = ctx.values.trail, ctx.operation
          local result, err = next(ctx)
          report { published = request.type, result = result }
          return result, err
        end
      end)

      local sub = neap.subscribe {
        group = $group, topics = { $topic }, timeout = "2s", max_attempts = 1,
      }
      sub:on("test", function(event, ctx)
        ctx.values.trail = ctx.values.trail .. "handler"
        report { handled = event.id, subject = event.subject }
        ctx:emit($out, { type = "plain", key = event.id })
      end)
      sub:on("reject", function(event) return neap.reject(event.subject) end)
      sub:on("retry", function() return neap.retry { delay = 30, reason = "busy" } end)
      sub:on("raise", function() error("handler fault") end)
      sub:on("hang", function() neap.sleep("1h") end)
      sub:on("publish", function(_, ctx)
        ctx:emit($out, { type = "diverted" })
        neap.publish($out, { type = "waited", id = "waited" })
        local _, err = pcall(ctx.emit, ctx, $out, { type = "forbidden" })
        report { refused = true, err = err }
      end)
    ]]
  end)

  -- Returns what the outermost interceptor saw.
  local function deliver(id, event_type)
    app:send { { id = id, key = id, type = event_type, subject = "as sent" } }
    app:wait_caught_up()
    return host:wait_report({ id = id, by = "outer" })
  end

  local function emitted(key)
    return list.where(kafka.read(app.out), "key", key)
  end

  describe("handle", function()
    it("nests with the first outermost, and shares ctx.values", function()
      local seen = deliver("plain")
      assert.same(
        { "handle", "ack", "outer>inner>handler" },
        { seen.operation, seen.kind, seen.trail }
      )
      assert.same({ "inner", "outer" }, list.pluck(host:reports({ id = "plain" }), "by"))
    end)

    it("can skip the handler", function()
      assert.equal("ack", deliver("skipped").kind)
      assert.same({}, host:reports({ handled = "skipped" }))
    end)

    it("can overrule an ack, which drops the emits", function()
      deliver("overruled")
      assert.equal("overruled", kafka.header(app:wait_dead_letter("overruled"), "neap-error"))
      assert.same({}, emitted("overruled"))
    end)

    it("can change the event, while its dead letter keeps the original", function()
      assert.equal("rewritten", deliver("rewritten", "reject").reason)
      assert.equal("as sent", events.decode(app:wait_dead_letter("rewritten")).subject)
    end)

    it("gets a retry's reason and delay from next", function()
      local seen = deliver("retry", "retry")
      assert.same({ "retry", "busy", 30 }, { seen.kind, seen.reason, seen.delay })
    end)

    for event_type, cause in pairs({ raise = "handler fault", hang = "timed out" }) do
      it("gets an outcome from next when the handler does " .. event_type, function()
        local seen = deliver(event_type, event_type)
        assert.equal("retry", seen.kind)
        assert.matches(cause, seen.error)
      end)
    end

    it("fails the attempt when it raises", function()
      assert.equal("retry", deliver("broken interceptor").kind)
      assert.matches(
        "interceptor fault",
        kafka.header(app:wait_dead_letter("broken interceptor"), "neap-error")
      )
    end)
  end)

  describe("publish", function()
    it("can add extensions and headers from the handler's values", function()
      deliver("stamped")
      local record = emitted("stamped")[1]
      assert.equal("outer>inner>handler", events.decode(record).extensions.trail)
      assert.equal("publish", kafka.header(record, "stamp"))
    end)

    it("can change the topic, sees the call's result, and raises into the caller", function()
      deliver("publish", "publish")
      assert.equal(1, #kafka.read(app.diverted))
      assert.is_true(host:wait_report({ published = "diverted" }).result)
      assert.equal(
        emitted("waited")[1].offset,
        host:wait_report({ published = "waited" }).result.offset
      )
      assert.matches("not allowed", host:wait_report({ refused = true }).err)
    end)
  end)
end)

describe("a notice", function()
  local SCRIPT = [[
    neap.intercept(function(next)
      return function(ctx)
        if ctx.operation ~= "handle" and ctx.operation ~= "publish" then
          local fields = { operation = ctx.operation }
          for name in ("id topic type group partition offset attempt error"):gmatch("%a+") do
            fields[name] = ctx.event[name]
          end
          report(fields)
          if fields.id == "touchy" then error("notice fault") end
        end
        return next(ctx)
      end
    end)
    local sub = neap.subscribe { group = $group, topics = { $topic }, max_attempts = 2 }
    sub:on("test", function() end)
    sub:on("failing", function() return neap.retry { delay = 0, reason = "no luck" } end)
    sub:on("delaying", function(event, ctx)
      ctx:emit(event.subject, { type = "due", id = event.data, delay = "10ms" })
    end)
  ]]

  describe("in a host with both roles", function()
    local app, host

    lazy_setup(function()
      app = App.new()
      app:add_topic("out")
      host = app:run(SCRIPT, { flags = { ["drain-timeout"] = "1s" } })
    end)

    local function notice(operation, fields)
      return host:wait_report(tablex.union({ operation = operation }, fields))
    end

    it("says committed once the broker has the offset", function()
      local offset = app:send({ { id = "plain" } })[1].offset
      local seen = notice("committed", { id = "plain" })
      assert.is_true(app:committed() > offset)
      assert.same(
        { app.topic, app.group, 0, offset },
        { seen.topic, seen.group, seen.partition, seen.offset }
      )
    end)

    it("says retried, retryExhausted and deadLettered", function()
      app:send { { id = "failing", type = "failing", key = "failing" } }
      local seen = notice("deadLettered", { id = "failing" })
      assert.equal(1, #list.where(kafka.read(app.dead_letter_topic), "key", "failing"))
      assert.same({ "failing", app.group, 2 }, { seen.type, seen.group, seen.attempt })
      assert.matches("no luck", seen.error)
      assert.equal(2, notice("retryExhausted", { id = "failing" }).attempt)
      assert.equal(1, #host:reports({ operation = "retried", id = "failing" }))
    end)

    it("says parseFailed for a record that is no event", function()
      local offset = kafka.produce(app.topic, { { key = "poison", value = "no event" } })[1].offset
      local seen = notice("parseFailed", { offset = offset })
      assert.equal(app.topic, seen.topic)
      assert.is_string(seen.id)
      assert.matches("CloudEvent", seen.error)
    end)

    it("says scheduled, delivered and tombstoned", function()
      app:send { { id = "cause", type = "delaying", subject = app.out, data = "reminder" } }
      for _, operation in ipairs({ "scheduled", "delivered", "tombstoned" }) do
        assert.equal(app.out, notice(operation, { id = "reminder" }).topic, operation)
      end
      assert.same({ "reminder" }, events.ids(kafka.read(app.out)))
    end)

    it("says deliveryFailed while a target is missing", function()
      app.missing = scratch.name("missing")
      app:send { { id = "cause", type = "delaying", subject = app.missing, data = "homeless" } }
      local seen = notice("deliveryFailed", { id = "homeless" })
      assert.equal(app.missing, seen.topic)
      assert.is_string(seen.error)
      app:add_topic("missing")
      notice("delivered", { id = "homeless" })
    end)

    it("that raises is only logged", function()
      app:send { { id = "touchy" } }
      host:wait_for("the error is logged", function()
        return table.concat(host.stderr):find("notice fault")
      end)
      app:send { { id = "after" } }
      notice("committed", { id = "after" })
      assert.equal(1, #host:reports({ id = "touchy" }))
    end)
  end)

  it("says recovered for a schedule found at the start, under --role scheduler too", function()
    local app = App.new()
    app:add_topic("schedules", 1, { ["cleanup.policy"] = "compact" })
    kafka.produce(app.schedules, { events.schedule("waiting", app.topic, wait.now() + 3600) })
    local host = app:start(SCRIPT, { flags = { role = "scheduler" } })
    local seen = host:wait_report({ operation = "recovered" })
    assert.same({ "waiting", app.topic }, { seen.id, seen.topic })
  end)
end)

describe("intercepting only publishes", function()
  it("gives each attempt its own ctx.values, though its handler takes no ctx", function()
    local app = App.new()
    app:add_topic("out")
    local host = app:run [[
      neap.intercept({ "publish" }, function(next)
        return function(ctx)
          ctx.values.count = (ctx.values.count or 0) + 1
          report { published = ctx.request.id, count = ctx.values.count }
          return next(ctx)
        end
      end)
      neap.subscribe { group = $group, topics = { $topic } }:on("test", function(event)
        neap.publish($out, { type = "copy", id = event.id .. "1" })
        neap.publish($out, { type = "copy", id = event.id .. "2" })
      end)
    ]]
    app:send { { id = "a", key = "k", type = "test" }, { id = "b", key = "k", type = "test" } }
    for _, id in ipairs { "a", "b" } do
      assert.equal(2, host:wait_report({ published = id .. "2" }).count)
    end
  end)
end)
