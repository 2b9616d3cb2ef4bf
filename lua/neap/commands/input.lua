---What several commands take from their options: files, counts and times.
local check = require "neap.check"
local errors = require "neap.errors"
local host = require "neap.host"
local json = require "neap.host.json"
local native = require "neap.host.command"

local M = {}

local FILE_BYTES_MAX = 16 * 1024 * 1024
local CLOCK_ERROR_MS = 60000

---@param path string
---@return string
function M.file(path)
  local file, err = io.stdin, nil ---@type file*?, string?
  if path ~= "-" then
    file, err = io.open(path, "rb")
  end
  local text
  if file then
    text, err = file:read(FILE_BYTES_MAX + 1)
  end
  if err then
    errors.raise("--file: cannot read %s", err:find(path, 1, true) and err or path .. ": " .. err)
  elseif text and #text > FILE_BYTES_MAX then
    errors.raise("--file: %s is larger than the limit of 16 MiB for a record", path)
  end
  return text or ""
end

---The text as it was typed, less a byte order mark and the space around it.
---@param option string
---@param text string
---@return string
function M.json(option, text)
  local _, err = json.decode(text)
  if err then
    errors.raise("%s is not JSON: %s", option, err)
  end
  return text:gsub("^\239\187\191", ""):match("^%s*(.*%S)")
end

---@param option string
---@param text string
---@param min integer
---@return integer
function M.integer(option, text, min)
  return check.integer(option, tonumber(text) or text, min, 2 ^ 53)
end

---An RFC 3339 time, or a duration ago.
---@param option string
---@param text string
---@param words string? What else the option takes, to begin a list with.
---@return integer time_ms
function M.past_time(option, text, words)
  local now_ms, ago_ms = math.floor(host.now() * 1000), host.parse_duration(text)
  local time_ms = ago_ms and now_ms - ago_ms or native.parse_time(text)
  if not time_ms then
    errors.raise(
      "%s must be %sa time with its zone, such as 2026-03-01T09:00:00Z, "
        .. "or a duration such as 2h, got %s",
      option,
      words and words .. ", " or "",
      errors.show(text)
    )
  elseif time_ms > now_ms + CLOCK_ERROR_MS then
    errors.raise("%s: %s is in the future; check its year and its zone", option, text)
  end
  return time_ms --[[@as integer]]
end

return M
