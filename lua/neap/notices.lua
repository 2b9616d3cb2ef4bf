---Runs the interceptors of notices: what the host reports after the fact.

local host = require "neap.host"
local intercept = require "neap.intercept"
local log = require "neap.log"
local task = require "neap.task"

local M = {}

---A notice's `ctx.event`. All but `topic` may be unknown.
---@class neap.Notice
---@field id string?
---@field topic string
---@field type string?
---@field group string?
---@field partition integer?
---@field offset integer|string|nil
---@field attempt integer?
---@field error string?
---@field schedule_id string?

local function nothing() end

---One interceptor's error does not keep those around it from finishing.
---@param step neap.Step
---@return neap.Step
local function guard(step)
  return function(ctx)
    local ok, failure = task.protect(step, ctx)
    if not ok then
      log.error("interceptor failed", {
        error = failure.message,
        traceback = failure.traceback,
        operation = type(ctx) == "table" and ctx.operation or nil,
      })
    end
  end
end

---Composes the interceptors. Call it once the scripts have loaded.
---@return function notify What the host calls for each notice.
---@return integer wanted A bit for each kind that has an interceptor.
function M.prepare()
  local chains, wanted = {}, 0
  for kind, operation in ipairs(intercept.NOTICES) do
    chains[kind] = intercept.compose(operation, nothing, guard)
    wanted = wanted + (chains[kind] and 2 ^ (kind - 1) or 0)
  end
  local function notify()
    local kind, notice = host.take_notice()
    task.context = nil
    chains[kind] { operation = intercept.NOTICES[kind], event = notice, values = {} }
  end
  return notify, wanted
end

return M
