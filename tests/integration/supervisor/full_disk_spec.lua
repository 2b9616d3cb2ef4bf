-- When --state-dir is full, only what needs the disk waits, and that recovers with no restart.

local App = require("support.app")
local Disk = require("support.disk")
local Link = require("chaos.link")
local dir = require("pl.dir")
local events = require("support.events")
local kafka = require("support.kafka")
local list = require("support.list")
local scratch = require("support.scratch")
local utils = require("pl.utils")
local uv = require("luv")

local MIB = 1024 * 1024

local function assert_restarts(host, expected)
  assert.same(expected, list.pluck(host:status().workers, "restarts"))
end

local function edit(app, host, script)
  scratch.write(host.argv[3] .. "/main.lua", utils.readfile(app:folder(script) .. "/main.lua"))
end

local function wait_scheduler_held(host)
  local reason = host:wait_status("the scheduler is held", function(status)
    local scheduler = status.workers[1] and status.workers[1].scheduler
    return scheduler and scheduler.held_by
  end)
  assert.matches("make room there, or choose another --state-dir", reason, 1, true)
  assert.matches("make room", host:wait_log("the scheduler waits for its disk", "error").cause)
end

describe("the scheduler on a full disk", function()
  local SCRIPT = [[
    neap.subscribe { group = $group, topics = { $topic } }:on("*", function(event, ctx)
      if event.type == "cancel" then
        assert(neap.cancel(event.id))
      elseif event.type == "later" then
        local id, data = event.id, ("x"):rep(100000)
        ctx:emit($out, { type = "t", id = id, schedule_id = id, data = data, delay = "1h" })
      else
        ctx:emit($out, { type = "t", id = event.id, delay = "1ms" })
      end
    end)
  ]]

  local function later(count)
    return events.numbered(count, function()
      return { type = "later" }
    end)
  end

  it("waits from the start, while handlers commit", function()
    local app, disk = App.new(), Disk.new("8m")
    app:add_topic("out")
    disk:fill()
    local host = app:start(SCRIPT, disk:options())
    app:send { { id = "a" } }
    app:wait_caught_up()
    wait_scheduler_held(host)
    assert.equal(503, host:get("/readyz"))
    assert.same({}, kafka.read(app.out))

    disk:free()
    assert.same({ "a" }, events.ids(kafka.wait_records(app.out, 1)))
    assert.is_nil(host:ready():status().workers[1].scheduler.held_by)
    assert_restarts(host, { 0 })
    host:stop()
    assert.same({}, dir.getdirectories(disk.memory.outside))
  end)

  it(
    "waits when its store outgrows the disk, live and in a replay, and misses no cancel",
    function()
      local app, disk = App.new(), Disk.new("16m")
      app:add_topic("out")
      local host = app:run(SCRIPT, disk:options())
      disk:fill(MIB)
      app:send(later(40))
      app:wait_caught_up()
      wait_scheduler_held(host)
      app:send { { id = "1", type = "cancel" }, { id = "soon" } }
      app:wait_caught_up()
      host:stop()

      host = app:start(SCRIPT, disk:options())
      wait_scheduler_held(host)
      disk:free()
      host:wait_status("all that was not cancelled is pending", function(status)
        return status.ready and status.workers[1].scheduler.pending == 39
      end)
      assert.same({ "soon" }, events.ids(kafka.read(app.out)))
      assert_restarts(host, { 0 })
    end
  )

  it("leaves its partitions to a host that has room", function()
    local app, disk = App.new(), Disk.new("8m")
    app:add_topic("out")
    local full = app:run(SCRIPT, disk:options())
    local other = app:run(SCRIPT)
    kafka.wait_members(app.scheduler_group, 2)
    disk:fill()
    app:send(later(60))
    wait_scheduler_held(full)
    other:wait_status("it has every schedule", function(status)
      return status.workers[1].scheduler.pending == 60
    end)
    assert_restarts(full, { 0 })
  end)
end)

