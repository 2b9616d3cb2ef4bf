---A Redis client whose calls suspend only their own handler. docs/redis.md is the manual.

local check = require "neap.check"
local command = require "neap.redis.command"
local errors = require "neap.errors"
local host = require "neap.host"
local native = require "neap.host.redis"
local results = require "neap.results"
local stub = require "neap.stub"
local task = require "neap.task"
local url = require "neap.redis.url"

---@class neap.redis
local M = {}

---@class neap.RedisClient
local Client = {}
Client.__index = Client

---Kept out of the clients, so that logging one cannot show its password.
---@type table<neap.RedisClient, neap.redis.Server>
local servers = setmetatable({}, { __mode = "k" })

---@param server neap.redis.Server
---@param words string[]
---@return any reply
---@return string? cause
local function ask_server(server, words)
  local is_waiting, cause = native.send(server, command.encode(words))
  if not is_waiting then
    return nil, cause
  end
  return task.wait()
end

---@param _ neap.redis.Server
---@param words string[]
---@return any reply
local function ask_stub(_, words)
  local reply = stub.ask("redis", words)
  host.sleep(0) -- Other handlers get their turn, as they would.
  task.wait()
  return reply
end

local ask = stub.is_on and ask_stub or ask_server

---Sends one command, at most once, and waits for its reply.
---@param name string Such as "GET".
---@param ... string|number|ffi.cdata*
---@return any reply A string, an integer, `neap.null` or a list of them. Nil on failure.
---@return string? err Redis's own error, or why there is no reply.
function Client:call(name, ...)
  local server = servers[self] or errors.raise("call it with a colon, as in redis:call(...)")
  task.check_can_wait("redis:call")
  local reply, cause = ask(server, command.words(name, ...))
  if cause then
    return nil, ("%s: %s"):format(server.label, cause)
  elseif type(reply) == "table" and reply.err then
    return nil, reply.err
  end
  return results.success(reply)
end

---Makes a client. It connects at its first call, so this may run while the script loads.
---@param address string As in "redis://user:password@host:6379/0".
---@param options? { timeout: neap.Duration? } For each call, connecting included; 5s by default.
---@return neap.RedisClient
function M.connect(address, options)
  local server = url.parse(address)
  options = options == nil and {} or options --[[@as table]]
  check.options("neap.redis.connect", options, { timeout = true })
  server.timeout_ms = check.positive_duration("timeout", options.timeout or 5)
  server.identity = ("%d %s"):format(server.timeout_ms, address)
  local client = setmetatable({}, Client)
  servers[client] = server
  return client
end

return M
