---Plain data as bytes, in which form the host keeps it for caches and the bus.

local buffer = require "string.buffer"
local errors = require "neap.errors"
local json = require "neap.host.json"
local value = require "neap.value"

-- Debian 12's LuaJIT can corrupt the stack when it compiles this file and `encode` then raises.
jit.off(true, true)

local pcall = pcall

local M = {}

local DEPTH_MAX = 100 -- LuaJIT's.
local SCRATCH_BYTES_MAX = 1024 * 1024

local options = { metatable = { getmetatable(json.array()) } }
local encoder, decoder = buffer.new(0, options), buffer.new(0, options)

---@param path string
---@param key any
---@return string
local function path_to(path, key)
  local is_name = type(key) == "string" and key:find("^[%a_][%w_]*$")
  return is_name and path .. "." .. key or ("%s[%s]"):format(path, errors.show(key))
end

---Says what in `data` cannot be copied, if anything.
---@param data any
---@param path string
---@param above table<table, string> The tables that hold it, with their paths.
---@param depth integer
---@return string?
local function find_fault(data, path, above, depth)
  if type(data) ~= "table" then
    if pcall(buffer.encode, data) then
      return nil
    end
    local remedy = "give only tables, strings, numbers, booleans and neap.null"
    return ("%s is a %s; %s"):format(path, type(data), remedy)
  elseif above[data] then
    return ("%s leads back to %s; break the cycle"):format(path, above[data])
  elseif depth > DEPTH_MAX then
    return ("the value is nested more than %d deep; flatten it"):format(DEPTH_MAX)
  end
  above[data] = path
  for key, item in next, data do
    local fault = find_fault(key, "a key of " .. path, above, depth + 1)
      or find_fault(item, path_to(path, key), above, depth + 1)
    if fault then
      return fault
    end
  end
  above[data] = nil
end

---Raises for what is not plain data, naming its path.
---@param name string The call.
---@param data any
---@return string
function M.pack(name, data)
  local ok, err = pcall(encoder.encode, encoder:reset(), data)
  if not ok then
    encoder:free()
    errors.raise("%s: %s", name, find_fault(data, "value", {}, 1) or err)
  end
  local bytes = encoder:tostring()
  if #bytes > SCRATCH_BYTES_MAX then
    encoder:free()
  end
  return bytes
end

---@param bytes string
---@return any
function M.unpack(bytes)
  return decoder:set(bytes):decode()
end

---A number is the same key as its digits.
---@alias neap.Key string|number|ffi.cdata*

---@param name string The call.
---@param key any
---@return string
function M.key(name, key)
  if type(key) == "string" then
    return key
  elseif not json.encode(key) or (type(key) ~= "number" and type(key) ~= "cdata") then
    errors.raise("%s: the key must be a string or a number, got %s", name, errors.show(key))
  end
  return value.str(key)
end

return M