describe("scripts on a full disk", function()
  local SCRIPT = [[
    neap.subscribe { group = $group, topics = { $topic } }:on("*", function(event)
      report { id = event.id, version = $version }
    end)
  ]]

  local function assert_serving(app, host, id)
    host:wait_status("the reload has ended", function(status)
      local versions = status.workers[1].versions or {}
      return status.ready
        and status.scripts.reloads == app.version - 1
        and versions[1] == status.scripts.version
    end)
    app:send { { id = id } }
    assert.equal(app.version, host:wait_report({ id = id }).version)
    app:wait_caught_up()
  end

  it("are reloaded through memory, or when there is room, and outlast a worker", function()
    local app, disk = App.new(), Disk.new("8m")
    app.version = 1
    local host = app:run(SCRIPT, disk:options { role = "handlers" })
    disk:fill()
    disk.memory:fill()
    app.version = 2
    edit(app, host, SCRIPT)
    assert.matches("make room in --state-dir", host:wait_log("reload refused").error, 1, true)
    assert.matches("No space left", host:status().scripts.error)

    disk.memory:free()
    assert_serving(app, host, "a")
    host:wait_log("snapshot of the scripts in memory", "warn")
    assert(uv.kill(host:status().workers[1].pid, "sigkill"))
    host:wait_log("worker ended")
    assert_serving(app, host, "b")
    assert_restarts(host, { 1 })
  end)

  it("wait for the lock file of listed partitions, while other subscriptions run", function()
    local app, disk = App.new(), Disk.new("8m")
    disk:fill()
    local host = app:start(
      [[
        neap.subscribe { group = $group, topics = { $topic } }:on("*", function() end)
        neap.subscribe { group = $group .. "-listed", topics = { $topic }, partitions = { 0 } }
          :on("*", function(event) report { id = event.id } end)
      ]],
      disk:options { role = "handlers", workers = 2 }
    )
    app:send { { id = "a" } }
    app:wait_caught_up()
    host:wait_log("waits for its lock file", "error")
    disk:free()
    host:wait_report { id = "a" }
    assert_restarts(host:ready(), { 0, 0 })
  end)
end)

describe("store-and-forward on a full disk", function()
  local SCRIPT = [[
    local out = neap.sink {
      name = "out", topic = $out, brokers = $far, store_and_forward = { retry_interval = "200ms" } }
    neap.subscribe { group = $group, topics = { $topic } }:on("*", function(event, ctx)
      ctx:emit(out, { type = "t", id = event.id, data = ("x"):rep(100000) })
    end)
  ]]

  -- Returns an app whose sink's cluster is away, and the function that brings it back.
  local function cut_off_app()
    local app, port = App.new { partitions = 2 }, scratch.port()
    app:add_topic("out")
    app.far = "127.0.0.1:" .. port
    return app, function()
      Link.new(port, tonumber(kafka.BROKERS:match("%d+$")))
    end
  end

  local function wait_queue_held(host)
    host:wait_status("the queue is held", function(status)
      for _, worker in ipairs(status.workers) do
        local queue = worker.sinks[1] and worker.sinks[1].queue
        if queue and queue.blocked and queue.held_by:find("disk is full") then
          return true
        end
      end
    end)
  end

  local function assert_forwarded(app, count)
    app:wait_caught_up()
    local ids = list.tally(events.ids(kafka.wait_records(app.out, count)))
    for n = 1, count do
      assert.is_truthy(ids[tostring(n)], n)
    end
  end

  it("gives the space back once the queue has drained, so that the scheduler resumes", function()
    local app, end_outage = cut_off_app()
    local disk = Disk.new("6m")
    local host = app:run(SCRIPT, disk:options { workers = 2, ["drain-timeout"] = "100ms" })
    kafka.wait_members(app.group, 2)
    app:send(events.numbered(80, function(n)
      return { partition = n % 2 }
    end))
    wait_queue_held(host)
    host:stop()
    disk:fill(0)

    kafka.produce(app.schedules, { events.schedule("s", app:add_topic("due"), os.time()) })
    host = app:start(SCRIPT, disk:options { workers = 2 })
    wait_scheduler_held(host)
    end_outage()
    assert_forwarded(app, 80)
    assert.same({ "s" }, events.ids(kafka.wait_records(app.due, 1)))
    host:wait_for("the space is back", function()
      return disk:free_bytes() > 2 * MIB
    end)
    assert_restarts(host:ready(), { 0, 0 })
  end)

  it("makes its queue when there is room", function()
    local app, end_outage = cut_off_app()
    local disk = Disk.new("6m")
    disk:fill()
    local host = app:run(SCRIPT, disk:options { role = "handlers" })
    host:wait_log("a sink has no queue", "error")
    app:send(events.numbered(3))
    assert.matches("No space left", host:wait_log("writes are held", "error").cause)
    assert.same({ 0, 0 }, { app:committed(0), app:committed(1) })

    disk:free()
    app:wait_caught_up()
    assert.equal(3, host:status().workers[1].sinks[1].queue.records)
    end_outage()
    assert_forwarded(app, 3)
    assert_restarts(host, { 0 })
  end)

  it("needs no queue while its cluster answers", function()
    local app, disk = App.new(), Disk.new("6m")
    app:add_topic("out")
    app.far = kafka.BROKERS
    disk:fill()
    app:run(SCRIPT, disk:options { role = "handlers" })
    app:send(events.numbered(3))
    assert_forwarded(app, 3)
  end)
end)
