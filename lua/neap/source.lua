---Where a subscription reads, and as whom: `brokers`, `admin`, `security` and `properties`.

local connection = require "neap.connection"
local errors = require "neap.errors"

local M = {}

---How the names begin of the properties that any client needs to reach a cluster. The others are
---kept from the producer that writes dead letters, whose guarantees they could undo.
local ACCESS_PREFIXES = {
  "api.version.",
  "broker.address.",
  "client.dns.",
  "client.id",
  "connections.",
  "enable.sasl.",
  "enable.ssl.",
  "pulsar-",
  "reconnect.",
  "sasl.",
  "security.",
  "socket.",
  "ssl.",
}

---@param name string
---@return boolean
local function is_for_access(name)
  for _, prefix in ipairs(ACCESS_PREFIXES) do
    if name:sub(1, #prefix) == prefix then
      return true
    end
  end
  return false
end

---The scheduler delivers only to the host's cluster.
---@param spec table
---@param options neap.SubscribeOptions
local function retry_in_place(spec, options)
  if options.retry == "durable" or options.retry == "ordered" or options.retry_topic ~= nil then
    local option = options.retry_topic ~= nil and "retry_topic"
      or ('retry = "%s"'):format(options.retry)
    errors.raise("with brokers, events are retried only in place; remove %s", option)
  end
  spec.retry = "in_place"
end

---Sets `spec.brokers`, the consumers' `properties`, and a `connection` unless the host's will do.
---@param spec table
---@param options neap.SubscribeOptions
function M.read_subscription(spec, options)
  local own = connection.for_subscription(options)
  if
    connection.is_pulsar(own.brokers)
    and (spec.group == "neap.keep" or spec.group:find("%.owners$"))
  then
    errors.raise("on Pulsar, neap uses the name %s itself; choose another group", spec.group)
  elseif own.brokers == nil and options.security == nil then
    spec.properties = own.properties
    return
  elseif own.brokers then
    retry_in_place(spec, options)
  end
  local access, consuming = {}, {}
  for name, setting in pairs(own.properties) do
    local properties = is_for_access(name) and access or consuming
    properties[name] = setting
  end
  spec.brokers, spec.properties = own.brokers, consuming
  spec.connection =
    { brokers = own.brokers, password_file = own.password_file, properties = access }
end

return M
