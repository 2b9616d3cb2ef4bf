---What commands ask the cluster. Each call waits, and ends the command if it gets no answer.

local commands = require "neap.commands"
local host = require "neap.host"
local offsets = require "neap.commands.offsets"
local output = require "neap.commands.output"
local reader = require "neap.host.reader"
local admin = require "neap.host.admin"
local task = require "neap.task"

local M = {}

local PATIENCE_SECONDS = 2
local SILENCE_SECONDS_MAX = 30
local PAUSE_MS = 100

---@param purpose string
---@param cause string
local function fail(purpose, cause)
  commands.fail(output.safe(("cannot %s: %s"):format(purpose, cause)))
end

---Asks again for a moment after a failure, since a leader may be moving or a coordinator loading.
---@param purpose string
---@param question function One of the admin's.
---@param ... any Its arguments.
---@return any answer Nil, with the reason, if it is about something that is not there.
---@return string? reason
local function ask(purpose, question, ...)
  local deadline = host.monotonic() + PATIENCE_SECONDS
  while true do
    question(...)
    local answer, err, is_missing = task.wait()
    if answer or is_missing then
      return answer, err
    elseif host.monotonic() > deadline then
      fail(purpose, err)
    end
    host.sleep(PAUSE_MS)
    task.wait()
  end
end

---Like `ask`, for what must be there.
---@param purpose string
---@param question function
---@param ... any
---@return any answer
local function demand(purpose, question, ...)
  local answer, reason = ask(purpose, question, ...)
  return answer or fail(purpose, reason --[[@as string]])
end

---The offsets that a topic holds now: from `firsts` up to, but not including, `ends`.
---@class neap.Extent
---@field topic string
---@field id string Empty if the broker has no ids.
---@field partition_count integer
---@field firsts neap.Offsets
---@field ends neap.Offsets

---@param topic string
---@return neap.Extent? extent
---@return string? reason The topic does not exist.
function M.extent(topic)
  local purpose = "look at " .. topic
  local found, reason = ask(purpose, admin.topic, topic)
  if not found then
    return nil, reason
  end
  local count = found.partition_count
  return {
    topic = topic,
    id = found.id,
    partition_count = count,
    firsts = demand(purpose, admin.offsets, topic, count, false),
    ends = demand(purpose, admin.offsets, topic, count, true),
  }
end

---Where the records from a time on begin. On a broker that cannot look times up, older records may
---follow.
---@param extent neap.Extent
---@param since_ms integer
---@return neap.Offsets
function M.offsets_at(extent, since_ms)
  local topic, count = extent.topic, extent.partition_count
  local found = demand("look at " .. topic, admin.offsets, topic, count, false, since_ms)
  for partition, last in pairs(extent.ends) do
    found[partition] = offsets.read(found[partition]) or last
  end
  return found
end

---For a topic that a command can do without. An outage is left for the next question to meet.
---@param topic string
---@return string? reason It does not exist, or may not be read.
---@return boolean? is_missing
function M.absence(topic)
  admin.topic(topic)
  local found, reason, is_missing, is_denied = task.wait()
  if found and found.denies_read then
    return "this user lacks Read on " .. topic, false
  end
  return (is_missing or is_denied) and reason or nil, is_missing
end

---@return string[]? groups
---@return string? reason The broker cannot tell.
function M.groups()
  return ask("list the groups", admin.groups)
end

---@class neap.Members
---@field count integer
---@field held neap.Position[] The partitions that they read. Perhaps none during a rebalance.

---@param group string
---@return neap.Members? members
---@return string? reason The broker cannot tell.
function M.members(group)
  return ask("look at the group " .. group, admin.members, group)
end

