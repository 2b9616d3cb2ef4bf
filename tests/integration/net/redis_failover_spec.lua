-- Two Redis servers behind one address, which leads to the second after a failover.

local App = require("support.app")
local cleanup = require("support.cleanup")
local redis = require("support.redis")
local scratch = require("support.scratch")
local uv = require("luv")

-- Like a virtual IP or a DNS name: a change of `port` affects only new connections.
local function start_address(port)
  local listener = uv.new_tcp()
  assert(listener:bind("127.0.0.1", 0))
  local address = { port = port, url = "redis://127.0.0.1:" .. listener:getsockname().port }
  local sockets = { listener }
  local function close(socket)
    return socket:is_closing() or socket:close()
  end
  local function relay(from, to)
    from:read_start(function(_, bytes)
      if bytes then
        to:write(bytes)
      else
        close(from)
        close(to)
      end
    end)
  end
  assert(listener:listen(16, function()
    local client, server = uv.new_tcp(), uv.new_tcp()
    assert(listener:accept(client))
    table.move({ client, server }, 1, 2, #sockets + 1, sockets)
    server:connect("127.0.0.1", address.port, function()
      relay(client, server)
      relay(server, client)
    end)
  end))
  cleanup.defer(function()
    for _, socket in ipairs(sockets) do
      close(socket)
    end
  end)
  return address
end

describe("after a Redis failover, the next call reaches the new primary", function()
  local app, host, old, new

  lazy_setup(function()
    old, new, app = redis.start(), redis.start(), App.new()
    host = app:run(
      [[
      neap.subscribe { group = $group, topics = { $topic } }:on("*", function(event)
        local db, calls = neap.redis.connect(event.data.url, { timeout = "1m" }), {}
        for i, words in ipairs(event.data.commands) do
          calls[i] = function() local reply, err = db:call(unpack(words)); return reply or err end
        end
        report { id = event.id, answers = { neap.all(unpack(calls)) } }
      end)
    ]],
      { flags = { role = "handlers" } }
    )
  end)

  -- Sends the commands side by side, and returns each one's reply or error.
  local function ask(address, ...)
    local id = scratch.name("ask")
    app:send { { id = id, data = { url = address.url, commands = { ... } } } }
    return host:wait_report({ id = id }).answers
  end

  local function demote()
    old:call("REPLICAOF", "127.0.0.1", tostring(scratch.port()))
  end

  local function fail_over(spoil)
    old:call("REPLICAOF", "NO", "ONE")
    old:call("CONFIG", "SET", "replica-serve-stale-data", "yes", "min-replicas-to-write", "0")
    new:call("FLUSHALL")
    local address = start_address(old.port)
    assert.same({ "OK" }, ask(address, { "SET", "k", "old" }))
    spoil()
    address.port = new.port
    return address
  end

  local function assert_recovers(address, command, code)
    assert.matches(code, ask(address, command)[1])
    assert.same({ 1 }, ask(address, { "INCR", "n" }))
    assert.equal("1", new:call("GET", "n"))
  end

  it("once a write is refused as READONLY, and calls already sent get their replies", function()
    local address = fail_over(demote)
    local answers = ask(address, { "INCR", "n" }, { "GET", "k" }, { "INCR", "n" })
    assert.same({ "READONLY", "old", "READONLY" }, {
      answers[1]:match("^%u+"),
      answers[2],
      answers[3]:match("^%u+"),
    })
    assert.same({ 1 }, ask(address, { "INCR", "n" }))
    assert.equal("READONLY", host:wait_log("failed over", "warn").reply)
  end)

  it("once a script's write is refused", function()
    assert_recovers(fail_over(demote), { "EVAL", "return redis.call('INCR', 'n')", 0 }, "READONLY")
  end)

  it("once a replica with no primary says MASTERDOWN", function()
    local address = fail_over(function()
      old:call("CONFIG", "SET", "replica-serve-stale-data", "no")
      demote()
    end)
    assert_recovers(address, { "GET", "k" }, "^MASTERDOWN")
  end)

  it("once a primary that is cut off says NOREPLICAS", function()
    local address = fail_over(function()
      old:call("CONFIG", "SET", "min-replicas-to-write", "1")
    end)
    assert_recovers(address, { "INCR", "n" }, "^NOREPLICAS")
  end)

  it("but any other error keeps the connection", function()
    local address = fail_over(function() end)
    assert.matches("not an integer", ask(address, { "INCR", "k" })[1])
    assert.same({ "old" }, ask(address, { "GET", "k" }))
  end)
end)
