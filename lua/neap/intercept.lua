---The interceptors that scripts register, and their composition into one function an operation.

local check = require "neap.check"
local errors = require "neap.errors"
local task = require "neap.task"

local M = {}

---@alias neap.Operation
---| "handle"
---| "publish"
---| "scheduled"
---| "retried"
---| "retryExhausted"
---| "deadLettered"
---| "committed"
---| "parseFailed"
---| "recovered"
---| "delivered"
---| "tombstoned"
---| "deliveryFailed"

---@alias neap.Step fun(ctx: any): any, any
---@alias neap.Interceptor fun(next: neap.Step): neap.Step

---In the order that the host numbers them.
M.NOTICES = {
  "scheduled",
  "retried",
  "retryExhausted",
  "deadLettered",
  "committed",
  "parseFailed",
  "recovered",
  "delivered",
  "tombstoned",
  "deliveryFailed",
}

local OPERATIONS = { handle = true, publish = true }
for _, name in ipairs(M.NOTICES) do
  OPERATIONS[name] = true
end

---@type { operations: table<string, true>, make: neap.Interceptor, where: string }[]
local registered = {}

---Wraps operations in an interceptor. The first registered is the outermost.
---@param operations neap.Operation|neap.Operation[] Naming them makes the others cost nothing.
---@param interceptor neap.Interceptor
---@overload fun(interceptor: neap.Interceptor)
function M.intercept(operations, interceptor)
  task.check_loading("neap.intercept")
  local chosen = OPERATIONS
  if type(operations) == "function" and interceptor == nil then
    interceptor = operations
  else
    chosen = {}
    local names = type(operations) == "table" and operations or { operations }
    for _, name in ipairs(check.list("neap.intercept: the first argument", names)) do
      chosen[name] = check.choice("an operation", name, OPERATIONS)
    end
    if next(chosen) == nil then
      errors.raise('neap.intercept needs a function, perhaps after a list such as { "handle" }')
    end
  end
  check.type("the interceptor", interceptor, "function")
  registered[#registered + 1] = { operations = chosen, make = interceptor, where = errors.where() }
end

---@return integer
function M.count()
  return #registered
end

---Builds the chain for an operation. Returns nil when nothing intercepts it.
---@param operation neap.Operation
---@param innermost neap.Step
---@param wrap? fun(step: neap.Step): neap.Step Applied to each interceptor's function.
---@return neap.Step?
function M.compose(operation, innermost, wrap)
  local chain = nil
  for i = #registered, 1, -1 do
    local interceptor = registered[i]
    if interceptor.operations[operation] then
      local step = interceptor.make(chain or innermost)
      if type(step) ~= "function" then
        local shape = "function(next) return function(ctx) return next(ctx) end end"
        error(interceptor.where .. "an interceptor must return a function, as in " .. shape, 0)
      end
      chain = wrap and wrap(step) or step
    end
  end
  return chain
end

return M
