---Runs functions side by side within one handler or hook.

local check = require "neap.check"
local errors = require "neap.errors"
local native = require "neap.host.branches"
local results = require "neap.results"
local task = require "neap.task"

local M = {}

local BRANCHES_MAX = 1000

---Runs the functions side by side, and returns the first result of each, in order. If any returned
---`nil, err`, a table of those errors by position comes last. If one raises, the others are
---cancelled, and the error is raised here.
---@param ... function
---@return any ...
function M.all(...)
  task.check_can_wait("neap.all")
  local functions, count = { ... }, select("#", ...)
  if count > BRANCHES_MAX then
    errors.raise(
      "neap.all takes up to %d functions, got %d; run them in groups",
      BRANCHES_MAX,
      count
    )
  elseif count == 0 then
    return
  end
  for i = 1, count do
    check.type("neap.all: argument " .. i, functions[i], "function")
  end

  local context, started, values, nested = task.context, 0, {}, {}
  local errs ---@type table?
  local failure ---@type neap.Failure?
  results.all(nil) -- A function that returns nothing must not pass for an earlier call.
  native.run(count, function()
    started = started + 1
    local position = started
    task.context = context
    local ok, result, err, has_more = task.protect(functions[position])
    nested[position] = results.returned_all(result, err, has_more)
    task.context = nil
    if not ok then
      failure = result
      return false
    elseif not result and err ~= nil then
      errs = errs or {}
      errs[position] = err
    end
    values[position] = result
    return true
  end)

  local ok, err = task.wait()
  if failure then
    task.pass_on(failure)
  elseif not ok then
    errors.raise("neap.all: %s", err)
  end
  values[count + 1] = errs
  results.all { count = count, values = values, errs = errs, nested = nested }
  return unpack(values, 1, errs and count + 1 or count)
end

return M
