-- Stopping a host while its handlers are busy.

local App = require("support.app")
local events = require("support.events")
local kafka = require("support.kafka")
local list = require("support.list")

describe("SIGTERM in the middle of a handler", function()
  for _, ordering in ipairs({ "partition", "key", "none" }) do
    it("hands over with no duplicates, when ordering is " .. ordering, function()
      local app = App.new { partitions = 2 }
      app.ordering = ordering
      local script = [[
        local sub = neap.subscribe { group = $group, topics = { $topic }, ordering = $ordering }
        sub:on("*", function(event)
          report { step = "start", id = event.id }
          if event.type == "slow" then
            await("signalled")
            neap.sleep("2s")
          end
          report { step = "end", id = event.id }
        end)
      ]]
      -- With this session, a host that left without saying so would outlast the test's patience.
      local options = { properties = { ["session.timeout.ms"] = 120000 } }
      local leaving, staying = app:start(script, options), app:start(script, options)
      kafka.wait_members(app.group, 2, app.topic)

      -- In each partition: a slow event, one with its key, and two with another.
      app:send(events.numbered(8, function(n)
        return {
          partition = n % 2,
          type = n <= 2 and "slow" or "quick",
          key = n <= 4 and "x" or "y",
        }
      end))
      local slow = leaving:wait_report({ step = "start" }).id
      if ordering ~= "partition" then
        leaving:wait_reports(2, { step = "end" })
      end
      leaving:send("sigterm")
      app:open("signalled")
      leaving:wait_exit(0)
      assert.equal(1, #leaving:reports({ step = "end", id = slow }))

      app:send { { id = "9", partition = 0 }, { id = "10", partition = 1 } }
      app:wait_caught_up()
      local starts =
        list.join(leaving:reports({ step = "start" }), staying:reports({ step = "start" }))
      assert.same(list.tally(list.numbers(10)), list.tally(list.pluck(starts, "id")))
    end)
  end

  it("gives up at the drain timeout, and leaves the event for the next host", function()
    local app = App.new()
    local script = [[
      neap.subscribe { group = $group, topics = { $topic } }:on("*", function(event, ctx)
        report { id = event.id, attempt = ctx.attempt }
        if event.id == "2" then await("go") end
      end)
    ]]
    local first = app:run(script, { flags = { ["drain-timeout"] = "300ms" } })
    app:send(events.numbered(3))
    first:wait_report { id = "2" }
    first:stop()
    assert.equal(1, app:committed())

    app:open("go")
    assert.same(
      { { id = "2", attempt = 1 }, { id = "3", attempt = 1 } },
      app:run(script):wait_reports(2)
    )
  end)

  it("stops being ready while it drains", function()
    local app = App.new()
    local host = app:run [[
      neap.subscribe { group = $group, topics = { $topic } }:on("*", function(event)
        report { id = event.id }
        await("go")
      end)
    ]]
    app:send { { id = "busy" } }
    host:wait_report()
    host:send("sigterm")
    host:wait_for("/readyz answers 503", function()
      return host:get("/readyz") == 503
    end)
    app:open("go")
    host:wait_exit(0)
    assert.equal(1, app:committed())
  end)
end)
