---The option `security`: a protocol, and a login that the script names but never holds.
---No message here quotes a value, since one that is in the wrong place may be a password.

local check = require "neap.check"
local errors = require "neap.errors"
local native = require "neap.host.connection"

local raise = errors.raise

local M = {}

---@class neap.Security
---@field protocol "PLAINTEXT"|"SSL"|"SASL_PLAINTEXT"|"SASL_SSL"
---@field mechanism "PLAIN"|"SCRAM-SHA-256"|"SCRAM-SHA-512"|nil For SASL.
---@field credential string? The NAME in NEAP_CREDENTIAL_<NAME>_USERNAME and _PASSWORD.

local OPTIONS = { protocol = true, mechanism = true, credential = true }
local PROTOCOLS = { PLAINTEXT = true, SSL = true, SASL_PLAINTEXT = true, SASL_SSL = true }
local MECHANISMS = { PLAIN = true, ["SCRAM-SHA-256"] = true, ["SCRAM-SHA-512"] = true }

---The host reads the password from its file, and follows it. With this in its place, a reload after
---a rotation finds the connection unchanged.
local PASSWORD_IN_FILE = "(in its file)"

local OWNED = {
  ["^security%."] = "set security.protocol in that option instead",
  ["^sasl%."] = "its mechanism and credential make the login",
  ["^ssl%..*password$"] = "give it as the credential's _KEY_PASSWORD variable",
  ["^ssl%.key%.pem$"] = "keep the key in a file, and set ssl.key.location",
  ["^ssl%.keystore%.key$"] = "keep the key in a file, and set ssl.key.location",
}

---Refuses a property that `security` decides, or that would put a secret in the script.
---@param name string
function M.check_property(name)
  local word = name:match("[%w._]+") or ""
  for pattern, remedy in pairs(OWNED) do
    if word:lower():find(pattern) then
      raise("properties: %s cannot be set along with the option security; %s", word, remedy)
    end
  end
end

---@param name string
---@param word any
---@param words table<string, true>
---@return string
local function read_word(name, word, words)
  if type(word) ~= "string" or not words[word:upper()] then
    raise("security.%s must be one of: %s", name, table.concat(check.sorted_keys(words), ", "))
  end
  return word:upper()
end

---From the variable, or from the file that its twin names.
---@param variable string
---@param is_needed boolean
---@return string? secret
---@return string? path
function M.read_secret(variable, is_needed)
  local secret, path = native.credential(variable), native.credential(variable .. "_FILE")
  if secret and path then
    raise("security: %s and %s_FILE are both set; choose one", variable, variable)
  elseif path then
    local text, err = native.read_secret(path)
    if not text or text == "" then
      raise("security: %s_FILE: %s", variable, err or path .. " is empty")
    end
    return text, path
  elseif is_needed and not secret then
    raise("security: the credential is missing; set %s or %s_FILE", variable, variable)
  end
  return secret
end

---@param credential any
---@return string prefix Of its variables.
function M.read_credential(credential)
  if type(credential) ~= "string" or not credential:find("^[%w_.-]+$") then
    raise('security.credential must be a name such as "central", in letters, digits, _, - and .')
  end
  return ("NEAP_CREDENTIAL_%s_"):format((credential:upper():gsub("[.-]", "_")))
end

---Adds to `connection` what the option stands for.
---@param security any
---@param connection neap.Connection
function M.apply(security, connection)
  if type(security) ~= "table" then
    raise(
      'security must look like { protocol = "SASL_SSL", mechanism = "PLAIN", credential = "a" }'
    )
  end
  check.options("security", security, OPTIONS)
  local properties = connection.properties
  local protocol = read_word("protocol", security.protocol, PROTOCOLS)
  local uses_sasl, uses_tls = protocol:find("SASL") ~= nil, protocol:find("SSL") ~= nil
  properties["security.protocol"] = protocol
  if uses_sasl and security.credential == nil then
    local remedy = 'add credential = "name", and set NEAP_CREDENTIAL_NAME_USERNAME and _PASSWORD'
    raise("security: %s needs a credential; %s", protocol, remedy)
  elseif uses_sasl then
    properties["sasl.mechanism"] = read_word("mechanism", security.mechanism, MECHANISMS)
  elseif security.mechanism ~= nil or (security.credential ~= nil and not uses_tls) then
    raise("security: %s has no login; use SASL_%s, or give the protocol alone", protocol, protocol)
  end

  local prefix = security.credential ~= nil and M.read_credential(security.credential)
  if not prefix or native.is_test then
    return
  end
  if uses_sasl then
    properties["sasl.username"] = M.read_secret(prefix .. "USERNAME", true)
    local password, path = M.read_secret(prefix .. "PASSWORD", true)
    properties["sasl.password"] = path and PASSWORD_IN_FILE or password
    connection.password_file = path
  end
  local key_password = uses_tls and M.read_secret(prefix .. "KEY_PASSWORD", not uses_sasl)
  if key_password then
    properties["ssl.key.password"], properties["ssl.keystore.password"] = key_password, key_password
  end
end

return M
