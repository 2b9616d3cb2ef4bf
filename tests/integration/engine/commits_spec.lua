-- An offset is committed once its record is settled, never sooner, whatever the log looks like.

local App = require("support.app")
local events = require("support.events")
local kafka = require("support.kafka")
local list = require("support.list")
local scratch = require("support.scratch")
local tablex = require("pl.tablex")
local wait = require("support.wait")

local REPORT_IDS = [[
  neap.subscribe { group = $group, topics = { $topic }, start = $start_at }:on("*", function(event)
    report { id = event.id }
  end)
]]

local function new_app(start_at, options)
  local app = App.new(options)
  app.start_at = start_at
  return app
end

describe("after a kill", function()
  for start_at, expected in pairs({
    earliest = { "old", "stuck", "later" },
    latest = { "stuck", "later" },
  }) do
    it("a new group that had finished nothing loses nothing, from " .. start_at, function()
      local app = new_app(start_at)
      app:send { { id = "old" } }
      local stuck = app:run(
        [[
          local sub = neap.subscribe { group = $group, topics = { $topic }, start = $start_at }
          sub:on("*", function()
            report { stuck = true }
            await("never")
          end)
        ]],
        App.MORTAL
      )
      app:send { { id = "stuck" } }
      stuck:wait_report()
      stuck:kill()

      app:send { { id = "later" } }
      local fixed = app:start(REPORT_IDS)
      fixed:wait_report { id = "later" }
      assert.same(expected, list.pluck(fixed:reports(), "id"))
    end)
  end
end)

describe("an emit", function()
  it("to a missing topic holds the commit, visibly, until the topic exists", function()
    local app = App.new()
    app.missing = scratch.name("missing")
    local script = [[
      neap.subscribe { group = $group, topics = { $topic } }:on("*", function(event, ctx)
        if event.id == "2" then
          ctx:emit($missing, { type = "caused", id = "caused" })
        end
      end)
    ]]
    local function assert_held(host)
      host:wait_partition(app.topic, 0, "is held at the second record", function(entry)
        return entry.held_by and app:committed() == 1
      end)
      host:wait_status("the topic is listed as blocked", function(status)
        return list.where(status.workers[1].blocked_topics, "topic", app.missing)[1]
      end)
      assert.equal(1, app:committed())
      assert.is_false(kafka.exists(app.missing))
    end

    app:send(events.numbered(3))
    local first = app:run(script, App.MORTAL)
    assert_held(first)
    first:kill()
    local second = app:start(script)
    assert_held(second)

    app:add_topic("missing")
    app:wait_caught_up()
    assert.same({ "caused" }, events.ids(kafka.read(app.missing)))
    second:wait_status("nothing is blocked", function(status)
      return #status.workers[1].blocked_topics == 0
    end)
  end)

  it("that is too large for its topic dead-letters its source, and no other", function()
    local app = App.new()
    app:add_topic("narrow", 1, { ["max.message.bytes"] = 2000 })
    app:send(events.numbered(3))
    app:run [[
      neap.subscribe { group = $group, topics = { $topic } }:on("*", function(event, ctx)
        local noise = {} -- Random, so that compression cannot make it fit.
        for i = 1, event.id == "2" and 500 or 1 do noise[i] = neap.uuid() end
        ctx:emit($narrow, { type = "caused", id = event.id, data = noise })
      end)
    ]]
    app:wait_caught_up()
    local dead = kafka.read(app.dead_letter_topic)
    assert.same({ "2" }, events.ids(dead))
    assert.matches("large", kafka.header(dead[1], "neap-error"))
    assert.same({ "1", "3" }, events.ids(kafka.read(app.narrow)))
  end)
end)

describe("a log with holes", function()
  it("from transactions yields only committed records, and the lag reaches zero", function()
    local app = new_app("earliest")
    local function transact(outcome, ...)
      local records = tablex.imap(function(id)
        return events.record({ id = id })
      end, { ... })
      kafka.produce(app.topic, records, outcome)
    end
    transact("commit", "a", "b")
    transact("abort", "aborted")
    transact("commit", "c")
    local host = app:run(REPORT_IDS)
    wait.till("the commit passes the last marker", function()
      return app:committed() == 7, tostring(app:committed())
    end)

    transact("abort", "aborted last")
    wait.till("the commit passes an aborted tail", function()
      return app:committed() == 9, tostring(app:committed())
    end)
    assert.same({ "a", "b", "c" }, list.pluck(host:reports(), "id"))
  end)

  it("from compaction is read on from the commit", function()
    local app = new_app("earliest", { config = { ["cleanup.policy"] = "compact" } })
    app:send { { id = "first", key = "k" } }
    local first = app:run(REPORT_IDS)
    app:wait_caught_up()
    first:stop()

    app:send(events.numbered(20, function()
      return { key = "k" }
    end))
    kafka.compact(app.topic, "k", events.record({ id = "filler", key = "filler" }))
    local second = app:run(REPORT_IDS)
    app:wait_caught_up()
    assert.equal("20", second:wait_report().id)
  end)

  it("from deletion restarts at the earliest record left, and reports the reset", function()
    local app = new_app("latest")
    local first = app:run(REPORT_IDS)
    app:send { { id = "first" } }
    app:wait_caught_up()
    first:stop()
    assert.same({}, first:logs("reset", "error"))

    app:send(events.numbered(5))
    kafka.delete_records(app.topic, 0, 4)
    local second = app:run(REPORT_IDS)
    app:wait_caught_up()
    assert.same({ "4", "5" }, list.pluck(second:wait_reports(2), "id"))
    second:wait_log("reset", "error")
    second:wait_status("the reset is counted", function(status)
      return status.workers[1].subscriptions[1].resets == 1
    end)
  end)
end)
