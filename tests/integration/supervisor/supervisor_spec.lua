-- The process tree: trials, snapshots, replacing workers, signals, and the admin server.

local App = require("support.app")
local dir = require("pl.dir")
local list = require("support.list")
local neap = require("support.neap")
local process = require("support.process")
local scratch = require("support.scratch")
local utils = require("pl.utils")
local uv = require("luv")
local wait = require("support.wait")

local IDLE = [[neap.subscribe { group = $group, topics = { $topic } }:on("*", function() end)]]

-- A worker that is stuck in Lua as soon as the gate "stick" opens.
local STICKS = [[
  neap.every("10ms", function()
    await("stick")
    report { stuck = true }
    while true do end
  end)
]]

local function start(script, options)
  local app = App.new { partitions = false }
  return neap.dev(app:folder(script), options), app
end

local function start_stuck(drain_timeout)
  local flags = { ["script-stall"] = "1h", ["drain-timeout"] = drain_timeout }
  local host, app = start(STICKS, { flags = flags })
  local pid = host:ready():status().workers[1].pid
  app:open("stick")
  host:wait_report { stuck = true }
  return host, pid
end

local function is_alive(pid)
  local stat = utils.readfile("/proc/" .. pid .. "/stat")
  return stat ~= nil and not stat:find("^.*%) Z")
end

local function errors(host)
  return table.concat(host.stderr, "\n")
end

