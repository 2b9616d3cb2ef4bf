---JSON, and the two helpers that its values need in Lua.

local check = require "neap.check"
local errors = require "neap.errors"
local native = require "neap.host.json"

local M = {}

local null = native.null

---JSON's null. It is truthy: see `neap.coalesce`.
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

---Like `tostring`, but exact for numbers, which `..` rounds to 14 digits.
---@param value any
---@return string
function M.str(value)
  local kind = type(value)
  if kind == "number" and value % 1 == 0 and math.abs(value) < 2 ^ 63 then
    return ("%.0f"):format(value)
  elseif kind == "number" or kind == "cdata" or rawequal(value, null) then
    return native.encode(value) or tostring(value)
  end
  return tostring(value)
end

return M
