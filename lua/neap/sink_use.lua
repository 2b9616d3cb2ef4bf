---Finds, as the scripts load, a sink that a handler emits to and that cannot join its transaction.
---It goes by what the handler's code names. What it cannot see is refused at the emit.

local sinks = require "neap.sink"
local util = require "jit.util"

local M = {}

---Adds the strings that a function's code mentions, those of the functions inside it included.
---@param fn any
---@param names table<string, true>
---@return table<string, true> names
local function add_names(fn, names)
  for index = 1, util.funcinfo(fn).gcconsts or 0 do
    local constant = util.funck(fn, -index)
    if type(constant) == "string" then
      names[constant] = true
    elseif type(constant) == "proto" then
      add_names(constant, names)
    end
  end
  return names
end

---@param value any
---@param names table<string, true> Of the function that reaches the value.
---@param seen table<any, true>
---@return neap.SinkEntry?
local function find(value, names, seen)
  local kind, sink = type(value), sinks.entry_of(value)
  if sink then
    -- A function that publishes may have the sink for that.
    return names.emit and not names.publish and not sink.spec.is_plain and sink or nil
  elseif (kind ~= "function" and kind ~= "table") or seen[value] then
    return nil
  end
  seen[value] = true
  local reached = {}
  if kind == "table" then
    for name in pairs(names) do
      reached[#reached + 1] = rawget(value, name)
    end
  elseif debug.getinfo(value, "S").what == "Lua" then
    names = add_names(value, {})
    for index = 1, debug.getinfo(value, "u").nups do
      reached[#reached + 1] = select(2, debug.getupvalue(value, index))
    end
  end
  for _, other in ipairs(reached) do
    sink = sink or find(other, names, seen)
  end
  return sink
end

---Raises if one of the handlers would emit to such a sink.
---@param subscription neap.Subscription
function M.check(subscription)
  local neap = require "neap"
  for _, handler in ipairs(subscription.spec.exactly_once and subscription.handlers or {}) do
    local sink = find(handler, {}, { [neap] = true })
    if sink then
      local problem = "%sthe sink %s (%s) has a producer of its own, so it cannot be in this "
        .. "subscription's transactions; emit to a topic, and write to the sink from another group"
      error(problem:format(subscription.where, sink.spec.name, sink.where:sub(1, -3)), 0)
    end
  end
end

return M
