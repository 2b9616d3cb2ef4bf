---Follows one id through the schedules topic and the history, and writes to where it is.
---
---Every partition is read: the topic may have grown, and other clients place keys in other ways.

local cluster = require "neap.commands.cluster"
local commands = require "neap.commands"
local common = require "neap.commands.schedules.common"
local host = require "neap.host"
local log = require "neap.log"
local native = require "neap.host.schedules"
local offsets = require "neap.commands.offsets"
local output = require "neap.commands.output"
local task = require "neap.task"

local M = {}

local POLL_MS = 250
local STALE_SECONDS = 1

---What one partition says of the id.
---@class neap.Place
---@field put neap.Schedule? The last, unless compaction has taken it.
---@field is_pending boolean
---@field version neap.Offset Of the put or the cancel that holds.
---@field ended_ms integer? When the record that ended `put` was written.
---@field cancelled_ms integer? When the last tombstone was written, if a client wrote it.
---@field fired table<neap.Offset, true> The versions that a scheduler has tombstoned.

---@class neap.Trail
---@field id string
---@field places table<integer, neap.Place> By partition.
---@field outcomes neap.Outcome[] In no order.
---@field private schedule_scan userdata
---@field private reached neap.Offsets
---@field private history_reached neap.Offsets
local Trail = {}
Trail.__index = Trail

---@private
---@param record neap.ReadRecord
function Trail:take(record)
  local is_applied, version, has_value, is_superseding, is_limited = native.read(self.schedule_scan)
  local is_clients = version == record.offset or is_limited
  local place = self.places[record.partition] or { is_pending = false, version = -1, fired = {} }
  self.places[record.partition] = place
  if not has_value and not is_clients then
    place.fired[version] = true
  end
  if not is_applied then
    return
  elseif has_value then
    place.put = native.read_put()
    place.put.written_ms = record.timestamp_ms
  else
    place.ended_ms = place.is_pending and record.timestamp_ms or place.ended_ms
    place.cancelled_ms = is_clients and not is_superseding and record.timestamp_ms or nil
  end
  place.is_pending, place.version = has_value, version
end

---@private
---@param topic string
---@param reached neap.Offsets Moved on.
---@param to neap.Offsets
---@param firsts neap.Offsets For the partitions that have not been read.
---@param on_record fun(record: neap.ReadRecord) For those with this id.
function Trail:scan(topic, reached, to, firsts, on_record)
  local from = {}
  for partition in pairs(to) do
    from[partition] = offsets.max(reached[partition] or 0, firsts[partition] or 0)
  end
  local now_reached = cluster.scan {
    topic = topic,
    from = from,
    to = to,
    label = topic,
    is_bare = true,
    on_record = function(record)
      if native.has_id(self.id) then
        on_record(record)
      end
    end,
  }
  for partition, offset in pairs(now_reached) do
    reached[partition] = offset
  end
end

---@private
---@param to neap.Offsets
---@param firsts neap.Offsets
function Trail:read_log_to(to, firsts)
  self:scan(host.schedules_topic, self.reached, to, firsts, function(record)
    self:take(record)
  end)
end

---Reads on to the end of the schedules topic, and once more if that took long.
function Trail:read_log()
  for _ = 1, 2 do
    local began = host.monotonic()
    local extent = common.extent(host.schedules_topic, "--schedules-topic")
    self:read_log_to(extent.ends, extent.firsts)
    if host.monotonic() - began < STALE_SECONDS then
      return
    end
  end
end

---Call it after `read_log`: a delivery's history is written before its tombstone.
function Trail:read_history()
  local extent = cluster.extent(native.history_topic)
  if extent then
    self:scan(extent.topic, self.history_reached, extent.ends, extent.firsts, function()
      local outcome = native.read_history()
      -- The schedule that replaced one has the last word on its id.
      self.outcomes[#self.outcomes + 1] = outcome and outcome.outcome ~= "replaced" and outcome
        or nil
    end)
  end
end

---Reads both topics until `is_settled` or the time is up, and at least once.
---@param wait_ms integer
---@param is_settled fun(): any
function Trail:watch(wait_ms, is_settled)
  local deadline
  while true do
    self:read_log()
    self:read_history()
    deadline = deadline or host.monotonic() + wait_ms / 1000
    if is_settled() or host.monotonic() >= deadline then
      return
    end
    host.sleep(POLL_MS)
    task.wait()
  end
end

---More than one only if clients have put the id in different partitions.
---@return neap.Schedule[]
function Trail:pending()
  local puts = {}
  for _, place in pairs(self.places) do
    puts[#puts + 1] = place.is_pending and place.put or nil
  end
  table.sort(puts, function(a, b)
    return a.partition < b.partition
  end)
  return puts
end

---@class neap.Written
---@field offset neap.Offset
---@field acknowledged_ms integer
---@field over neap.Place What the partition said just before it.

---A log has no conditional write, so this reads back to learn what the write replaced.
---@param action "cancel"|"put"
---@param put neap.Schedule
---@param due_ms integer?
---@return neap.Written
function Trail:write(action, put, due_ms)
  local partition = put.partition
  commands.has_side_effects = true
  log.debug("writing to the schedules topic", { action = action, partition = partition })
  native[action](put.record, due_ms)
  local ok, offset = task.wait()
  if not ok then
    local message = "cannot write to %s: %s; neap schedules show tells how the schedule stands"
    commands.fail(output.safe(message:format(host.schedules_topic, offset)))
  end
  local acknowledged_ms = common.now_ms()
  if offset == -1 then
    local message = "the write is in %s, but the broker does not say where; see neap schedules show"
    commands.fail(message:format(host.schedules_topic))
  end
  self:read_log_to({ [partition] = offset }, {})
  if offsets.less(self.reached[partition], offset) then
    local message = "the write is in %s, but an open transaction hides what it replaced"
    commands.fail(message:format(host.schedules_topic))
  end
  local over = {}
  for name, value in pairs(self.places[partition]) do
    over[name] = value
  end
  return { offset = offset, acknowledged_ms = acknowledged_ms, over = over }
end

---Reads the schedules topic, and not yet the history.
---@param id string
---@return neap.Trail
function M.read(id)
  common.note_former_topic()
  local trail = setmetatable({
    id = id,
    places = {},
    outcomes = {},
    schedule_scan = native.scan(0),
    reached = {},
    history_reached = {},
  }, Trail)
  trail:read_log()
  return trail
end

return M
