---Functions that run apart from events: in each worker, while its subscriptions are ready.

local check = require "neap.check"
local log = require "neap.log"
local task = require "neap.task"

local M = {}

---@type function[], function[]
local on_start, on_stop = {}, {}

---@type { interval_ms: integer, run: function }[]
M.periodics = {}

---@param hook string
---@param fn function
local function run(hook, fn)
  task.context = nil
  local ok, failure = task.protect(fn)
  if not ok then
    log.error(
      "hook failed",
      { hook = hook, error = failure.message, traceback = failure.traceback }
    )
  end
end

---Runs `fn` once the subscriptions are ready. Several run one after another.
---@param fn function
function M.on_start(fn)
  task.check_loading("neap.on_start")
  on_start[#on_start + 1] = check.type("neap.on_start: the hook", fn, "function")
end

---Runs `fn` when the handlers have drained. It may still wait and publish.
---@param fn function
function M.on_stop(fn)
  task.check_loading("neap.on_stop")
  on_stop[#on_stop + 1] = check.type("neap.on_stop: the hook", fn, "function")
end

---Runs `fn` after each `interval`, skipping a turn while the last run is still going.
---@param interval neap.Duration
---@param fn function
function M.every(interval, fn)
  task.check_loading("neap.every")
  local interval_ms = check.positive_duration("neap.every: the interval", interval)
  check.type("neap.every: the hook", fn, "function")
  M.periodics[#M.periodics + 1] = {
    interval_ms = interval_ms,
    run = function()
      run("every", fn)
    end,
  }
end

function M.start()
  for _, fn in ipairs(on_start) do
    run("on_start", fn)
  end
end

function M.stop()
  for _, fn in ipairs(on_stop) do
    run("on_stop", fn)
  end
end

return M
