-- A broker that is not there.

local App = require("support.app")
local cleanup = require("support.cleanup")
local json = require("dkjson")
local kafka = require("support.kafka")
local neap = require("support.neap")
local scratch = require("support.scratch")
local tablex = require("pl.tablex")
local uv = require("luv")
local wait = require("support.wait")

-- Makes `port` lead to the test broker.
local function forward(port)
  local server = uv.new_tcp()
  local sockets = { server }
  local function pipe(from, to)
    from:read_start(function(_, chunk)
      return chunk and to:write(chunk) or to:shutdown()
    end)
  end
  assert(server:bind("127.0.0.1", port))
  assert(server:listen(16, function()
    local client, broker = uv.new_tcp(), uv.new_tcp()
    tablex.insertvalues(sockets, { client, broker })
    server:accept(client)
    broker:connect("127.0.0.1", tonumber(kafka.BROKERS:match("%d+$")), function()
      pipe(client, broker)
      pipe(broker, client)
    end)
  end))
  cleanup.defer(function()
    tablex.foreachi(sockets, function(socket)
      socket:close()
    end)
  end)
end

describe("an unreachable broker", function()
  local SCRIPT = [[
    neap.subscribe { group = $group, topics = { $topic } }:on("*", function(event)
      report { id = event.id }
    end)
  ]]

  it("is said once, in plain words, and retried until it answers", function()
    local app, port = App.new(), scratch.port()
    app:send { { id = "waiting" } }
    local host = app:start(SCRIPT, { flags = { brokers = "127.0.0.1:" .. port } })
    assert.matches("127.0.0.1:" .. port, json.encode(host:wait_log("cannot reach")), 1, true)
    wait.throughout(4, "that is the only complaint, and the host is not ready", function()
      return #host:logs(nil, "warn") + #host:logs(nil, "error") == 1 and host:get("/readyz") == 503
    end)

    forward(port)
    host:ready():wait_report { id = "waiting" }
    host:stop()
    assert.equal(1, #host:logs("cannot reach"))
  end)

  it("does not keep a host from stopping", function()
    local flags = { brokers = "127.0.0.1:" .. scratch.port(), ["drain-timeout"] = "2m" }
    local host = App.new({ partitions = false }):start(SCRIPT, { flags = flags })
    host:wait_log("cannot reach")
    host:stop()
  end)

  for name, args in pairs({
    publish = { "--type", "t", "--publish-timeout", "1s" },
    tail = { "--exit" },
  }) do
    it("makes neap " .. name .. " fail", function()
      local result =
        neap.command({ name, "orders", "--brokers", "127.0.0.1:" .. scratch.port(), unpack(args) })
      assert.equal(1, result.code)
      assert.matches("cannot reach", result.errors)
    end)
  end
end)
