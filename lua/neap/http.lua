---HTTP calls that suspend only their own handler. docs/http.md is the manual.

local errors = require "neap.errors"
local host = require "neap.host"
local native = require "neap.host.http"
local request = require "neap.http.request"
local results = require "neap.results"
local stub = require "neap.stub"
local task = require "neap.task"

---@class neap.Http
local M = { escape = request.escape }

---@class neap.HttpResponse
---@field status integer
---@field headers table<string, string> By lower-case name.
---@field body string
---@field retry_after number? The seconds that a Retry-After header asks for.

---@param lines string
---@return table<string, string>
local function parse_headers(lines)
  local headers, last = {}, nil
  for line in lines:gmatch("[^\r\n]+") do
    local name, rest = line:match("^([^%s:]+):(.*)")
    local text = (rest or line):match("%S.*%S") or (rest or line):match("%S") or ""
    if name then
      last = name:lower()
      local separator = last == "set-cookie" and "\n" or ", " -- A cookie may hold commas.
      headers[last] = headers[last] and headers[last] .. separator .. text or text
    elseif last and line:find("^%s") then -- A folded line.
      headers[last] = headers[last] .. " " .. text
    end
  end
  return headers
end

---@param text string?
---@return number? seconds No more than a duration may be.
local function parse_retry_after(text)
  local seconds = text and tonumber(text:match("^%d+$"))
  local date = text and not seconds and text:find("%d:%d") and native.parse_date(text)
  seconds = date and math.max(0, date - host.now()) or seconds
  return seconds and math.min(seconds, host.duration_ms_max / 1000)
end

---@param checked neap.CheckedHttpRequest
---@return integer? status
---@return string lines_or_cause
---@return string body
local function ask_server(checked)
  native.send(checked, request.header_lines(checked.headers))
  return task.wait()
end

---@param checked neap.CheckedHttpRequest
---@return integer? status
---@return string lines_or_cause
---@return string? body
local function ask_stub(checked)
  local answer = stub.ask("http", checked)
  host.sleep(math.min(answer.delay_ms, checked.timeout_ms))
  task.wait()
  if answer.delay_ms >= checked.timeout_ms then
    return nil, ("timed out after %gs"):format(checked.timeout_ms / 1000)
  end
  return answer.status, answer.lines or answer.cause, answer.body
end

local ask = stub.is_on and ask_stub or ask_server

---@param name string The call.
---@param method string?
---@param url any
---@param options any
---@return neap.HttpResponse?
---@return string? err
local function call(name, method, url, options)
  task.check_can_wait(name)
  local checked = request.check(name, url, options)
  if method and checked.method and checked.method ~= method then
    errors.raise("%s cannot send a %s; use neap.http.request", name, checked.method)
  end
  checked.method = method or checked.method or (checked.body and "POST" or "GET")
  request.complete(name, checked)

  local status, lines, body = ask(checked)
  local label = checked.method .. " " .. checked.origin
  if not status then
    return nil, label .. ": " .. lines
  end
  local headers = parse_headers(lines)
  local retry_after = parse_retry_after(headers["retry-after"])
  local response = { status = status, headers = headers, body = body, retry_after = retry_after }
  return results.response(response, label)
end

---Returns the response, whatever its status, or nil and why there is none.
---@param url string
---@param options? neap.HttpOptions
---@return neap.HttpResponse?
---@return string? err
function M.request(url, options)
  return call("neap.http.request", nil, url, options)
end

---@param url string
---@param options? neap.HttpOptions
---@return neap.HttpResponse?
---@return string? err
function M.get(url, options)
  return call("neap.http.get", "GET", url, options)
end

---@param url string
---@param options? neap.HttpOptions
---@return neap.HttpResponse?
---@return string? err
function M.post(url, options)
  return call("neap.http.post", "POST", url, options)
end

return M
