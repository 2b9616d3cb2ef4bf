---The options `admin` and `security`, for a cluster of Pulsar.

local check = require "neap.check"
local errors = require "neap.errors"
local native = require "neap.host.connection"
local security = require "neap.connection.security"

local raise = errors.raise

local M = {}

---@class neap.PulsarSecurity
---@field credential string? The NAME in NEAP_CREDENTIAL_<NAME>_TOKEN.
---@field ca_file string? Trusted in place of the system's authorities.
---@field cert_file string? With `key_file`, for mutual TLS.
---@field key_file string?

local OPTIONS = { credential = true, ca_file = true, cert_file = true, key_file = true }

---@param options any
---@param properties neap.Properties
local function read_security(options, properties)
  if type(options) ~= "table" then
    raise('on Pulsar, security must look like { credential = "a", ca_file = "/etc/ca.pem" }')
  end
  check.options("security on Pulsar", options, OPTIONS)
  for _, name in ipairs { "ca_file", "cert_file", "key_file" } do
    if options[name] ~= nil then
      properties["pulsar-" .. name:gsub("_", "-")] = check.text("security." .. name, options[name])
    end
  end
  local prefix = options.credential ~= nil and security.read_credential(options.credential)
  if prefix and not native.is_test then
    -- The host follows the file. An empty property hides the host's own.
    local token, path = security.read_secret(prefix .. "TOKEN", true)
    properties["pulsar-token"], properties["pulsar-token-file"] = path and "" or token, path or ""
  end
end

---Adds to `connection` what the options stand for.
---@param options neap.ConnectionOptions
---@param connection neap.Connection
function M.apply(options, connection)
  if connection.brokers and options.admin == nil then
    raise('Pulsar needs the URL of its admin API too; add admin = "http://HOST:8080"')
  elseif connection.brokers then
    connection.properties["pulsar-admin"] = check.text("admin", options.admin)
  end
  if options.security ~= nil then
    read_security(options.security, connection.properties)
  end
end

return M
