---A sink's `store_and_forward` option.

local check = require "neap.check"
local errors = require "neap.errors"
local host = require "neap.host"

local raise, show = errors.raise, errors.show

local M = {}

---@class neap.StoreAndForwardOptions
---@field path string? The queue's folder: by default one in --state-dir, named after the sink.
---@field max_bytes string|integer? The most that is queued: "1GiB".
---@field retry_interval neap.Duration? How often replay is tried during an outage: "5s".
---@field when_full "block"|"drop"?

local OPTIONS = { path = true, max_bytes = true, retry_interval = true, when_full = true }
local WHEN_FULL = { block = "block", drop = "drop" }
local FOLDER_NAME_BYTES_MAX = 255

---The name of the sink that has each path.
---@type table<string, string>
local owners = {}

---Links are left to the host, which looks at the disk.
---@param path any
---@param sink string
---@return string
local function claim_path(path, sink)
  if check.text("store_and_forward.path", path):find("%z") then
    raise("store_and_forward.path cannot have a zero byte, got %s", show(path))
  end
  local parts = { path:match("^/") }
  for part in path:gmatch("[^/]+") do
    parts[#parts + 1] = part ~= "." and part or nil
  end
  local plain = table.concat(parts, "/")
  if owners[plain] then
    local problem = "the sink %s has its queue in %s already; give this one another path"
    raise(problem, show(owners[plain]), show(path))
  end
  owners[plain] = sink
  return path
end

---Different names give different folders, and none leads out of its parent.
---@param sink string
---@return string
local function folder_name(sink)
  local name = sink:gsub("[^A-Za-z0-9._-]", function(char)
    return ("%%%02X"):format(char:byte())
  end)
  name = name:gsub("^%.", "%%2E")
  if #name > FOLDER_NAME_BYTES_MAX then
    raise("the sink's name is too long for a folder; shorten it, or set store_and_forward.path")
  end
  return name
end

---@param path any
---@param sink string
---@return string
local function queue_folder(path, sink)
  local folder, err
  if path == nil then
    folder, err = host.queue_folder(nil, folder_name(sink))
  else
    folder, err = host.queue_folder(claim_path(path, sink))
  end
  return folder or raise("%s", err) or ""
end

---@param value any
---@param default any
---@return any
local function or_default(value, default)
  if value == nil then
    return default
  end
  return value
end

---The part of a sink's spec that the option decides. See host/vm/manifest.c.
---@param options neap.StoreAndForwardOptions|false|nil
---@param spec { name: string, delivery: string }
---@return table?
function M.read(options, spec)
  if options == nil or options == false then
    return nil
  end
  check.options("store_and_forward", options, OPTIONS)
  if spec.delivery == "fire_and_forget" then
    raise('store_and_forward needs delivery = "wait_for_ack"; remove it, or "fire_and_forget"')
  end
  local bytes, interval = or_default(options.max_bytes, "1GiB"), options.retry_interval
  local when_full = or_default(options.when_full, "block")
  return {
    max_bytes = check.size("store_and_forward.max_bytes", bytes, 2 ^ 40),
    retry_ms = check.positive_duration("store_and_forward.retry_interval", or_default(interval, 5)),
    when_full = check.choice("store_and_forward.when_full", when_full, WHEN_FULL),
    path = queue_folder(options.path, spec.name),
  }
end

return M
