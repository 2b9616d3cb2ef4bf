-- A host under a limit on open files, and one whose admin server is crowded.

local App = require("support.app")
local cleanup = require("support.cleanup")
local neap = require("support.neap")
local scratch = require("support.scratch")
local uv = require("luv")
local wait = require("support.wait")

-- Options for a host that starts under `ulimit` with these arguments.
local function limited(arguments)
  local text = ('#!/bin/sh\nulimit %s\nexec %s "$@"\n'):format(arguments, neap.BINARY)
  local program = scratch.folder { neap = text } .. "/neap"
  uv.fs_chmod(program, tonumber("755", 8))
  return { program = program, flags = { role = "handlers" } }
end

local SUBSCRIPTIONS = [[
  for i = 1, 20 do
    neap.subscribe {
      group = $group .. i, topics = { $topic }, retry = "in_place", dead_letter_topic = false,
    }:on("*", function() report { group = i } end)
  end
]]

describe("a host with many subscriptions", function()
  it("raises a soft limit that is too low for them", function()
    local app = App.new()
    local host = app:run(SUBSCRIPTIONS, limited("-S -n 128"))
    app:send { { id = "a" } }
    host:wait_reports(20)
  end)

  -- The first runs out while it makes its clients, and the second as they connect.
  for _, limit in ipairs { 48, 128 } do
    it("names a hard limit of " .. limit, function()
      local host = App.new():start(SUBSCRIPTIONS, limited("-n " .. limit))
      local entry = host:wait_log("out of file descriptors", "error")
      assert.equal(limit, entry.limit)
      assert.matches("raise the hard limit", entry.message)
      host:kill()
    end)
  end
end)

describe("an admin server with 300 slow clients", function()
  local function crowd(host, request)
    local connected, sockets = 0, {}
    for i = 1, 300 do
      sockets[i] = uv.new_tcp()
      sockets[i]:connect("127.0.0.1", tonumber(host.admin:match("%d+$")), function(err)
        connected = connected + 1
        sockets[i]:write(assert(not err and request, err))
      end)
    end
    -- A byte a second keeps each from timing out.
    local drip = uv.new_timer()
    drip:start(1000, 1000, function()
      for _, socket in ipairs(sockets) do
        socket:write("x")
      end
    end)
    cleanup.defer(function()
      drip:close()
      for _, socket in ipairs(sockets) do
        socket:close()
      end
      uv.run("nowait")
    end)
    wait.till("all have connected", function()
      return connected == #sockets
    end)
  end

  for part, request in pairs {
    headers = "GET /status HTTP/1.1\r\nX-Slow: ",
    bodies = "GET /status HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9999\r\n\r\n",
  } do
    it("answers probes while they send their " .. part, function()
      local host = App.new():run("")
      crowd(host, request)
      assert.equal(200, (host:get("/readyz")))
      assert.equal(0, neap.command({ "health", "--admin", host.admin }).code)
    end)
  end

  it("leaves the supervisor the descriptors with which to replace a worker", function()
    local options = limited("-n 128")
    options.flags.role = nil
    local host = App.new():run("", options)
    local worker = host:status().workers[1].pid
    crowd(host, "GET /")
    uv.kill(worker, "sigkill")
    host:wait_status("the worker is replaced", function(status)
      return status.workers[1].restarts == 1 and status.workers[1].ready
    end)
  end)
end)
