-- A broker that is shutting down can answer a Metadata request with no brokers and no topics. The
-- moment is too short to meet at will, so a stand-in gives that answer to each question about one.

local cleanup = require("support.cleanup")
local neap = require("support.neap")
local uv = require("luv")

local API_METADATA, API_VERSIONS, API_INIT_PRODUCER_ID = 3, 18, 22

local function integer(bytes, value)
  return bytes == 0 and ""
    or integer(bytes - 1, math.floor(value / 256)) .. string.char(value % 256)
end

local function text(value)
  return integer(2, #value) .. value
end

local function offer(api, version)
  return integer(2, api) .. integer(2, version):rep(2) .. "\0"
end

local ANSWERS = {
  [API_VERSIONS] = "\0\0\3" .. offer(API_METADATA, 2) .. offer(API_INIT_PRODUCER_ID, 0) .. integer(
    5,
    0
  ),
  [API_INIT_PRODUCER_ID] = integer(16, 0),
}

local function metadata(port)
  local broker = port and integer(4, 1) .. text("127.0.0.1") .. integer(4, port) .. text("") or ""
  return integer(4, port and 1 or 0) .. broker .. text("cluster") .. integer(4, 1) .. integer(4, 0)
end

local function start_broker(topic)
  local listener, broker = uv.new_tcp(), { empty_answers = 0 }
  assert(listener:bind("127.0.0.1", 0))
  broker.port = listener:getsockname().port
  assert(listener:listen(16, function()
    local socket, unread = uv.new_tcp(), ""
    assert(listener:accept(socket))
    socket:read_start(function(_, chunk)
      if not chunk then
        return socket:close()
      end
      unread = unread .. chunk
      while #unread >= 4 and #unread >= 4 + unread:byte(4) do -- No request here has 256 bytes.
        local request = unread:sub(5, 4 + unread:byte(4))
        unread = unread:sub(5 + #request)
        local is_empty = request:find(topic, 1, true) ~= nil
        broker.empty_answers = broker.empty_answers + (is_empty and 1 or 0)
        local body = ANSWERS[request:byte(2)] or metadata(not is_empty and broker.port)
        socket:write(integer(4, 4 + #body) .. request:sub(5, 8) .. body)
      end
    end)
  end))
  cleanup.defer(function()
    listener:close()
    uv.run("nowait")
  end)
  return broker
end

describe("an empty answer about a topic", function()
  it("is a failure that is asked about again, and no crash", function()
    local broker = start_broker("orders")
    local result = neap.command { "dlq", "list", "orders", "--brokers=127.0.0.1:" .. broker.port }
    assert.equal(1, result.code, result.errors)
    assert.matches("cannot look at orders", result.errors)
    assert.is_true(broker.empty_answers > 1)
  end)
end)
