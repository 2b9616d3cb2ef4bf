---How a command reaches a group's workers through the control topic, and hears their replies.
---host/consume/operator.c is the other end.
local check = require "neap.check"
local cluster = require "neap.commands.cluster"
local commands = require "neap.commands"
local control = require "neap.commands.control"
local host = require "neap.host"
local native = require "neap.host.command"
local neap = require "neap"
local offsets = require "neap.commands.offsets"
local output = require "neap.commands.output"
local task = require "neap.task"

local M = {}

local POLL_SECONDS = 0.2

---A worker looks for commands every second. One that is no member, since it lists its partitions or
---reads another cluster, is known only by a reply within this time.
local NOTICE_SECONDS = 3

---How long a command stands beyond its wait, should its author die or a host's clock be ahead.
local GRACE_MS = 60000

---@class neap.Steering
---@field group string
---@field records table<string, table> The control topic's, as last read.
---@field private wait_ms integer
local Steering = {}
Steering.__index = Steering

---@class neap.Replies
---@field count integer Of the workers that have done it.
---@field busy integer Of those that are still at it.
---@field silent integer Of the group's members that have not replied.
---@field events integer
---@field probing boolean? A worker's breaker is open.

---@param key string
---@param record table?
function Steering:write(key, record)
  if record then
    record.group = self.group
  end
  local err = control.write(host.control_topic, key, record)
  if err then
    commands.fail(output.safe(("cannot write to %s: %s"):format(host.control_topic, err)))
  end
end

---@param id string
---@return neap.Replies
function Steering:read_replies(id)
  self.records = control.read(host.control_topic)
  local replies, prefix = { count = 0, busy = 0, events = 0 }, "reply/" .. id .. "/"
  for key, reply in pairs(self.records) do
    if key:sub(1, #prefix) == prefix then
      replies.count = replies.count + (reply.done and 1 or 0)
      replies.busy = replies.busy + (reply.done and 0 or 1)
      replies.events = replies.events + (tonumber(reply.events) or 0)
      replies.probing = replies.probing or reply.probing
    end
  end
  return replies
end

---Removes a command with its replies, and whatever earlier commands have left behind.
---@param id string
function Steering:withdraw(id)
  self:write("command/" .. id, nil)
  local now_ms, records = host.now() * 1000, self.records
  records["command/" .. id] = nil
  for key, record in pairs(records) do
    local asked = key:match("^reply/([^/]+)/")
    local has_expired = type(record.expires) == "number" and record.expires < now_ms
    if has_expired or (asked and not records["command/" .. asked]) then
      self:write(key, nil)
    end
  end
end

---@param id string
---@param action string
---@return neap.Replies
function Steering:await(id, action)
  local began, had_members = host.monotonic(), false
  while true do
    local members = assert(cluster.members(self.group)).count
    local replies = self:read_replies(id)
    local waited = host.monotonic() - began
    had_members = had_members or members > 0
    -- Whoever has left is no member any more.
    replies.silent =
      math.max(members - replies.busy - (action == "leave" and 0 or replies.count), 0)
    local is_complete = replies.busy + replies.silent == 0
      and (had_members or waited > NOTICE_SECONDS)
    if is_complete or waited * 1000 > self.wait_ms then
      return replies
    elseif native.is_interrupted() then
      commands.fail("interrupted while waiting for the hosts")
    end
    neap.sleep(POLL_SECONDS)
  end
end

---Two that moved the same retries or offsets at once would each repeat the other's work.
---@param id string
---@param action string
function Steering:await_turn(id, action)
  local deadline = host.monotonic() + self.wait_ms / 1000
  while true do
    local records, places = control.read(host.control_topic)
    local is_first = true
    for key, other in pairs(records) do
      local is_rival = other.action == action and other.group == self.group
      if is_rival and (tonumber(other.expires) or 0) > host.now() * 1000 then
        is_first = is_first and not offsets.less(places[key], places["command/" .. id])
      end
    end
    if is_first then
      return
    elseif host.monotonic() > deadline or native.is_interrupted() then
      commands.fail("the same command is running elsewhere for this group; try again once it ends")
    end
    neap.sleep(POLL_SECONDS)
  end
end

---Has every worker of the group act, and waits until they have, or `--wait` is over.
---@param action "pause"|"resume"|"skip"|"retry"|"leave"
---@param meanwhile fun(replies: neap.Replies)? Runs while the command still stands, one at a time.
---@return neap.Replies
function Steering:ask(action, meanwhile)
  local id = neap.uuid()
  native.on_interrupt("note")
  commands.has_side_effects = true
  local expires = math.ceil(host.now() * 1000) + self.wait_ms + GRACE_MS
  self:write("command/" .. id, { action = action, expires = expires })
  local ok, result = task.protect(function()
    local replies = self:await(id, action)
    if meanwhile then
      self:await_turn(id, action)
      meanwhile(replies)
    end
    return replies
  end)
  self:withdraw(id)
  native.on_interrupt("fail")
  return ok and result or error(result.value, 0)
end

---Ends the command unless every worker has done as it was asked.
---@param replies neap.Replies
---@param outcome string What holds all the same.
function M.demand_all(replies, outcome)
  if replies.silent > 0 then
    local problem = "%s, but %s of the group did not reply; a host may be cut off or of an older "
      .. "release, or lack Read and Write on %s"
    commands.fail(
      output.safe(
        problem:format(outcome, output.count(replies.silent, "member"), host.control_topic)
      )
    )
  elseif replies.busy > 0 then
    local problem = "%s, but handlers are still running in %s; give a longer --wait to see them end"
    commands.fail(output.safe(problem:format(outcome, output.count(replies.busy, "worker"))))
  end
end

---@param records table<string, table>
---@return string
local function describe_groups(records)
  local groups = {}
  for _, key in ipairs(check.sorted_keys(records)) do
    groups[#groups + 1] = key:match("^group/(.+)")
  end
  return #groups > 0
      and "; those that it knows are " .. table.concat(groups, ", ", 1, math.min(#groups, 10))
    or ""
end

---Ends the command unless the hosts of this application run the group, or have.
---@param arguments table<string, string>
---@return neap.Steering
function M.open(arguments)
  local group = check.text("the group", arguments.group)
  local wait_ms = check.duration("--wait", arguments.wait)
  if not cluster.members(group) then
    commands.fail(
      "the broker of neap dev cannot carry commands to a host; use neap run on a cluster"
    )
  end
  local reason, is_missing = cluster.absence(host.control_topic)
  if reason and not is_missing then
    commands.fail(output.safe(reason))
  end
  local records = control.read(host.control_topic)
  if not records["group/" .. group] then
    local problem = "%s knows no group %s; give --app or --schedules-topic as the hosts have it%s"
    commands.fail(output.safe(problem:format(host.control_topic, group, describe_groups(records))))
  end
  return setmetatable({ group = group, records = records, wait_ms = wait_ms }, Steering)
end

return M
