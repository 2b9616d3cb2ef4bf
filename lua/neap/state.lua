---`exactly_once` and `state`: a subscription's options, and a key's timers.

local check = require "neap.check"
local connection = require "neap.connection"
local errors = require "neap.errors"
local host = require "neap.host"
local native = require "neap.host.state"
local task = require "neap.task"
local time = require "neap.time"

local raise, show = errors.raise, errors.show

local M = {}

---@class neap.StateOptions
---@field ttl neap.Duration? A key's state is deleted when it has had no event or timer for so long.

---@class neap.TimerOptions
---@field delay neap.Duration?
---@field at string|number|nil RFC 3339 or Unix seconds.
---@field data any

---@class neap.Timer
---@field name string
---@field at number When it was due, in Unix seconds.
---@field data any

---@alias neap.TimerHandler fun(timer: neap.Timer, ctx: neap.Context): any, any

local TIMER_OPTIONS = { delay = true, at = true, data = true }
local SECONDS_MAX = 253402300799 -- The end of the year 9999.

---What a transaction cannot be had with, and what to do instead.
---@param options neap.SubscribeOptions
---@return string? problem
local function find_conflict(options)
  if options.broadcast then
    return "a broadcast commits nothing; use a group"
  elseif options.partitions then
    return "only a group can fence a former owner; remove partitions"
  elseif options.brokers then
    return "a transaction cannot span two clusters; remove brokers, or run a host on that cluster"
  elseif connection.is_pulsar() then
    return "neap has no transactions on Pulsar; use Kafka, or make the handler safe to repeat"
  elseif options.retry == "durable" or options.retry_topic then
    return 'a retry topic can repeat an event; remove retry_topic and retry = "durable"'
  end
end

---Sets `exactly_once`, `state` and `state_ttl_ms`.
---@param spec table
---@param options neap.SubscribeOptions
function M.read_subscription(spec, options)
  local state = options.state
  if type(state) == "table" then
    check.options("state", state, { ttl = true })
    spec.state_ttl_ms = state.ttl ~= nil and check.positive_duration("state.ttl", state.ttl) or nil
  elseif state ~= nil and type(state) ~= "boolean" then
    raise('state must be true, or a table such as { ttl = "90d" }; got %s', show(state))
  end
  if options.exactly_once ~= nil then
    check.type("exactly_once", options.exactly_once, "boolean")
  end
  if state and options.exactly_once == false then
    raise("state is kept in transactions; remove exactly_once = false")
  elseif state and spec.ordering == "none" then
    raise('state needs a key\'s events to run one at a time; use ordering = "key"')
  end
  spec.state = state and true or nil
  spec.exactly_once = (state or options.exactly_once) and true or nil
  local conflict = spec.exactly_once and find_conflict(options)
  if conflict then
    raise("%s cannot be used here: %s", state and "state" or "exactly_once", conflict)
  end
end

---@param call string
---@param name any
---@return string
function M.check_timer_name(call, name)
  check.text(call .. ": the name", name)
  if #name > native.TIMER_NAME_BYTES_MAX or name:find("%c") or not host.is_utf8(name) then
    raise(
      "%s: the name must be plain text of at most %d bytes, got %s",
      call,
      native.TIMER_NAME_BYTES_MAX,
      show(name)
    )
  end
  return name
end

---@param call string
---@param ctx any
---@param name any
local function check_call(call, ctx, name)
  if type(ctx) ~= "table" or rawget(ctx, 1) == nil then
    raise("call it with a colon, as %s(...)", call)
  elseif not task.context or task.context[1] ~= ctx[1] then
    raise("%s works only while that ctx's handler runs", call)
  end
  M.check_timer_name(call, name)
end

---@param options neap.TimerOptions
---@return integer
local function due_ms_of(options)
  check.options("ctx:set_timer", options, TIMER_OPTIONS)
  local at = options.at
  if (options.delay == nil) == (at == nil) then
    raise('ctx:set_timer needs either delay or at, as in { delay = "30d" }')
  elseif at == nil then
    return native.now_ms() + check.duration("delay", options.delay)
  elseif type(at) == "string" then
    at = time.parse(at) or raise("at must be an RFC 3339 time or Unix seconds, got %s", show(at))
  end
  return math.ceil(check.number("at", at, 0, SECONDS_MAX) * 1000)
end

---Sets the key's timer of that name, in place of any that it has, if the handler acks.
---@param ctx neap.Context
---@param name string
---@param options neap.TimerOptions
---@return true
function M.set_timer(ctx, name, options)
  check_call("ctx:set_timer", ctx, name)
  local due_ms = due_ms_of(options)
  local ok, err =
    native.set_timer(name, due_ms, { name = name, at = due_ms / 1000, data = options.data })
  if not ok then
    raise("the timer %s cannot be set: %s", show(name), err)
  end
  return true
end

---Removes the key's timer of that name, if it has one and the handler acks.
---@param ctx neap.Context
---@param name string
---@return true
function M.clear_timer(ctx, name)
  check_call("ctx:clear_timer", ctx, name)
  local ok, err = native.set_timer(name)
  if not ok then
    raise("the timer %s cannot be cleared: %s", show(name), err)
  end
  return true
end

---In place of those two, where there is no state.
function M.refuse_timer()
  raise("timers belong to a key's state; give neap.subscribe the option state = true")
end

return M
