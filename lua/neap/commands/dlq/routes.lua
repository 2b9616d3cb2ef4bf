---Decides where a replay sends each dead letter, and makes sure that it would be read there.

local cluster = require "neap.commands.cluster"
local host = require "neap.host"
local neap = require "neap"
local writer = require "neap.host.replay"

local M = {}

local RETRY_SUFFIX = ".__retry"

---A worker joins and leaves its two groups at slightly different times.
local JOIN_GRACE_SECONDS = 2

local UNKNOWN_GROUP = "%s has no members and no offsets; if it is a broadcast, name a topic with "
  .. "--to TOPIC, and if it is a group that will come back, use --to %s"

---A broadcast's letters carry its name, but it is no group, and reads no retries.
---@param name string
---@return boolean
local function is_group(name)
  local members = cluster.members(name)
  if members and members.count > 0 then
    return true
  end
  -- The broker of neap dev can show neither members nor all of a group's offsets.
  return next((cluster.positions(name))) ~= nil or members == nil
end

---A group that is stopped is trusted to come back as it was. One that is running is asked.
---@param group string
---@param topic string
---@return boolean
local function may_read_retries(group, topic)
  local main, retry = cluster.members(group), cluster.members(group .. RETRY_SUFFIX)
  if not main or not retry then
    return true
  elseif retry.count == 0 then
    return main.count == 0
  end
  for _, held in ipairs(retry.held) do
    if held.topic == topic then
      return true
    end
  end
  return #retry.held == 0 -- It is rebalancing.
end

---@param topic string
---@param group string? Whose retry topic it is.
---@return string? blocked_reason
local function find_blocked_reason(topic, group)
  if not host.check_topic(topic) or not cluster.extent(topic) then
    return ("the topic %s does not exist"):format(topic)
  end
  local deadline = host.monotonic() + JOIN_GRACE_SECONDS
  while group and not may_read_retries(group, topic) do
    if host.monotonic() > deadline then
      return ("%s is running, but does not read the retry topic %s"):format(group, topic)
    end
    neap.sleep(0.25)
  end
end

---@param letter neap.Letter
---@return string
local function explain_no_route(letter)
  if letter.disposition == "parked" then
    return ("it is a parked schedule; to schedule it anew, use --to %s"):format(
      letter.original_topic
    )
  end
  return ("it names no group or retry topic; name a topic with --to TOPIC%s"):format(
    letter.original_topic
        and (" (all groups that read %s would get it there)"):format(letter.original_topic)
      or ""
  )
end

---@class neap.Route
---@field topic string
---@field is_retry boolean

---@param to string? The topic that the user named.
---@return fun(letter: neap.Letter): neap.Route?, string? route Or why there is none.
function M.new(to)
  local checked, is_known = {}, {}
  return function(letter)
    local group = letter.group
    local default = group and writer.default_retry_topic(group)
    local topic = to or group and letter.retry_topic or default
    if not topic then
      return nil, explain_no_route(letter)
    elseif group and topic == default then
      -- Every group reads that one, whatever its options, and the write creates it if need be.
      is_known[group] = is_known[group] or to or letter.retry_topic or is_group(group)
      if not is_known[group] then
        return nil, UNKNOWN_GROUP:format(group, default)
      end
      return { topic = topic, is_retry = true }
    end
    local is_retry = group ~= nil and topic == letter.retry_topic
    local key = is_retry and topic .. "/" .. group or topic
    if not checked[key] then
      local blocked_reason = find_blocked_reason(topic, is_retry and group or nil)
      if blocked_reason then
        return nil, blocked_reason .. "; name another with --to TOPIC"
      end
      checked[key] = { topic = topic, is_retry = is_retry }
    end
    return checked[key]
  end
end

return M
