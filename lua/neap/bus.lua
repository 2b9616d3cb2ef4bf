---Passes values between the handlers and hooks of one worker, whichever version each runs.

local check = require "neap.check"
local errors = require "neap.errors"
local native = require "neap.host.bus"
local plain = require "neap.plain"
local results = require "neap.results"
local task = require "neap.task"

---@class neap.Bus
local M = {}

---@class neap.BusSubscription
---@field package id integer
local Subscription = {}
Subscription.__index = Subscription

---@param method string
---@param subscription neap.BusSubscription
---@return integer
local function id_of(method, subscription)
  if getmetatable(subscription) ~= Subscription then
    errors.raise("call it with a colon, as in subscription:%s()", method)
  end
  return subscription.id
end

---The oldest value that it has not yet returned, waiting for one if need be.
---@param timeout? neap.Duration By default, only the handler's own timeout ends the wait.
---@return any value
---@return "timeout"? err
function Subscription:wait(timeout)
  local id = id_of("wait", self)
  local timeout_ms = timeout ~= nil and check.duration("wait: the timeout", timeout) or nil
  task.check_can_wait("subscription:wait")
  local bytes = native.take(id)
  if not bytes then
    native.wait(id, timeout_ms)
    task.wait()
    bytes = native.take(id)
  end
  if not bytes then
    return nil, "timeout"
  end
  return plain.unpack(bytes)
end

---Ends the subscription before its handler or hook does.
function Subscription:close()
  native.close(id_of("close", self))
end

---Collects what is published under `key`, from now until this handler or hook ends.
---@param key neap.Key
---@return neap.BusSubscription
function M.subscribe(key)
  task.check_running("neap.bus.subscribe")
  return setmetatable({ id = native.subscribe(plain.key("neap.bus.subscribe", key)) }, Subscription)
end

---Gives a copy of `value` to each subscription under `key`. It does not wait.
---@param key neap.Key
---@param value any Plain data.
---@return integer count How many there were.
function M.publish(key, value)
  task.check_running("neap.bus.publish")
  local text = plain.key("neap.bus.publish", key)
  if rawequal(value, nil) then
    errors.raise("neap.bus.publish: the value is nil; to signal with no data, publish true")
  end
  return results.success(native.publish(text, plain.pack("neap.bus.publish", value)))
end

return M
