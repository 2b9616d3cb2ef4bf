---What a handler decides about an event.

local check = require "neap.check"
local errors = require "neap.errors"
local value = require "neap.value"

local M = {}

---@class neap.Disposition
---@field kind "ack"|"retry"|"reject"|"dead_letter"
---@field reason string?
---@field delay neap.Duration? For a retry. Without it, the subscription's back-off.
---@field count boolean? False for a retry that spends no attempt.
---@field error string? Set when the handler failed, rather than asked for a retry.
---@field cause ("no_route"|"bad_result")? Set when neap gave up, rather than the script.
local Disposition = {}

---The kinds, as the host numbers them.
M.KINDS = { ack = 0, retry = 1, reject = 2, dead_letter = 3 }

---The causes that Lua can tell, likewise.
M.CAUSES = { no_route = 1, bad_result = 2 }

---@param candidate any
---@return boolean
function M.is(candidate)
  return getmetatable(candidate) == Disposition
end

---@param reason any
---@return string?
local function reason_text(reason)
  if type(reason) == "table" and getmetatable(reason) == nil then
    errors.raise("the reason must be a string, got a table")
  end
  return reason ~= nil and value.str(reason) or nil
end

---The event is handled: its emits are sent, and then it is committed.
---@return neap.Disposition
function M.ack()
  return setmetatable({ kind = "ack" }, Disposition)
end

---@class neap.RetryOptions
---@field delay neap.Duration? Without it, the subscription's back-off.
---@field reason string?
---@field count boolean? False spends no attempt: for throttling and outages.

local RETRY_OPTIONS = { delay = true, reason = true, count = true }

---Try the event again later. After the last attempt it is dead-lettered.
---@param options? neap.RetryOptions
---@return neap.Disposition
function M.retry(options)
  options = options == nil and {} or options --[[@as neap.RetryOptions]]
  check.options("neap.retry", options, RETRY_OPTIONS)
  if options.delay ~= nil then
    check.duration("delay", options.delay)
  end
  if options.count ~= nil then
    check.type("count", options.count, "boolean")
  end
  return setmetatable({
    kind = "retry",
    reason = reason_text(options.reason),
    delay = options.delay,
    count = options.count,
  }, Disposition)
end

---The event is wrong, and no attempt could succeed: it goes to the dead-letter topic.
---@param reason? string
---@return neap.Disposition
function M.reject(reason)
  return setmetatable({ kind = "reject", reason = reason_text(reason) }, Disposition)
end

---Give up on the event: it goes to the dead-letter topic.
---@param reason? string
---@return neap.Disposition
function M.dead_letter(reason)
  return setmetatable({ kind = "dead_letter", reason = reason_text(reason) }, Disposition)
end

---The dead letter that follows a mistake in the scripts.
---@param cause "no_route"|"bad_result"
---@param message string
---@return neap.Disposition
function M.mistake(cause, message)
  return setmetatable({ kind = "dead_letter", reason = message, cause = cause }, Disposition)
end

---The retry that follows an error.
---@param message string
---@return neap.Disposition
function M.failure(message)
  return setmetatable({ kind = "retry", reason = message, error = message }, Disposition)
end

return M
