---Checks what a script asks neap.http to send. No error here quotes a URL or a header's value.

local check = require "neap.check"
local errors = require "neap.errors"
local json = require "neap.host.json"
local native = require "neap.host.http"
local value = require "neap.value"

local M = {}

---@class neap.HttpOptions
---@field method? "GET"|"HEAD"|"POST"|"PUT"|"PATCH"|"DELETE"|"OPTIONS" POST with a body, else GET.
---@field query? table<string, string|number|boolean> Escaped, and added to the URL's own.
---@field headers? table<string, string|number>
---@field body? string
---@field json? any Encoded as the body.
---@field timeout? neap.Duration For the whole call; 30s by default.
---@field connect_timeout? neap.Duration For the name, the connection and TLS; 10s by default.
---@field max_response_bytes? integer Once decompressed; 16 MiB by default.
---@field ca_file? string The authorities to trust, as PEM, in place of the system's.

---@class neap.CheckedHttpRequest
---@field method string?
---@field url string
---@field origin string
---@field headers table<string, string> By lower-case name.
---@field body string?
---@field timeout_ms integer
---@field connect_timeout_ms integer
---@field max_response_bytes integer
---@field ca_file string?

local OPTIONS = {
  method = true,
  query = true,
  headers = true,
  body = true,
  json = true,
  timeout = true,
  connect_timeout = true,
  max_response_bytes = true,
  ca_file = true,
}

---Whether each states the length of its body even when it has none.
local METHODS = {
  GET = false,
  HEAD = false,
  DELETE = false,
  OPTIONS = false,
  POST = true,
  PUT = true,
  PATCH = true,
}

---These say where the body ends, so a wrong one would make the rest of it a second request.
local FRAMING_HEADERS = { ["content-length"] = true, ["transfer-encoding"] = true }

local TIMEOUT_MS, CONNECT_TIMEOUT_MS = 30000, 10000
local RESPONSE_BYTES, RESPONSE_BYTES_MAX = 16 * 2 ^ 20, 2 ^ 30
local URL_BYTES_MAX, PATH_BYTES_MAX = 65536, 4096

---@param character string
---@return string
local function percent(character)
  return ("%%%02X"):format(character:byte())
end

---Makes text safe as one segment of a URL's path, or as its user or password.
---@param text string
---@return string
function M.escape(text)
  return (check.type("neap.http.escape: the text", text, "string"):gsub("[^%w._~-]", percent))
end

---@param option string
---@param name any
---@param item any
---@return string
local function text_of(option, name, item)
  local kind = type(item)
  if type(name) ~= "string" then
    errors.raise("%s must map names to values, but has the key %s", option, errors.show(name))
  elseif kind ~= "string" and kind ~= "number" and kind ~= "cdata" and kind ~= "boolean" then
    errors.raise("%s.%s must be a string or a number, got %s", option, name, errors.show(item))
  end
  return value.str(item)
end