describe("the trial of the scripts", function()
  for _, case in ipairs({
    { "never finish loading", "while true do end", "did not finish loading in 10 s" },
    { "exit", 'require("ffi").cdef "void _exit(int);" require("ffi").C._exit(0)', "status 0" },
    { "crash", 'require("ffi").cdef "void abort(void);" require("ffi").C.abort()', "signal 6" },
  }) do
    it("refuses scripts that " .. case[1], function()
      local host = start(case[2])
      host:wait_exit(2)
      assert.matches(case[3], errors(host), 1, true)
    end)
  end

  it("can be interrupted, and the host is not ready meanwhile", function()
    local host = start("while true do end")
    assert.equal(503, host:get("/readyz"))
    assert.same({}, host:status().workers)
    host:stop()
  end)

  it("prints nothing of its own", function()
    local host = start('report { loaded = true } neap.log.warn("loading")' .. IDLE):ready()
    host:stop()
    assert.equal(1, #host:reports())
    assert.same({ 0 }, list.pluck(host:logs("loading", "warn"), "worker"))
  end)
end)

describe("a worker", function()
  it("is replaced from the snapshot, whatever has become of the folder", function()
    local folder = App.new({ partitions = false }):folder("report { loaded = true }")
    local host = neap.dev(folder):ready()
    local before = host:status()
    scratch.write(folder .. "/main.lua", "half saved (")
    assert(uv.kill(before.workers[1].pid, "sigkill"))

    host:wait_reports(2, { loaded = true })
    local after = host:ready():status()
    assert.equal(before.scripts.version, after.scripts.version)
    assert.equal(1, after.workers[1].restarts)
    assert.matches("signal 9", host:wait_log("worker ended", "error").cause)
  end)

  it("that keeps dying is replaced more and more slowly", function()
    local host = start [[
      local ffi = require "ffi"
      ffi.cdef "void _exit(int);"
      neap.on_start(function() ffi.C._exit(7) end)
    ]]
    local endings = host:wait_for("three endings", function()
      local logs = host:logs("worker ended")
      return #logs >= 3 and { unpack(logs, 1, 3) }
    end)
    assert.same({ 100, 200, 400 }, list.pluck(endings, "delay_ms"))
    assert.equal("exited with status 7", endings[1].cause)
    host:kill()
  end)

  it("that cannot use its settings stops the host with status 2", function()
    local host = neap.run(App.new({ partitions = false }):folder(IDLE), {
      flags = { workers = 2 },
      properties = { ["security.protocol"] = "ssl", ["ssl.ca.location"] = "/no/such/ca.pem" },
    })
    host:wait_exit(2)
    assert.same({}, host:logs("did not stop cleanly"))
    assert.matches("neap: [^\n]*ssl.ca.location", errors(host))
  end)

  it("does not outlive its supervisor, even when stuck in Lua", function()
    local host, pid = start_stuck()
    host.killed = true
    host:send("sigkill")
    wait.till("the worker has gone", function()
      return not is_alive(pid)
    end)
  end)

  it("has no secret on its command line, and none shows in logs or status", function()
    local host = start(IDLE, {
      flags = { ["log-level"] = "debug" },
      properties = { ["sasl.username"] = "ann", ["sasl.password"] = "hunter2" },
    }):ready()
    local pid = host:status().workers[1].pid
    assert.equal("neap\0__worker\0", utils.readfile("/proc/" .. pid .. "/cmdline"))
    assert.not_matches("hunter2", select(2, host:get("/status")))
    host:stop()
    assert.not_matches("hunter2", errors(host))
  end)

  it("is started for each processor that the host may use, with --workers auto", function()
    local cpu = utils.readfile("/proc/self/status"):match("Cpus_allowed_list:%s*(%d+)")
    local folder = App.new({ partitions = false }):folder("neap.on_start(function() end)")
    local host = process.spawn({ "taskset", "-c", cpu, neap.BINARY, "dev", folder }, {
      env = { NEAP_WORKERS = "auto", NEAP_PORT = "0", NEAP_ADMIN = "127.0.0.1:0" },
    })
    local count = wait.till("the host is ready", function()
      return errors(host):match('"message":"ready","workers":(%d+)')
    end)
    assert.equal("1", count)
    host:send("sigterm")
    assert.equal(0, host:wait())
  end)
end)

describe("signals", function()
  it("from a terminal reach every process, and only the supervisor acts on them", function()
    local host = start("neap.on_stop(function() report { drained = true } end)" .. IDLE):ready()
    local pid = host:status().workers[1].pid
    assert(uv.kill(pid, "sighup"))
    assert(uv.kill(pid, "sigint"))
    host:send("sighup")
    host:wait_report { drained = true } -- By the scripts that the reload replaced.
    assert.equal(pid, host:ready():status().workers[1].pid)

    host:send("sigint")
    host:wait_exit(0)
    assert.equal(2, #host:reports { drained = true })
  end)

  it("kill at once when repeated", function()
    local host, pid = start_stuck("1h")
    host:send("sigterm")
    host:wait_log("draining")
    assert.equal(503, host:get("/readyz"))
    wait.till("a repeat counts", function()
      return not host:running() or host:send("sigterm")
    end)
    host:wait_exit(1)
    assert.is_false(is_alive(pid))
  end)

  it("kill a worker that overruns the drain timeout", function()
    local host = start_stuck("0")
    host:send("sigterm")
    host:wait_exit(1)
    assert.equal(1, #host:logs("overran the drain timeout", "error"))
  end)

  it("end in status 1 when a worker fails as it stops", function()
    local host = start([[
      local ffi = require "ffi"
      ffi.cdef "void _exit(int);"
      neap.on_stop(function() ffi.C._exit(23) end)
    ]]):ready()
    host:send("sigterm")
    host:wait_exit(1)
    assert.equal("exited with status 23", host:wait_log("did not stop cleanly").cause)
  end)
end)

describe("the state folder", function()
  it("is removed on exit when it is temporary", function()
    local temporary = scratch.folder()
    local host = start(IDLE, { env = { TMPDIR = temporary } }):ready()
    assert.equal(1, #dir.getdirectories(temporary))
    host:stop()
    assert.same({}, dir.getdirectories(temporary))
  end)

  it("is kept when it was named, and serves one host at a time", function()
    local flags = { ["state-dir"] = scratch.folder() .. "/made/on/demand" }
    local first = start(IDLE, { flags = flags }):ready()
    local second = start(IDLE, { flags = flags })
    second:wait_exit(1)
    assert.matches("another neap is using", errors(second))
    first:stop()
    assert.same({ flags["state-dir"] .. "/worker-0" }, dir.getdirectories(flags["state-dir"]))
  end)
end)

describe("the admin server", function()
  it("describes the host and each worker, and has no other pages", function()
    local host, app = start(IDLE, { flags = { workers = 2 } })
    -- The first worker is unready again for a moment when the second joins its groups.
    local status = host:wait_status("the host is ready", function(status)
      return status.ready and status
    end)
    assert.equal(neap.command({ "--version" }).stdout[1], "neap " .. status.version)
    assert.matches("^%x+$", status.scripts.version)
    assert.same({ 0, 1 }, list.pluck(status.workers, "index"))
    assert.same(list.sorted(host:children()), list.sorted(list.pluck(status.workers, "pid")))
    assert.equal(app.group, status.workers[2].subscriptions[1].group)
    assert.equal(404, host:get("/status/more"))
  end)

  it("still answers when a worker does not", function()
    local host, pid = start_stuck()
    assert.equal(pid, host:status().workers[1].pid)
    host:kill()
  end)
end)
