---Offsets as commands meet them: numbers on Kafka, and the text "ledger:entry:batch" on Pulsar,
---where the number 0 comes before every record.

local native = require "neap.host.admin"

local M = {}

---@alias neap.Offset integer|string

---@type fun(a: neap.Offset, b: neap.Offset): boolean
M.less = native.is_before

---Where to go on from after the record at an offset.
---@type fun(offset: neap.Offset): neap.Offset
M.after = native.after

---Nil unless the value is an offset, or the text of one.
---@type fun(value: any): neap.Offset?
M.read = native.read_offset

---@param a neap.Offset
---@param b neap.Offset
---@return neap.Offset
function M.min(a, b)
  return M.less(b, a) and b or a
end

---@param a neap.Offset
---@param b neap.Offset
---@return neap.Offset
function M.max(a, b)
  return M.less(a, b) and b or a
end

---How many records there can be between two offsets. Infinite where the offsets do not tell.
---@param from neap.Offset
---@param to neap.Offset
---@return number
function M.span(from, to)
  if not M.less(from, to) then
    return 0
  end
  return type(to) == "number" and to - from or math.huge
end

return M