---@param url string
---@param query any
---@return string
local function add_query(url, query)
  local parts = {}
  for name, item in pairs(check.type("query", query, "table")) do
    local text = text_of("query", name, item)
    parts[#parts + 1] = M.escape(name) .. "=" .. M.escape(text)
  end
  if #parts == 0 then
    return url
  end
  table.sort(parts)
  url = url:match("^[^#]*")
  return url .. (url:find("?", 1, true) and "&" or "?") .. table.concat(parts, "&")
end

---Such a part climbs out of the path that the script meant, and no escaping prevents that.
---@param url string
---@return boolean
local function has_dot_segment(url)
  return url:find("/.", 1, true) ~= nil and (url:match("^[^?#]*") .. "/"):find("/%.%.?/") ~= nil
end

---@param headers any
---@return table<string, string> By lower-case name.
function M.check_headers(headers)
  if type(headers) ~= "table" then
    errors.raise("headers must be a table of names and values, got a %s", type(headers))
  end
  local checked = {}
  for name, item in pairs(headers) do
    local text = text_of("headers", name, item)
    local lower, sound = name:lower(), name:match("^[%w!#$%%&'*+.^_`|~-]*")
    if sound ~= name or name == "" then
      local problem = "headers: a name has a character that HTTP forbids after %s; remove it"
      errors.raise(problem, errors.show(sound))
    elseif text:find("[%z\1-\8\10-\31\127]") then
      errors.raise("headers.%s has a line break or a control character; remove or encode it", name)
    elseif checked[lower] then
      errors.raise("headers has %s twice, in different letter cases; keep one", lower)
    end
    checked[lower] = text
  end
  return checked
end

---The body that `body` or `json` gives. The latter also gives `headers` a content-type.
---@param options { body: any, json: any }
---@param headers table<string, string>
---@return string?
function M.check_body(options, headers)
  if rawequal(options.json, nil) then
    if options.body ~= nil and type(options.body) ~= "string" then
      errors.raise("body must be a string, got %s; or use json", errors.show(options.body))
    end
    return options.body
  elseif options.body ~= nil then
    errors.raise("body and json are both set; keep one")
  end
  local body, err = json.encode(options.json)
  headers["content-type"] = headers["content-type"] or "application/json"
  return body or errors.raise("json: %s", err)
end

---@param path any
---@return string?
local function check_ca_file(path)
  if path ~= nil and (check.text("ca_file", path):find("%z") or #path > PATH_BYTES_MAX) then
    errors.raise("ca_file must be the path of a file")
  end
  return path
end

---@param name string
---@param duration any
---@param default_ms integer
---@return integer
local function check_timeout(name, duration, default_ms)
  return duration == nil and default_ms or check.positive_duration(name, duration)
end

---@param name string The call.
---@param url any
---@param options any
---@return neap.CheckedHttpRequest
function M.check(name, url, options)
  options = options == nil and {} or options
  check.options(name, options, OPTIONS)
  check.type(name .. ": the URL", url, "string")
  url = options.query == nil and url or add_query(url, options.query)
  if #url > URL_BYTES_MAX then
    errors.raise("%s: the URL is over %d bytes; send the data as the body", name, URL_BYTES_MAX)
  end
  local origin, err = native.origin(url)
  if not origin then
    errors.raise("%s: %s", name, err)
  elseif has_dot_segment(url) then
    errors.raise('%s: the path has a part that is "." or ".."; remove it, or use query', name)
  end
  if options.method ~= nil then
    check.choice("method", options.method, METHODS)
  end
  local headers = options.headers == nil and {} or M.check_headers(options.headers)
  local limit = options.max_response_bytes
  return {
    method = options.method,
    url = url,
    origin = origin,
    headers = headers,
    body = M.check_body(options, headers),
    timeout_ms = check_timeout("timeout", options.timeout, TIMEOUT_MS),
    connect_timeout_ms = check_timeout(
      "connect_timeout",
      options.connect_timeout,
      CONNECT_TIMEOUT_MS
    ),
    max_response_bytes = limit == nil and RESPONSE_BYTES
      or check.integer("max_response_bytes", limit, 0, RESPONSE_BYTES_MAX),
    ca_file = check_ca_file(options.ca_file),
  }
end

---Settles the body and its headers, once the method is known.
---@param name string The call.
---@param checked neap.CheckedHttpRequest
function M.complete(name, checked)
  for header in pairs(FRAMING_HEADERS) do
    if checked.headers[header] then
      errors.raise("%s sets %s itself; remove that header", name, header)
    end
  end
  if checked.body and checked.method == "HEAD" then
    errors.raise("%s: a HEAD request cannot have a body; remove it", name)
  end
  checked.body = checked.body or METHODS[checked.method] and "" or nil
  if checked.body and not checked.headers["content-type"] then
    checked.headers["content-type"] = "application/octet-stream" -- libcurl would call it a form.
  end
end

---The headers as host/net/http.h takes them.
---@param headers table<string, string>
---@return string
function M.header_lines(headers)
  local lines = ""
  for name, text in pairs(headers) do
    lines = lines .. name .. (text:find("%S") and ": " .. text .. "\0" or ";\0")
  end
  return lines
end

return M
