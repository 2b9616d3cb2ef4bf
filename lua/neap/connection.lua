---The options that say which cluster to reach and how: `brokers`, `admin`, `properties` and
---`security`.

local check = require "neap.check"
local errors = require "neap.errors"
local native = require "neap.host.connection"
local producer = require "neap.connection.producer"
local pulsar = require "neap.connection.pulsar"
local security = require "neap.connection.security"
local value = require "neap.value"

local raise, show = errors.raise, errors.show

local M = {}

---@class neap.ConnectionOptions
---@field brokers string? Of another cluster, which gets none of the host's properties.
---@field properties table<string, string|number|boolean>? In librdkafka's spelling or Java's.
---@field admin string? The URL of that cluster's admin API, if it is Pulsar.
---@field security neap.Security|neap.PulsarSecurity|nil

---In librdkafka's spelling.
---@alias neap.Properties table<string, string>

---@class neap.Connection
---@field brokers string?
---@field properties neap.Properties May hold secrets.
---@field password_file string?

---For the report of the scripts.
---@type string[]
M.warnings = {}

local SETTING_TYPES = { string = true, number = true, boolean = true, cdata = true }

---@param format string
---@param ... any
local function warn(format, ...)
  M.warnings[#M.warnings + 1] = errors.where() .. format:format(...)
end

---@param address string
---@return boolean
local function is_address(address)
  local place = address:gsub("^[%a_+]+://", ""):gsub("/$", "")
  local name, port = place:match("^(.-):(%d+)$")
  name, port = name or place, tonumber(port or 9092)
  local is_name = name:find("^[%w._-]+$") or name:find("^%[[%w:.%%]+%]$")
  return is_name ~= nil and port >= 1 and port <= 65535
end

---@param name string
---@param brokers any
---@return string
local function read_brokers(name, brokers)
  if check.text(name, brokers):find("[@=]") then
    raise("%s takes addresses alone; give a login with the option security", name)
  end
  local is_known, err = native.driver(brokers)
  if not is_known then
    raise("%s: %s", name, err)
  end
  local addresses, is_valid = {}, true
  for address in brokers:gmatch("[^,%s]+") do
    addresses[#addresses + 1], is_valid = address, is_valid and is_address(address)
  end
  if not is_valid or #addresses == 0 then
    raise('%s must look like "kafka-1:9092,kafka-2:9092", got %s', name, show(brokers))
  end
  return table.concat(addresses, ",")
end

---@param options neap.ConnectionOptions
---@param is_sinks boolean
---@param brokers string?
---@return neap.Properties
local function read_properties(options, is_sinks, brokers)
  local given = options.properties == nil and {} or options.properties --[[@as table]]
  local shape = 'properties must look like { ["session.timeout.ms"] = 30000 }'
  if type(given) ~= "table" then
    raise("properties must be a table, got a %s", type(given)) -- Its text may hold a password.
  end
  for name, setting in pairs(given) do
    if type(name) ~= "string" or not SETTING_TYPES[type(setting)] then
      raise("%s; see %s", shape, show(name))
    end
  end
  local properties = {}
  for _, name in ipairs(check.sorted_keys(given)) do
    if options.security ~= nil then
      security.check_property(name)
    end
    local text = value.str(given[name])
    local translated, err = { [name] = text }, nil ---@type neap.Properties?, string?
    if not (is_sinks and name == "max.block.ms") then -- librdkafka has nothing like it.
      translated, err = native.translate(name, text, is_sinks, brokers)
    end
    for own_name, own_text in pairs(translated or raise("properties: %s", err) or {}) do
      properties[own_name] = own_text
    end
  end
  return properties
end

---@param brokers string? By default the host's.
---@return boolean
function M.is_pulsar(brokers)
  return native.driver(brokers) == "Pulsar"
end

---@param options neap.ConnectionOptions
---@param is_sinks boolean
---@return neap.Connection
local function read_connection(options, is_sinks)
  local brokers = options.brokers ~= nil and read_brokers("brokers", options.brokers) or nil
  local connection = { properties = read_properties(options, is_sinks, brokers) }
  local servers = connection.properties["bootstrap.servers"]
  connection.properties["bootstrap.servers"] = nil
  if servers and not is_sinks then
    raise("properties cannot name other brokers; give the subscription the option brokers")
  end
  servers = servers and read_brokers("properties: bootstrap.servers", servers)
  connection.brokers = brokers or servers
  if servers and servers ~= connection.brokers then
    raise("brokers and the property bootstrap.servers differ; remove one")
  end
  -- With no cluster to go by, as under `neap test`, a login with no protocol is Pulsar's.
  local login = options.security
  local is_pulsars_login = type(login) == "table" and not (login.protocol or login.mechanism)
  if options.admin ~= nil and not (connection.brokers and M.is_pulsar(connection.brokers)) then
    raise('admin goes with brokers = "pulsar://HOST:6650"; add that, or remove it')
  elseif M.is_pulsar(connection.brokers) then
    pulsar.apply(options, connection)
  elseif login ~= nil and not (is_pulsars_login and native.is_test and not connection.brokers) then
    security.apply(login, connection)
  end
  return connection
end

---Some faults show only in a combination of properties, or in the files that they name.
---@param kind neap.ClientKind
---@param connection neap.Connection
local function try(kind, connection)
  if native.is_check then
    local ok, err = native.try(kind, connection.properties, connection.brokers)
    if not ok then
      raise("%s", err)
    end
  end
end

---@param options neap.ConnectionOptions
---@return neap.Connection
function M.for_subscription(options)
  local connection = read_connection(options, false)
  if connection.brokers or options.security then
    try("consumer", connection)
  end
  return connection
end

---The part of a sink's spec that these options decide: a neap.Connection, with neap.ProducerLimits.
---@param options { delivery: any, store_and_forward: any }|neap.ConnectionOptions
---@return table
function M.for_sink(options)
  local connection = read_connection(options, true)
  local is_waiting, is_stored =
    options.delivery ~= "fire_and_forget", not not options.store_and_forward
  local spec = producer.settle(connection.properties, is_waiting, is_stored, warn) --[[@as table]]
  try("producer", connection)
  for name, field in pairs(connection) do
    spec[name] = field
  end
  return spec
end

return M
