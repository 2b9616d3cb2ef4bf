---The numbers that a double cannot hold: 64-bit integers, and decimals, which keep a JSON number as
---its text. `tostring` and `..` give all the digits of both.

local ffi = require "ffi"
local json = require "neap.host.json"

local M = {}

local int64, uint64 = ffi.typeof("int64_t"), ffi.typeof("uint64_t")
local decimal_text = json.decimal_text

---The metatable that every cdata has.
local Cdata = debug.getmetatable(int64(0))
local cdata_tostring, cdata_concat = Cdata.__tostring, Cdata.__concat

---The digits of a 64-bit integer or a decimal. Nil for any other value.
---@param value any
---@return string?
function M.boxed_text(value)
  if type(value) ~= "cdata" then
    return nil
  elseif ffi.istype(int64, value) or ffi.istype(uint64, value) then
    return cdata_tostring(value):match("^-?%d+") -- Their ctypes pass too, and have no digits.
  end
  return decimal_text(value)
end

---As `tonumber`, but it takes a decimal too.
---@param value any
---@param ... integer The base.
---@return number?
function M.tonumber(value, ...)
  if type(value) == "cdata" then
    if decimal_text(value) then
      return value.nearest
    elseif ffi.istype(uint64, value) then
      return tonumber(M.boxed_text(value)) -- Compiled code would round it twice.
    end
  end
  return tonumber(value, ...)
end

---All the digits of a whole number. Nil for one that is written with a fraction or an exponent.
---@param number any
---@return string?
function M.digits(number)
  if type(number) == "cdata" then
    return (M.boxed_text(number) or ""):match("^-?%d+$")
  end
  return number == 0 and "0" or number % 1 == 0 and ("%.0f"):format(number) or nil
end

---Lua's own operators would first convert both to one type, which rounds or wraps.
---@param a any
---@param b any
---@return integer order -1, 0 or 1.
function M.compare(a, b)
  local x, y = M.tonumber(a), M.tonumber(b)
  if x ~= y then
    return x < y and -1 or 1
  elseif type(a) == "number" and type(b) == "number" then
    return 0
  end
  a, b = M.digits(a), M.digits(b)
  if a == b or not a or not b or x == 0 then
    return 0
  end
  local is_nearer_zero = #a < #b or (#a == #b and a < b)
  return is_nearer_zero == (x > 0) and -1 or 1
end

---@param value any
---@return boolean
local function is_number(value)
  return type(value) == "number" or M.boxed_text(value) ~= nil
end

---@param value any
---@return number
local function operand(value)
  return M.tonumber(value) or error(("attempt to do arithmetic on a %s"):format(type(value)), 3)
end

---@param a any
---@param b any
---@return integer
local function order(a, b)
  if not is_number(a) or not is_number(b) then
    error(("attempt to compare a decimal with a %s"):format(type(is_number(a) and b or a)), 3)
  end
  return M.compare(a, b)
end

-- stylua: ignore
ffi.metatype(json.Decimal, {
  __eq = function(a, b) return is_number(a) and is_number(b) and M.compare(a, b) == 0 end,
  __lt = function(a, b) return order(a, b) < 0 end,
  __le = function(a, b) return order(a, b) <= 0 end,
  __add = function(a, b) return operand(a) + operand(b) end,
  __sub = function(a, b) return operand(a) - operand(b) end,
  __mul = function(a, b) return operand(a) * operand(b) end,
  __div = function(a, b) return operand(a) / operand(b) end,
  __pow = function(a, b) return operand(a) ^ operand(b) end,
  __unm = function(a) return json.decimal((("-" .. decimal_text(a)):gsub("^%-%-", ""))) end,
  __mod = function(a, b) return M.modulo(a, b) end,
})

---As `%`, but exact for a whole number of any length and a small whole divisor.
---@param number any
---@param divisor any
---@return number
function M.modulo(number, divisor)
  local x, y = operand(number), operand(divisor)
  local digits = y % 1 == 0 and math.abs(y) < 2 ^ 49 and M.digits(number)
  if not digits then
    return x % y
  end
  local rest = 0
  for digit in digits:gmatch("%d") do
    rest = (rest * 10 + tonumber(digit)) % y
  end
  return (x < 0 and -rest or rest) % y
end

---Call it before any code is compiled, since the compiler takes the metatable of cdata as fixed.
---@param globals table
function M.install(globals)
  globals.tonumber = M.tonumber
  function Cdata.__tostring(value)
    return M.boxed_text(value) or cdata_tostring(value)
  end
  function Cdata.__concat(a, b)
    local left, right = M.boxed_text(a), M.boxed_text(b)
    if left or right then
      return (left or a) .. (right or b)
    end
    return cdata_concat(a, b)
  end
end

return M
