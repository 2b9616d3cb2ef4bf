-- Partitions that change hands while their handlers are busy.

local App = require("support.app")
local events = require("support.events")
local kafka = require("support.kafka")
local list = require("support.list")
local wait = require("support.wait")

local SHORT_DRAIN = { flags = { ["drain-timeout"] = "500ms" } }

describe("a rebalance", function()
  it("gives a second host a share of the source topic, not only of the retries", function()
    local app = App.new { partitions = 2 }
    local script = [[
      for n = 1, 4 do -- Several groups, since an assignor may get one right by luck.
        neap.subscribe { group = $group .. n, topics = { $topic } }:on("*", function() end)
      end
    ]]
    app:run(script)
    app:run(script)
    for n = 1, 4 do
      kafka.wait_members(app.group .. n, 2, app.topic)
    end
  end)

  it("keeps a former owner's late result from moving the commit back", function()
    local app = App.new { partitions = 2 }
    local former = app:run(
      [[
        neap.subscribe { group = $group, topics = { $topic } }:on("*", function(_, ctx)
          if ctx.offset == 5 then
            report { stuck = ctx.partition }
            await("go")
          end
        end)
      ]],
      SHORT_DRAIN
    )
    app:send(events.numbered(200, function(n)
      return { partition = n % 2 }
    end))
    former:wait_reports(2)

    app:start [[neap.subscribe { group = $group, topics = { $topic } }:on("*", function() end)]]
    local moved = wait.till("the new owner commits all of one partition", function()
      return app:committed(0) == 100 and 0 or app:committed(1) == 100 and 1
    end)
    local function commit_holds()
      return app:committed(moved) == 100
    end

    app:open("go")
    wait.throughout(1, "the commit stays at 100", commit_holds)
    app:wait_caught_up()
    former:stop()
    assert.is_true(commit_holds())
  end)

  for _, assignor in ipairs({ "cooperative-sticky", "range" }) do
    it("repeats nothing when a member joins under load, with " .. assignor, function()
      local app = App.new { partitions = 4 }
      local script = [[
        local sub = neap.subscribe { group = $group, topics = { $topic }, ordering = "key" }
        sub:on("*", function(event)
          report { id = event.id }
          neap.sleep(math.random() / 10)
        end)
      ]]
      local options = { properties = { ["partition.assignment.strategy"] = assignor } }
      local first = app:run(script, options)
      local second, sent = app:start(script, options), 0
      second:wait_for("the second host takes a share", function()
        app:send(events.numbered(16, function(n)
          return { id = tostring(sent + n), key = "key-" .. n % 12 }
        end))
        sent = sent + 16
        return #second:reports() > 0
      end)
      app:wait_caught_up()
      local handled = list.pluck(list.join(first:reports(), second:reports()), "id")
      assert.same(list.tally(list.numbers(sent)), list.tally(handled))
    end)
  end

  it("resumes partitions that back-pressure had paused", function()
    local app = App.new { partitions = 2 }
    local script = [[
      local opened
      neap.subscribe { group = $group, topics = { $topic } }:on("*", function()
        opened = opened or await("go") or true
      end)
    ]]
    -- One partition fills its window by count, the other by size.
    app:send(events.numbered(12000, function()
      return { partition = 0 }
    end))
    app:send(events.numbered(24, function()
      return { partition = 1, data = ("x"):rep(900 * 1024) }
    end))
    local host = app:run(script, SHORT_DRAIN)
    for partition, backlog in pairs({ [0] = 12000, [1] = 24 }) do
      local paused = host:wait_partition(app.topic, partition, "is paused", function(entry)
        return entry.paused
      end)
      assert.is_true(paused.open < backlog)
    end

    local visitor = app:start(script, SHORT_DRAIN)
    kafka.wait_members(app.group, 2, app.topic)
    visitor:stop()
    kafka.wait_members(app.group, 1)
    app:open("go")
    app:wait_caught_up()
  end)
end)
