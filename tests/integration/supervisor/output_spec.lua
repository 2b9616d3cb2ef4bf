-- A host whose standard output or standard error is not being read.

local App = require("support.app")
local cleanup = require("support.cleanup")
local events = require("support.events")
local kafka = require("support.kafka")
local metrics = require("support.metrics")
local neap = require("support.neap")
local process = require("support.process")
local scratch = require("support.scratch")
local uv = require("luv")
local wait = require("support.wait")

local function dropped(stream)
  return ('neap_dropped_lines_total{stream="%s"}'):format(stream)
end

-- Options for a host whose streams go where `redirection` says. The shell's $PIPE is a pipe that
-- nobody reads until `resume()`, which returns the list that then fills with its lines.
local function with_stopped_reader(redirection, flags)
  local pipe = uv.pipe()
  local folder = scratch.folder {
    neap = ('#!/bin/sh\nPIPE=/proc/%d/fd/%d\nexec %s "$@" %s\n'):format(
      uv.os_getpid(),
      pipe.write,
      neap.BINARY,
      redirection
    ),
  }
  uv.fs_chmod(folder .. "/neap", tonumber("755", 8))
  cleanup.defer(function()
    uv.fs_close(pipe.read)
    uv.fs_close(pipe.write)
  end)
  local function resume()
    return process.spawn({ "cat", ("/proc/%d/fd/%d"):format(uv.os_getpid(), pipe.read) }).stdout
  end
  flags.admin, flags.role = "127.0.0.1:" .. scratch.port(), "handlers"
  return { program = folder .. "/neap", flags = flags }, resume
end

local function run(app, script, options)
  local host = app:start(script, options)
  host.admin = options.flags.admin
  return host:ready()
end

local function count(lines, pattern)
  local found = 0
  for _, line in ipairs(lines) do
    found = found + (line:find(pattern) and 1 or 0)
  end
  return found
end

describe("a host whose output nobody reads", function()
  for _, case in ipairs {
    { stream = "stderr", redirection = "2>$PIPE" },
    { stream = "stdout", redirection = ">$PIPE" },
  } do
    it("handles its events, and stops on SIGTERM, with " .. case.stream .. " full", function()
      local app = App.new()
      local options = with_stopped_reader(case.redirection, { ["script-stall"] = "1s" })
      local host = run(
        app,
        [[
          local text = ("x"):rep(4000)
          neap.subscribe { group = $group, topics = { $topic } }:on("*", function()
            neap.log.info(text)
            print(text)
            io.write(text, "\n")
            io.stdout:write(text, "\n")
            io.stdout:flush()
            io.stderr:write(text, "\n")
          end)
        ]],
        options
      )
      app:send(events.numbered(50))
      app:wait_caught_up()
      local worker = host:status().workers[1]
      assert.equal(0, worker.restarts)
      assert.same(
        { ack = 50, retry = 0, reject = 0, dead_letter = 0 },
        worker.subscriptions[1].handled
      )
      host:stop()
      if case.stream == "stdout" then
        assert.is_true(host:wait_log("dropped lines").lines > 100)
      end
    end)
  end

  it("keeps 16 MiB of lines for the reader, and counts and reports the rest", function()
    local app = App.new()
    local options, resume = with_stopped_reader(">$PIPE 2>&1", {})
    local host = run(
      app,
      [[
        neap.subscribe { group = $group, topics = { $topic } }:on("*", function()
          for _ = 1, 200 do print(("x"):rep(99999)) end
        end)
      ]],
      options
    )
    app:send { { id = "a" } }
    app:wait_caught_up()
    local lost = metrics.read(host).values[dropped("stderr")]
    assert.is_true(lost >= 30 and lost <= 33, tostring(lost))
    local lines = resume()
    wait.till("the loss is logged", function()
      return count(lines, '^{.*"dropped lines.*"stream":"stderr","lines":' .. lost) == 1
    end)
    assert.equal(200 - lost, count(lines, "^x+$"))
  end)

  it("keeps the lines of a worker that crashes, and never mixes those of two", function()
    local app = App.new()
    local options, resume = with_stopped_reader(">$PIPE 2>&1", { workers = 3 })
    app.once = app.gates .. "once"
    local host = run(
      app,
      [[
        local ffi = require "ffi"
        ffi.cdef "int raise(int);"
        neap.on_start(function()
          await("go")
          local letter = neap.uuid():sub(1, 1)
          for i = 1, 40 do
            local stream = i % 2 == 0 and io.stdout or io.stderr
            stream:write("<", letter:rep(i * 500))
            neap.sleep(0)
            stream:write(letter:rep(i * 500), ">\n")
          end
          await("crash")
          if os.remove($once) then
            neap.log.info("last words")
            ffi.C.raise(9)
          end
        end)
      ]],
      options
    )
    app:open("once")
    app:open("crash")
    app:open("go")
    host:wait_status("a worker has crashed", function(status)
      return status.workers[1].restarts + status.workers[2].restarts + status.workers[3].restarts
        == 1
    end)
    local lines = resume()
    wait.till("all the lines arrive", function()
      return count(lines, "last words") == 1 and count(lines, ">$") == 4 * 40
    end)
    for _, line in ipairs(lines) do
      local letter = line:match("^<(%w)")
      assert.truthy(line:find(letter and ("^<%s+>$"):format(letter) or "^{[^<>]*}$"))
    end
  end)

  it("blames no event for a program of its script that waits for the reader", function()
    local app = App.new()
    local options, resume = with_stopped_reader(">$PIPE", { ["script-stall"] = "500ms" })
    local host = run(
      app,
      [[
        neap.subscribe { group = $group, topics = { $topic } }:on("*", function()
          neap.log.info("began")
          os.execute("exec head -c 200000 /dev/zero")
        end)
      ]],
      options
    )
    app:send { { id = "a" } }
    host:wait_log("began")
    wait.throughout(2, "nothing is blamed", function()
      return #host:logs("", "error") == 0
    end)
    resume()
    app:wait_caught_up()
    assert.equal(1, #host:logs("began"))
  end)
end)

describe("a host whose output is read", function()
  it("writes the last line of a script, even if it is unfinished", function()
    local host = App.new():start(
      [[
      neap.on_start(function()
        io.write("the ", "end")
        neap.stop(0)
      end)
    ]],
      { flags = { role = "handlers" } }
    )
    host:wait_exit(0)
    assert.same({ "the end" }, host.stdout)
    assert.equal(1, #host:logs("stopped"))
  end)
end)

describe("a command that prints results", function()
  it("waits for its reader, and drops nothing", function()
    local app = App.new()
    app:send(events.numbered(2000))
    local options, resume = with_stopped_reader(">$PIPE", {})
    local tail = neap.spawn({ "tail", app.topic, "--exit", "-b", kafka.BROKERS }, options)
    wait.throughout(1, "it waits", function()
      return tail:running()
    end)
    local lines = resume()
    tail:wait_exit(0)
    wait.till("every record is printed", function()
      return #lines == 2000
    end)
  end)
end)
