---A group's durable retries. Each is a pending schedule, and then a record of a retry topic.
local cluster = require "neap.commands.cluster"
local commands = require "neap.commands"
local common = require "neap.commands.schedules.common"
local host = require "neap.host"
local native = require "neap.host.schedules"
local offsets = require "neap.commands.offsets"
local output = require "neap.commands.output"
local task = require "neap.task"
local value = require "neap.value"

local M = {}

---One that is due this soon is left alone, since it might fire as well as its replacement.
local DUE_SOON_MS = 5000

---Calls `on_retry` with each that is pending, while its put is the reader's last record.
---@param group string
---@param on_retry fun(put: neap.Schedule, record: neap.ReadRecord)
local function each_pending(group, on_retry)
  local extent = cluster.extent(host.schedules_topic)
  if not extent then
    return
  end
  local scan, versions = native.scan(2 ^ 53), {}
  ---@param format string? Nil reads only positions.
  ---@param on_record fun(record: neap.ReadRecord)
  local function read_all(format, on_record)
    cluster.scan {
      topic = extent.topic,
      from = extent.firsts,
      to = extent.ends,
      label = "read",
      is_bare = not format,
      format = format,
      on_record = on_record,
    }
  end
  read_all(nil, function()
    native.read(scan)
  end)
  native.end_round(scan)
  for schedule in native.take, scan do
    if schedule.kind == "retry" and common.row(schedule).group == group then
      versions[schedule.id] = schedule.version
    end
  end
  if next(versions) then
    read_all("raw", function(record)
      local put = native.read_put()
      if put.due_ms and versions[put.id] == put.version then
        versions[put.id] = nil
        on_retry(put, record)
      end
    end)
  end
end

---Makes the pending ones due now.
---@param group string
---@return integer count
function M.hurry(group)
  local count = 0
  if assert(cluster.members(group .. ".__retry")).count == 0 then
    return count
  end
  each_pending(group, function(put)
    count = count + 1
    if put.due_ms > common.now_ms() + DUE_SOON_MS then
      native.put(put.record, common.now_ms())
      local partition, cause = task.wait()
      if not partition then
        commands.fail(output.safe(("cannot move the retry %s: %s"):format(put.id, cause)))
      end
    end
  end)
  return count
end

---Whether the event that was first read at `origin` is yet to come back. The retry topics are read
---last, from where the group stood at first, so that one on its way there is not missed.
---@param group string
---@param origin neap.Skipped
---@return boolean
function M.has(group, origin)
  local positions, is_found = cluster.positions(group .. ".__retry"), false
  for _, held in ipairs(assert(cluster.members(group .. ".__retry")).held) do
    positions[held.topic] = positions[held.topic] or {}
  end
  ---@param record neap.ReadRecord
  local function examine(record)
    local headers = record.headers
    is_found = is_found
      or headers["neap-origin-group"] == group
        and headers["neap-origin-offset"] == value.str(origin.offset)
        and headers["neap-origin-partition"] == value.str(origin.partition)
        and host.short_topic(tostring(headers["neap-origin-topic"])) == origin.topic
  end
  each_pending(group, function(_, record)
    examine(record)
  end)
  for topic, committed in pairs(positions) do
    local extent, from = cluster.extent(topic), {}
    for partition, first in pairs(extent and extent.firsts or {}) do
      from[partition] = offsets.max(first, committed[partition] or first)
    end
    if extent and not is_found then
      cluster.scan {
        topic = topic,
        from = from,
        to = extent.ends,
        format = "raw",
        on_record = examine,
      }
    end
  end
  return is_found
end

return M
