-- Members that their group has moved on without.

local App = require("support.app")
local events = require("support.events")
local kafka = require("support.kafka")
local uv = require("luv")
local wait = require("support.wait")

local SCRIPT = [[
  neap.subscribe { group = $group, topics = { $topic } }:on("*", function(event)
    report { id = event.id }
    if os.getenv("SLOW") then await("go") end
  end)
]]

describe("a worker that is frozen past its session timeout", function()
  it("does not move its successor's commit back, and works again", function()
    local app = App.new()
    local frozen = app:run(SCRIPT, { properties = App.MORTAL.properties, env = { SLOW = "1" } })
    app:send(events.numbered(3))
    frozen:wait_reports(1)
    local worker = frozen:status().workers[1].pid
    assert(uv.kill(worker, "sigstop"))

    local successor = app:run(SCRIPT)
    app:send(events.numbered(7))
    app:wait_caught_up()
    successor:stop()

    app:open("go")
    assert(uv.kill(worker, "sigcont"))
    -- Either its heartbeat or its commit is refused first.
    frozen:wait_for("it learns of its eviction", function()
      return frozen:logs("partitions lost")[1] or frozen:logs("no longer knows this member")[1]
    end)
    wait.throughout(1, "the commit stays at 10", function()
      return app:committed() == 10
    end)
    kafka.wait_members(app.group, 1, app.topic)
    app:send { { id = "after" } }
    frozen:wait_report { id = "after" }
    app:wait_caught_up()
  end)

  it("is ready again, though it gets nothing back", function()
    local app = App.new()
    local options = { properties = App.MORTAL.properties, flags = { partitions = 1 } }
    local function wait_ready_with(host, count)
      host:wait_status("its scheduler is ready, with " .. count, function(status)
        local scheduler = status.workers[1].scheduler
        return scheduler.ready and #scheduler.partitions == count
      end)
    end
    local frozen = app:run(SCRIPT, options)
    wait_ready_with(frozen, 1)
    local worker = frozen:status().workers[1].pid
    assert(uv.kill(worker, "sigstop"))
    wait_ready_with(app:run(SCRIPT, options), 1)
    assert(uv.kill(worker, "sigcont"))
    wait_ready_with(frozen, 0)
    frozen:ready()
  end)
end)

describe("a worker that is fenced by another with its group.instance.id", function()
  it("is replaced, and loses nothing", function()
    local app = App.new()
    -- In the consumer protocol it is the newcomer that is refused.
    local options =
      { properties = { ["group.instance.id"] = "only", ["group.protocol"] = "classic" } }
    local fenced = app:run(SCRIPT, options)
    local usurper = app:start(SCRIPT, options)
    fenced:wait_log("fenced", "error")
    usurper:kill()
    app:send { { id = "after" } }
    fenced:wait_report { id = "after" }
    app:wait_caught_up()
  end)
end)
