-- `neap health`: its exit status is the health of the host that it asks.

local cleanup = require("support.cleanup")
local neap = require("support.neap")
local scratch = require("support.scratch")
local uv = require("luv")

-- A server that answers any request with `reply`, or with nothing. Returns its address.
local function serve(reply)
  local server = uv.new_tcp()
  assert(server:bind("127.0.0.1", 0))
  server:listen(1, function()
    local client = uv.new_tcp()
    server:accept(client)
    client:read_start(function(_, request)
      if request and reply then
        client:write(reply)
        client:shutdown()
      elseif not request then
        client:close()
      end
    end)
  end)
  cleanup.defer(function()
    server:close()
    uv.run("nowait")
  end)
  return "127.0.0.1:" .. server:getsockname().port
end

local function assert_fails(code, message, args)
  local result = neap.command({ "health", unpack(args) })
  assert.equal(code, result.code, result.errors)
  assert.matches(message, result.errors, 1, true)
end

describe("neap health", function()
  it("passes for a running host, found by the variable that the host reads", function()
    local env = { NEAP_ADMIN = ":" .. scratch.port() }
    neap.dev("scripts/starter", { env = env, flags = { admin = false } }):wait_log("scripts loaded")
    local result = neap.command({ "health" }, { env = env })
    assert.same({ 0, "healthy" }, { result.code, result.output })
  end)

  it("fails with the reason that an unhealthy host gives", function()
    local address = serve("HTTP/1.1 503 Service Unavailable\r\n\r\nworker 0 is stuck\n")
    assert_fails(1, "status 503: worker 0 is stuck", { "--admin", address })
  end)

  it("fails when nothing listens, or something else does", function()
    assert_fails(1, "Connection refused", { "--admin", "127.0.0.1:" .. scratch.port() })
    assert_fails(1, "not HTTP", { "--admin", serve("-ERR unknown command\r\n") })
  end)

  it("gives up on a host that never answers", function()
    assert_fails(1, "no answer in 5 s", { "--admin", serve(nil) })
  end)

  it("says how to name the host", function()
    assert_fails(2, "health needs --admin HOST:PORT", {})
    assert_fails(2, "is not an address", { "--admin", "9464" })
    assert_fails(2, "takes only options", { "--admin", serve(nil), "extra" })
  end)
end)