---A group's committed offsets, by topic.
---@param group string
---@param extent neap.Extent? To ask about only that topic.
---@return table<string, neap.Offsets> offsets
---@return table<string, table<integer, integer>> waiting Events in the state log, likewise.
function M.positions(group, extent)
  local topic, partitions = extent and extent.topic, extent and extent.ends
  local found = demand("read the offsets of " .. group, admin.positions, group, topic, partitions)
  local topics, waiting = {}, {}
  for _, position in ipairs(found) do
    waiting[position.topic] = waiting[position.topic] or {}
    waiting[position.topic][position.partition] = position.waiting
    topics[position.topic] = topics[position.topic] or {}
    topics[position.topic][position.partition] = position.offset
  end
  return topics, waiting
end

---Commits for a group that has no members.
---@param group string
---@param topic string
---@param positions neap.Offsets
function M.store(group, topic, positions)
  demand("commit to the group " .. group, admin.store, group, topic, positions)
end

---Where offsets are text: how many batches a partition has from one on.
---@param topic string
---@param partition integer
---@param from neap.Offset
---@return integer
function M.batches(topic, partition, from)
  return demand("look at " .. topic, admin.batches, topic, partition, from)
end

---@param topic string
---@param open neap.Offsets The partitions that are still being read.
---@param heard_at number When the last record came.
local function wait_for_records(topic, open, heard_at)
  if host.monotonic() - heard_at > SILENCE_SECONDS_MAX then
    fail("read " .. topic, "the broker has stopped sending its records")
  end
  reader.wait(PAUSE_MS, open)
  local ok, err = task.wait()
  if not ok then
    fail("read " .. topic, err)
  end
end

---@class neap.Scan
---@field topic string
---@field from neap.Offsets The partitions to read, each from this offset.
---@field to neap.Offsets Up to this one.
---@field label string? For showing progress.
---@field whole { done: number, total: number }? Of a longer job, when this scan begins.
---@field format string? How each record's event is read. By default as a CloudEvent.
---@field is_bare boolean? Records have only `partition`, `offset` and `timestamp_ms`.
---@field on_record fun(record: neap.ReadRecord): boolean? True skips the rest of its partition.
---@field should_stop (fun(): boolean)? Asked between records, and while none come.

---Reads committed records without joining a group.
---@param scan neap.Scan
---@return neap.Offsets reached In each partition, every record below this has been seen.
function M.scan(scan)
  local reached, open, done, total = {}, {}, 0, 0
  for partition, offset in pairs(scan.from) do
    reached[partition] = offset
    if offsets.less(offset, scan.to[partition]) then
      open[partition], total = offset, total + offsets.span(offset, scan.to[partition])
    end
  end
  if total == 0 then
    return reached
  elseif scan.whole then
    done, total = scan.whole.done, scan.whole.total
  end

  ---@param record neap.ReadRecord
  local function take(record)
    local partition, to = record.partition, scan.to[record.partition]
    local next_offset = offsets.min(offsets.after(record.offset), to)
    if (offsets.less(record.offset, to) and scan.on_record(record)) or next_offset == to then
      open[partition] = nil
    end
    done = done + (total < math.huge and offsets.span(reached[partition], next_offset) or 1)
    reached[partition] = next_offset
    if scan.label then
      output.progress(scan.label, done, total)
    end
  end

  ---A partition may end in offsets that are no records, such as a transaction's marker.
  local function take_ends()
    for partition, offset in pairs(reader.ends()) do
      if open[partition] then
        open[partition] = nil
        reached[partition] =
          offsets.max(reached[partition], offsets.min(offset, scan.to[partition]))
      end
    end
  end

  assert(reader.open(scan.topic, open))
  local heard_at = host.monotonic()
  while next(open) and not (scan.should_stop and scan.should_stop()) do
    local record = reader.next(scan.is_bare, scan.format)
    if not record then
      take_ends()
      if next(open) then
        wait_for_records(scan.topic, open, heard_at)
      end
    elseif open[record.partition] then
      take(record)
      heard_at = host.monotonic()
    end
  end
  if reader.close() then
    task.wait()
  end
  return reached
end

return M
