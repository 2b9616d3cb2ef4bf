---Reads a group's committed state and timers from its state log, one partition at a time.

local check = require "neap.check"
local cluster = require "neap.commands.cluster"
local encoding = require "neap.encoding"
local errors = require "neap.errors"
local host = require "neap.host"
local json = require "neap.host.json"
local native = require "neap.host.state"
local reader = require "neap.host.reader"
local time = require "neap.time"

local M = {}

---@class neap.KeyState
---@field key string
---@field key_base64 string? If the key is not UTF-8.
---@field partition integer
---@field state any
---@field saved string?
---@field timer_count integer
---@field timers neap.Timer[] Soonest first.

---@type neap.Column[]
M.COLUMNS = {
  { name = "key" },
  { name = "key_base64", is_json_only = true },
  { name = "partition", is_number = true },
  { name = "saved" },
  { name = "timer_count", is_number = true },
  { name = "state", width_max = 100 },
  { name = "timers", is_json_only = true },
}

---@param group any
---@return neap.Extent
function M.extent(group)
  local topic = native.topic(check.text("the group", group))
  local extent = cluster.extent(topic)
  if not extent then
    errors.raise(
      "there is no topic %s, so the group has no state; neap lag lists the groups",
      topic
    )
  end
  return extent --[[@as neap.Extent]]
end

---@param partition integer
---@param key string
---@param saved neap.StateRecord?
---@param timers table<string, string>?
---@return neap.KeyState
local function describe(partition, key, saved, timers)
  local list = json.array()
  for _, text in pairs(timers or {}) do
    list[#list + 1] = json.decode(text)
  end
  table.sort(list, function(a, b)
    return a.at < b.at or (a.at == b.at and a.name < b.name)
  end)
  return {
    key = key,
    key_base64 = not host.is_utf8(key) and encoding.base64.encode(key) or nil,
    partition = partition,
    state = saved and json.decode(saved.data),
    saved = saved and time.format(saved.time_ms / 1000),
    timer_count = #list,
    timers = list,
  }
end

---Calls `visit` for each key there that has state or timers, in order, until it returns true.
---@param extent neap.Extent
---@param partition integer
---@param wanted string? The only key to look for.
---@param visit fun(found: neap.KeyState): boolean?
function M.each(extent, partition, wanted, visit)
  local states, timers, now_ms = {}, {}, native.now_ms()
  cluster.scan {
    topic = extent.topic,
    from = { [partition] = extent.firsts[partition] },
    to = extent.ends,
    label = "read",
    is_bare = true,
    on_record = function()
      local record = reader.state(wanted)
      if record and record.kind == "s" then
        local has_expired = record.ttl_ms > 0 and record.time_ms + record.ttl_ms <= now_ms
        states[record.key] = record.data and not has_expired and record or nil
      elseif record and record.kind == "t" then
        local own = timers[record.key] or {}
        own[record.name] = record.data
        timers[record.key] = next(own) and own or nil
      end
    end,
  }
  for key in pairs(timers) do
    states[key] = states[key] or false
  end
  for _, key in ipairs(check.sorted_keys(states)) do
    if visit(describe(partition, key, states[key] or nil, timers[key])) then
      return
    end
  end
end

return M
