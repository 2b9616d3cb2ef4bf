-- What may run at the same time, and what the commit waits for.

local App = require("support.app")
local events = require("support.events")
local kafka = require("support.kafka")
local list = require("support.list")
local tablex = require("pl.tablex")
local wait = require("support.wait")

-- Events of the type "held" stay in their handler until the gate "go" opens.
local SCRIPT = [[
  local sub = neap.subscribe {
    group = $group, topics = { $topic }, ordering = $ordering, concurrency = $concurrency,
  }
  sub:on("*", function(event, ctx)
    local lane = $ordering == "key" and ctx.key or ctx.partition
    report { step = "start", id = event.id, lane = lane }
    if event.type == "held" then
      await("go")
    elseif event.type == "uneven" then
      neap.sleep(math.random() / 200)
    end
    report { step = "end", id = event.id, lane = lane }
  end)
]]

local function run(ordering, partitions, concurrency)
  local app = App.new { partitions = partitions }
  app.ordering, app.concurrency = ordering, concurrency or 64
  return app, app:run(SCRIPT)
end

local function started(host)
  return list.sorted(list.pluck(host:reports({ step = "start" }), "id"))
end

-- Sends many events whose handlers take uneven times; each lane must run them singly and in order.
local function assert_lanes_keep_order(app, host, lane_of)
  local before, expected, seen = #host:reports(), {}, {}
  local sent = events.numbered(300, function(n)
    return { type = "uneven", key = "key-" .. n % 7 }
  end)
  for n, position in ipairs(app:send(sent)) do
    local lane = lane_of(sent[n], position)
    expected[lane] = list.join(expected[lane] or {}, { "start " .. n, "end " .. n })
  end
  for _, report in ipairs(tablex.sub(host:wait_reports(before + 600), before + 1)) do
    seen[report.lane] = list.join(seen[report.lane] or {}, { report.step .. " " .. report.id })
  end
  assert.same(expected, seen)
end

describe("ordering", function()
  it("by partition runs each partition in order, and partitions side by side", function()
    local app, host = run("partition", 2)
    app:send {
      { id = "a1", partition = 0, key = "x", type = "held" },
      { id = "a2", partition = 0, key = "y" },
    }
    host:wait_report { step = "start", id = "a1" }
    app:send { { id = "b1", partition = 1, key = "x" } }
    host:wait_report { step = "end", id = "b1" }
    assert.same({ "a1", "b1" }, started(host))

    app:open("go")
    host:wait_report { step = "end", id = "a2" }
    assert_lanes_keep_order(app, host, function(_, position)
      return position.partition
    end)
  end)

  it("by key runs each key in order, and keys side by side", function()
    local app, host = run("key", 1)
    app:send {
      { id = "x1", key = "x", type = "held" },
      { id = "x2", key = "x" },
      { id = "y1", key = "y" },
      { id = "y2", key = "y" },
    }
    host:wait_report { step = "end", id = "y2" }
    assert.same({ "x1", "y1", "y2" }, started(host))

    app:open("go")
    host:wait_report { step = "end", id = "x2" }
    assert_lanes_keep_order(app, host, function(event)
      return event.key
    end)
  end)

  it("of none lets events overtake, but never commits past an unfinished one", function()
    local app, host = run("none", 1)
    app:send {
      { id = "before", key = "x" },
      { id = "slow", key = "x", type = "held" },
      { id = "after", key = "x" },
    }
    host:wait_report { step = "end", id = "after" }
    wait.till("the first event is committed", function()
      return app:committed() > 0
    end)
    wait.throughout(1, "the commit stays at the unfinished event", function()
      return app:committed() == 1
    end)
    app:open("go")
    app:wait_caught_up()
  end)
end)

describe("concurrency", function()
  it("limits the handlers that run at once, across partitions", function()
    local app, host = run("none", 2, 3)
    app:send(events.numbered(20, function(n)
      return { type = "held", partition = n % 2 }
    end))
    host:wait_reports(3)
    wait.throughout(0.5, "three handlers run", function()
      return #host:reports() == 3
    end)
    app:open("go")
    local running = 0
    for _, report in ipairs(host:wait_reports(40)) do
      running = running + (report.step == "start" and 1 or -1)
      assert.is_true(running <= 3)
    end
  end)
end)

describe("a slow handler", function()
  it("costs no membership, even when it outlasts max.poll.interval.ms", function()
    local app = App.new()
    local host = app:run(
      [[
        neap.subscribe { group = $group, topics = { $topic } }:on("*", function(event, ctx)
          report { attempt = ctx.attempt }
          neap.sleep("15s")
        end)
      ]],
      {
        flags = { ["drain-timeout"] = "2s" },
        properties = { ["max.poll.interval.ms"] = 6000, ["session.timeout.ms"] = 6000 },
      }
    )
    local member = kafka.wait_members(app.group, 1)[1].id
    app:send { { id = "slow" } }
    app:wait_caught_up()
    assert.same({ { attempt = 1 } }, host:reports())
    assert.same({ member }, list.pluck(kafka.members(app.group), "id"))
  end)
end)
