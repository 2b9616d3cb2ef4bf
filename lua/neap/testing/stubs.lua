---Answers the calls that an app makes to outside services. The other end is neap/stub.lua.

local errors = require "neap.errors"
local plain = require "neap.plain"

local M = {}

---Turns a service's question into a call of the spec's function, and its results into plain data.
---@alias neap.testing.Adapter fun(stub: function, question: any): any

---@type table<string, string> The module with each service's adapter.
local ADAPTERS = {
  http = "neap.testing.http",
  redis = "neap.testing.redis",
  system = "neap.testing.system",
}

---@alias neap.testing.Stubs table<string, function> By service.

---@type neap.testing.Stubs Those of the app that is running.
local current = {}

---@type string? The first thing to go wrong since `M.enter`.
local fault

local is_answering = false

---Call it before an app runs.
---@param stubs neap.testing.Stubs
function M.enter(stubs)
  if is_answering then
    errors.raise("a stub cannot run an app, since one is waiting for it; do that after it returns")
  end
  current, fault = stubs, nil
end

---What went wrong while the app ran. The spec must hear of it, whatever the handler made of it.
---@return string?
function M.fault()
  return fault
end

---@param service string
---@param question any
---@param where string The script's file and line.
---@return string reply
local function consult(service, question, where)
  if not current[service] then
    local problem = "%sneap.%s was called, and a spec never uses the network; "
      .. "answer it with app:stub_%s(function)"
    error(problem:format(where, service, service), 0)
  end
  local adapt = require(ADAPTERS[service]) --[[@as neap.testing.Adapter]]
  return plain.pack("stub_" .. service, { answer = adapt(current[service], question) })
end

---host/tools/testing.c calls this from inside the app.
---@param bytes string
---@return string
function M.answer(bytes)
  is_answering = true
  local ok, reply = xpcall(consult, errors.describe, unpack(plain.unpack(bytes), 1, 3))
  is_answering = false
  if ok then
    return reply
  end
  fault = fault or reply
  return plain.pack("a stub", { fault = reply })
end

return M
