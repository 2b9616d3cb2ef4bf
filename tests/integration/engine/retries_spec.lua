-- Attempts, their spacing, and who gets to see them.

local App = require("support.app")
local events = require("support.events")
local kafka = require("support.kafka")
local list = require("support.list")
local scratch = require("support.scratch")
local wait = require("support.wait")

-- Each report has the time `at` which its attempt began, so a gap is never less than the wait.
local function assert_gaps(reports, least)
  for i, seconds in ipairs(least) do
    local gap = reports[i + 1].at - reports[i].at
    assert(
      gap >= seconds - 0.001,
      ("attempt %d came after %g s, not %g"):format(i + 1, gap, seconds)
    )
  end
end

describe("a durable retry", function()
  it("brings every one of 1,000 events to its third attempt, once", function()
    local app = App.new { partitions = 3 }
    local host = app:run [[
      neap.subscribe { group = $group, retry = "durable", topics = { $topic } }
        :on("*", function(event, ctx)
        report { id = event.id, attempt = ctx.attempt }
        if ctx.attempt < 3 then
          return neap.retry { delay = ctx.attempt == 1 and 0 or "500ms" }
        end
      end)
    ]]
    app:send(events.numbered(1000, function(n)
      return { key = "key-" .. n % 10 }
    end))
    host:wait_reports(1000, { attempt = 3 })
    host:stop()
    for attempt = 1, 3 do
      local ids = list.pluck(host:reports({ attempt = attempt }), "id")
      assert.same(list.tally(list.numbers(1000)), list.tally(ids))
    end
  end)

  it("is seen by no other group and no plain consumer", function()
    local app = App.new()
    local host = app:run [[
      local plans = { a = { attempts = 3, delay = 0.3 }, b = { attempts = 2, delay = 0.5 } }
      for name, plan in pairs(plans) do
        neap.subscribe { group = $group .. name, retry = "durable", topics = { $topic } }
          :on("*", function(_, ctx)
          report { group = name, attempt = ctx.attempt }
          if ctx.attempt < plan.attempts then return neap.retry { delay = plan.delay } end
        end)
      end
    ]]
    app:send { { id = "shared" } }
    host:wait_report { group = "a", attempt = 3 }
    host:wait_report { group = "b", attempt = 2 }
    host:stop()
    assert.same({ 1, 2, 3 }, list.pluck(host:reports({ group = "a" }), "attempt"))
    assert.same({ 1, 2 }, list.pluck(host:reports({ group = "b" }), "attempt"))
    assert.equal(1, #kafka.read(app.topic))
  end)

  it("keeps apart two records that have the same id", function()
    local app = App.new()
    local host = app:run [[
      neap.subscribe { group = $group, retry = "durable", topics = { $topic } }
        :on("*", function(_, ctx)
        if ctx.attempt == 1 then return neap.retry { delay = "300ms" } end
        report { offset = ctx.offset }
      end)
    ]]
    app:send { { id = "twin", key = "twin" }, { id = "twin", key = "twin" } }
    assert.same({ 0, 1 }, list.sorted(list.pluck(host:wait_reports(2), "offset")))
  end)

  it("frees the lane, waits out its delay, and keeps the record's origin", function()
    local app = App.new { partitions = 3 }
    app.retry_topic = scratch.name("again")
    local host = app:run [[
      local sub = neap.subscribe { group = $group, topics = { $topic }, retry_topic = $retry_topic }
      sub:on("*", function(event, ctx)
        report {
          id = event.id, at = neap.now(), attempt = ctx.attempt,
          origin = { ctx.topic, ctx.partition, ctx.offset, ctx.key },
        }
        if event.id == "2" and ctx.attempt < 3 then return neap.retry { delay = "600ms" } end
      end)
    ]]
    app:send(events.numbered(3, function()
      return { partition = 2, key = "k" }
    end))
    assert.same({ "1", "2", "3", "2", "2" }, list.pluck(host:wait_reports(5), "id"))
    local attempts = host:reports({ id = "2" })
    assert_gaps(attempts, { 0.6, 0.6 })
    assert.same({ app.topic, 2, 1, "k" }, attempts[3].origin)
    assert.equal(2, #kafka.read(app.retry_topic))
  end)

  it("of an event with no value comes back, even if it fell due with no handler running", function()
    local app = App.new()
    local script = [[
      local sub = neap.subscribe {
        group = $group, retry = "durable", topics = { $topic }, start = "latest",
      }
      sub:on("*", function(event, ctx)
        report { id = event.id, attempt = ctx.attempt, empty = event.raw == nil }
        if ctx.attempt == 1 then return neap.retry { delay = 0 } end
      end)
    ]]
    local handlers = app:run(script, { flags = { role = "handlers" } })
    local headers = {
      { "ce_specversion", "1.0" },
      { "ce_id", "bare" },
      { "ce_source", "spec" },
      { "ce_type", "ping" },
    }
    kafka.produce(app.topic, { { key = "k", headers = headers } })
    app:wait_caught_up()
    handlers:stop()

    app:start(script, { flags = { role = "scheduler" } })
    assert.is_nil(kafka.wait_records(app.retry_topic, 1)[1].value)
    handlers = app:start(script, { flags = { role = "handlers" } })
    assert.same({ id = "bare", attempt = 2, empty = true }, handlers:wait_report())
  end)
end)

for _, mode in ipairs({ "durable", "in_place" }) do
  describe("retrying " .. mode, function()
    local app, host

    lazy_setup(function()
      app = App.new()
      app.mode = mode
      host = app:run [[
        local sub = neap.subscribe {
          group = $group, topics = { $topic }, retry = $mode, max_attempts = 4,
          backoff = { min = "100ms", max = "1s", factor = 5, jitter = 0 },
        }
        sub:on("broken", function(event, ctx)
          report { id = event.id, attempt = ctx.attempt, at = neap.now() }
          error("still broken")
        end)
        local calls = 0
        sub:on("throttled", function(event, ctx)
          report { id = event.id, attempt = ctx.attempt }
          calls = calls + 1
          if calls <= 6 then return neap.retry { delay = "10ms", count = calls == 3 } end
        end)
      ]]
    end)

    it("backs off up to max_attempts, then leaves one dead letter", function()
      app:send { { id = "broken", type = "broken", key = "broken" } }
      local dead = app:wait_dead_letter("broken")
      assert.equal("dead_letter", kafka.header(dead, "pp-disposition"))
      assert.equal("4", kafka.header(dead, "pp-attempt"))
      assert.matches("still broken", kafka.header(dead, "neap-error"))
      wait.throughout(0.5, "there is one dead letter", function()
        return #kafka.read(app.dead_letter_topic) == 1
      end)
      local attempts = host:reports({ id = "broken" })
      assert.same({ 1, 2, 3, 4 }, list.pluck(attempts, "attempt"))
      assert_gaps(attempts, { 0.1, 0.5, 1 })
    end)

    it("spends no attempt when count is false", function()
      app:send { { id = "throttled", type = "throttled" } }
      local attempts = list.pluck(host:wait_reports(7, { id = "throttled" }), "attempt")
      assert.same({ 1, 1, 1, 2, 2, 2, 2 }, attempts)
    end)
  end)
end

describe("an in-place retry", function()
  it("holds its lane and its commit, has no limit if asked, and writes nothing", function()
    local app = App.new()
    local host = app:run [[
      local sub = neap.subscribe {
        group = $group, topics = { $topic }, ordering = "key",
        retry = "in_place", max_attempts = false,
      }
      sub:on("*", function(event, ctx)
        if event.id == "x1" and ctx.attempt < 15 then return neap.retry { delay = "10ms" } end
        report { id = event.id, attempt = ctx.attempt }
        if event.id == "x1" then await("go") end
      end)
    ]]
    app:send { { id = "x1", key = "x" }, { id = "x2", key = "x" }, { id = "y1", key = "y" } }
    host:wait_report { id = "x1", attempt = 15 }
    host:wait_report { id = "y1" }
    assert.equal(0, app:committed())
    assert.same({}, host:reports({ id = "x2" }))

    app:open("go")
    host:wait_report { id = "x2", attempt = 1 }
    app:wait_caught_up()
    assert.same({}, kafka.read(app.schedules))
  end)
end)
