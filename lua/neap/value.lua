---JSON, and the helpers that its values need in Lua.

local check = require "neap.check"
local errors = require "neap.errors"
local native = require "neap.host.json"

local M = {}

local null = native.null

---JSON's null, in an array and for writing. It is truthy. An object's null member reads as nil.
M.null = null

---@class neap.json
M.json = { null = null }

---Raises for what JSON cannot hold, naming its path.
---@param value any
---@return string
function M.json.encode(value)
  local text, err = native.encode(value)
  return text or errors.raise("json.encode: %s", err) --[[@as string]]
end

---@param text string
---@return any value
---@return string? err
function M.json.decode(text)
  return native.decode(check.type("json.decode: the text", text, "string"))
end

---Marks a table as an array, so that it is written as `[]` when it is empty.
---@param items? table
---@return table
function M.json.array(items)
  return native.array(items == nil and {} or check.type("json.array: the list", items, "table"))
end

---As `pairs`, but with the null members too, each as `neap.null`.
---@param object table
---@return function, table
function M.json.pairs(object)
  check.type("json.pairs: the object", object, "table")
  return pairs(native.literals[object] and native.with_nulls(object) or object)
end

---`container[key]` with nothing left out: `neap.null` for a null member, and a decimal for a number
---that has more to its text than a Lua number holds, such as 19.90.
---@param container table
---@param key string|integer
---@return any
function M.json.exact(container, key)
  local item = check.type("json.exact: the object or array", container, "table")[key]
  local literals = native.literals_of(container)
  local literal = literals and literals[key]
  if rawequal(item, nil) then
    return rawequal(literal, null) and null or nil
  end
  if type(literal) == "string" and rawequal(tonumber(literal), item) then
    return literal ~= native.encode(item) and native.decimal(literal) or item
  end
  return item
end

---Tells a member that is null from one that is absent, which both read as nil.
---@param container table
---@param key string|integer
---@return boolean
function M.json.is_null(container, key)
  check.type("json.is_null: the object or array", container, "table")
  return rawequal(M.json.exact(container, key), null)
end

---The first of its arguments that is neither nil nor `neap.null`.
---@param ... any
---@return any
function M.coalesce(...)
  for i = 1, select("#", ...) do
    local value = select(i, ...)
    if not rawequal(value, nil) and not rawequal(value, null) then
      return value
    end
  end
  return nil
end

---Like `tostring`, but exact for fractions too, which `tostring` and `..` round to 14 digits.
---@param value any
---@return string
function M.str(value)
  local is_whole = type(value) == "number" and value % 1 == 0 and math.abs(value) < 2 ^ 63
  if (type(value) == "number" and not is_whole) or rawequal(value, null) then
    return native.encode(value) or tostring(value)
  end
  return tostring(value)
end

return M
