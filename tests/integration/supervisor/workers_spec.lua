-- Several workers in one host, and hosts that play only one role.

local App = require("support.app")
local events = require("support.events")
local kafka = require("support.kafka")
local list = require("support.list")
local tablex = require("pl.tablex")
local uv = require("luv")

describe("--workers", function()
  it("shares a group's partitions among processes, and replaces one that is killed", function()
    local app = App.new { partitions = 4 }
    local host = app:run(
      [[
        local ffi = require "ffi"
        ffi.cdef "int getpid(void);"
        neap.on_start(function() report { step = "start", pid = ffi.C.getpid() } end)
        neap.subscribe { group = $group, topics = { $topic } }:on("*", function(event)
          report { step = event.type, id = event.id, pid = ffi.C.getpid() }
        end)
      ]],
      { flags = { workers = 2 }, properties = App.MORTAL.properties }
    )
    local function send_wave(name)
      app:send(events.numbered(40, function(n)
        return { type = name, partition = n % 4 }
      end))
      app:wait_caught_up()
      local reports = host:wait_reports(40, { step = name })
      assert.same(list.tally(list.numbers(40)), list.tally(list.pluck(reports, "id")))
      return list.sorted(tablex.keys(list.tally(list.pluck(reports, "pid"))))
    end

    kafka.wait_members(app.group, 2)
    local pids = list.sorted(list.pluck(host:status().workers, "pid"))
    assert.same(pids, send_wave("before"))
    assert.same(pids, list.sorted(list.pluck(host:wait_reports(2, { step = "start" }), "pid")))

    assert(uv.kill(pids[1], "sigkill"))
    assert.is_nil(tablex.find(send_wave("after"), pids[1]))
    host:wait_status("the replacement is ready", function(status)
      local restarts = list.sorted(list.pluck(status.workers, "restarts"))
      return status.ready and tablex.deepcompare({ 0, 1 }, restarts)
    end)
  end)

  it("gives each worker a static membership of its own", function()
    local app = App.new { partitions = 2 }
    local host = app:run(
      [[neap.subscribe { group = $group, topics = { $topic } }:on("*", function() end)]],
      { flags = { workers = 2 }, properties = { ["group.instance.id"] = "host-a" } }
    )
    kafka.wait_members(app.group, 2)
    assert.same({ 0, 0 }, list.pluck(host:status().workers, "restarts"))
  end)

  it("leaves none of its files open in a program that a script starts", function()
    local host = App.new():run [[
      neap.subscribe { group = $group, topics = { $topic } }:on("*", function() end)
      neap.every("100ms", function()
        report { files = io.popen("ls -l /proc/self/fd /proc/${PPID}/fd"):read("*a") }
      end)
    ]]
    local before = #host:reports()
    local files = host:wait_reports(before + 2)[before + 2].files
    local workers, programs = files:match("^(.-)/proc/self/fd:(.*)$")
    assert.matches("/store%-", workers)
    assert.not_matches("/store%-", programs)
  end)

  it("is ready even with more workers than partitions", function()
    local app = App.new()
    local host = app:run(
      [[neap.subscribe { group = $group, topics = { $topic } }:on("*", function() end)]],
      { flags = { workers = 3, partitions = 1 } }
    )
    assert.same({ true, true, true }, list.pluck(host:status().workers, "ready"))
  end)
end)

describe("--role", function()
  it("splits handling from scheduling", function()
    local app = App.new()
    app:add_topic("out")
    local script = [[
      neap.subscribe { group = $group, topics = { $topic } }:on("*", function(event, ctx)
        report { id = event.id }
        ctx:emit($out, { type = "due", id = event.id, delay = "1ms" })
      end)
    ]]
    local handlers = app:run(script, { flags = { role = "handlers" } })
    app:send { { id = "first" } }
    app:wait_caught_up()
    handlers:stop()
    assert.same({}, kafka.read(app.out))

    app:send { { id = "second" } }
    local scheduler = app:run(script, { flags = { role = "scheduler" } })
    assert.same({ "first" }, events.ids(kafka.wait_records(app.out, 1)))
    kafka.wait_members(app.scheduler_group, 1)
    assert.same({}, kafka.members(app.group))
    assert.same({}, scheduler:reports())
  end)
end)
