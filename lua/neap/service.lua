---Protobuf services as contracts: each method is a type of event, whose payload is its input.

local check = require "neap.check"
local disposition = require "neap.disposition"
local errors = require "neap.errors"
local events = require "neap.host.event"
local proto = require "neap.proto"
local publish = require "neap.publish"
local sinks = require "neap.sink"

local raise, show = errors.raise, errors.show

local M = {}

---One topic for every method, or a topic by method. The default is the method's full name.
---@alias neap.ServiceTopic string|table<string, string>

---@param service string
---@param inputs table<string, string>
---@param method any
local function check_method(service, inputs, method)
  if not inputs[method] then
    raise("%s has no method %s %s", service, show(method), check.suggest(method, inputs))
  end
end

---@param service string
---@param inputs table<string, string>
---@param topic any
---@param takes_sinks boolean?
---@return table<string, any> topics By method.
local function read_topics(service, inputs, topic, takes_sinks)
  local is_by_method = type(topic) == "table" and not sinks.entry_of(topic)
  if is_by_method then
    for method in pairs(topic) do
      check_method(service, inputs, method)
    end
  end
  local topics = {}
  for method in pairs(inputs) do
    local named = topic
    if is_by_method then
      named = topic[method]
    end
    topics[method] = takes_sinks and sinks.entry_of(named) and named
      or check.topic("topic", named == nil and service .. "." .. method or named)
  end
  return topics
end

---The handler runs only once the payload has proved to be the method's input.
---@param input string
---@param handler neap.Handler
---@return neap.Handler
local function expecting(input, handler)
  local function checked(event, ctx)
    if events.is_event(event) then -- An interceptor may have put a table of its own there.
      local name, type_url, instead = events.schema(event)
      if name ~= input then
        return disposition.reject(
          ("the payload must be %s, but is %s"):format(input, name or type_url or instead)
        )
      end
      local _ = event.data
    end
    return handler(event, ctx)
  end
  errors.stands_for[checked] = handler
  return checked
end

---@class neap.ServiceRoute
---@field type string
---@field topic string
---@field handler neap.Handler

---@param service any
---@param handlers any
---@param options any
---@return neap.ServiceRoute[]
function M.routes(service, handlers, options)
  local inputs = proto.check_service(service)
  if type(handlers) ~= "table" or next(handlers) == nil then
    raise("sub:service needs handlers by method, as in { Method = function(event, ctx) end }")
  end
  options = options == nil and {} or options
  check.options("sub:service", options, { topic = true })
  local topics = read_topics(service, inputs, options.topic)
  for method, handler in pairs(handlers) do
    check_method(service, inputs, method)
    check.type("the handler of " .. method, handler, "function")
  end
  local routes = {}
  for i, method in ipairs(check.sorted_keys(handlers)) do
    routes[i] = {
      type = service .. "." .. method,
      topic = topics[method],
      handler = expecting(inputs[method], handlers[method]),
    }
  end
  return routes
end

---@class neap.CallOptions: neap.Message
---@field topic string|neap.Sink?

---Each method publishes its payload, and waits as `neap.publish` does.
---@alias neap.Method fun(self, payload: any, options?: neap.CallOptions): neap.Receipt?, string?

---@param defaults neap.CallOptions
---@param payload any
---@param options any
---@return neap.Receipt?, string?
local function call(defaults, payload, options)
  local message = { data = payload }
  for name, option in pairs(defaults) do
    message[name] = option
  end
  for name, option in pairs(options == nil and {} or check.type("the options", options, "table")) do
    if name == "data" or name == "schema" then
      raise("%s is no option of a method; pass the payload as its first argument", name)
    end
    message[name] = option
  end
  local topic = message.topic
  message.topic = nil
  return publish.publish(topic, message)
end

---Makes a publisher with a method for each of a service's.
---@param service string Its full name.
---@param options? { source: string?, topic: neap.ServiceTopic|neap.Sink|table<string, neap.Sink>? }
---@return table<string, neap.Method>
function M.publisher(service, options)
  local inputs = proto.check_service(service)
  options = options == nil and {} or options --[[@as table]]
  check.options("neap.publisher", options, { source = true, topic = true })
  local source = options.source ~= nil and check.text("source", options.source) or nil
  local publisher = {}
  for method, topic in pairs(read_topics(service, inputs, options.topic, true)) do
    local defaults =
      { topic = topic, type = service .. "." .. method, schema = inputs[method], source = source }
    publisher[method] = function(self, payload, call_options)
      if self ~= publisher then
        raise("call it with a colon, as publisher:%s(...)", method)
      end
      return call(defaults, payload, call_options)
    end
  end
  return setmetatable(publisher, {
    __index = function(_, method)
      check_method(service, inputs, method)
    end,
  })
end

return M
