---Plain data as bytes, in which form the host keeps it for caches and the bus.

local buffer = require "string.buffer"
local errors = require "neap.errors"
local json = require "neap.host.json"
local numbers = require "neap.number"
local value = require "neap.value"

local pcall = pcall

local M = {}

local DEPTH_MAX = 100 -- LuaJIT's.
local SCRATCH_BYTES_MAX = 1024 * 1024

-- LuaJIT's encoding has no place for a table's literals or for a decimal, and would make a decoded
-- 64-bit integer a different key of a table. So the literals go under this key, and such a number
-- is its text in a table with one of these metatables.
local LITERALS, Decimal, Integer = "\0literals", {}, {}

local literals, decimal_text = json.literals, json.decimal_text

local options = { metatable = { json.ARRAY, json.ROWS, json.NULLS, Decimal, Integer } }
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
    if decimal_text(data) or pcall(buffer.encode, data) then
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

---@param data table
---@return table
local function copy_of(data)
  local copy = {}
  for key, item in next, data do
    copy[key] = item
  end
  return setmetatable(copy, debug.getmetatable(data))
end

---@param number ffi.cdata*
---@return table?
local function number_stand_in(number)
  local text = numbers.boxed_text(number)
  local class = decimal_text(number) and Decimal
    or text and rawequal(json.decode(text), number) and Integer
  return class and setmetatable({ text }, class) or nil
end

---What to encode in place of `data`, if not `data` itself. Only the tables that differ are copied.
---@param data any
---@param depth integer
---@return table?
local function stand_in(data, depth)
  if type(data) == "cdata" then
    return number_stand_in(data)
  elseif type(data) ~= "table" then
    return nil
  elseif depth > DEPTH_MAX then
    error("the value is too deep")
  end
  local copy = literals[data] and rawset(copy_of(data), LITERALS, literals[data])
  for key, item in next, data do
    local replacement = stand_in(item, depth + 1)
    local new_key = type(key) == "cdata" and number_stand_in(key)
    if new_key then
      copy = rawset(rawset(copy or copy_of(data), key, nil), new_key, replacement or item)
    elseif replacement then
      copy = rawset(copy or copy_of(data), key, replacement)
    end
  end
  return copy
end

---Undoes `stand_in`, in place.
---@param data table
---@return any
local function restore(data)
  local class = getmetatable(data)
  if class == Decimal or class == Integer then
    return ((class == Decimal and json.decimal or json.decode)(data[1]))
  end
  if rawget(data, LITERALS) then
    literals[data], data[LITERALS] = data[LITERALS], nil
  end
  local rekeyed -- A table must get no new key while it is being traversed.
  for key, item in next, data do
    item = type(item) == "table" and restore(item) or item
    if type(key) == "table" then
      rekeyed = rawset(rekeyed or {}, restore(key), item)
      item = nil
    end
    rawset(data, key, item)
  end
  if rekeyed then
    for key, item in next, rekeyed do
      rawset(data, key, item)
    end
  end
  return data
end

---@param data any
local function encode(data)
  local replacement = stand_in(data, 1)
  encoder:reset():encode(replacement ~= nil):encode(replacement or data)
end

---Raises for what is not plain data, naming its path.
---@param name string The call.
---@param data any
---@return string
function M.pack(name, data)
  local ok, err = pcall(encode, data)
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
  local has_stand_ins = decoder:set(bytes):decode()
  local data = decoder:decode()
  return has_stand_ins and restore(data --[[@as table]]) or data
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
