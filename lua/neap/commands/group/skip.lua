---`neap skip`: has one record dead-lettered in place of being handled.
local check = require "neap.check"
local cluster = require "neap.commands.cluster"
local commands = require "neap.commands"
local control = require "neap.commands.control"
local errors = require "neap.errors"
local host = require "neap.host"
local neap = require "neap"
local offsets = require "neap.commands.offsets"
local output = require "neap.commands.output"
local reader = require "neap.host.reader"
local retries = require "neap.commands.group.retries"
local state = require "neap.host.state"
local steering = require "neap.commands.group.steering"
local value = require "neap.value"

local LETTER_SECONDS = 3

---@class neap.Skipped
---@field topic string
---@field partition integer
---@field offset neap.Offset

---@param arguments table<string, string>
---@return neap.Skipped
local function read_record(arguments)
  local topic, partition, offset = (arguments.record or ""):match("^(.+)/(%d+)/([^/]+)$")
  offset = offsets.read(offset)
  if not offset or arguments.more then
    errors.raise(
      "skip takes a group and one record, as in: neap skip billing-workers invoices/2/1042"
    )
  end
  return {
    topic = host.short_topic(check.topic("the record's topic", topic)),
    partition = tonumber(partition),
    offset = offset,
  }
end

---@param extent neap.Extent
---@param record neap.Skipped
---@return boolean
local function exists(extent, record)
  local partition, offset, is_found = record.partition, record.offset, false
  local first, last = extent.firsts[partition], extent.ends[partition]
  if
    type(offset) == type(last)
    and not offsets.less(offset, first)
    and offsets.less(offset, last)
  then
    cluster.scan {
      topic = extent.topic,
      from = { [partition] = offset },
      to = { [partition] = offsets.after(offset) },
      is_bare = true,
      on_record = function(found)
        is_found = is_found or found.offset == offset
      end,
    }
  end
  return is_found
end

---@param group string
---@param record neap.Skipped
---@return boolean
local function is_in_state_log(group, record)
  local extent, keys = cluster.extent(state.topic(group)), {}
  if extent and extent.firsts[record.partition] then
    cluster.scan {
      topic = extent.topic,
      from = { [record.partition] = extent.firsts[record.partition] },
      to = extent.ends,
      label = "read",
      format = "raw",
      on_record = function(found)
        local entry = reader.state()
        if entry and entry.kind == "w" and entry.name == record.topic then
          keys[found.key] = entry.time_ms > 0 and entry.offset == record.offset or nil
        end
      end,
    }
  end
  return next(keys) ~= nil
end

---Ends the command if the group will never meet the record. Returns false if it waits for a
---durable retry.
---@param group string
---@param record neap.Skipped
---@param name string
---@return boolean is_ahead
local function check_ahead(group, record, name)
  local extent, reason = cluster.extent(record.topic)
  if not extent then
    commands.fail(output.safe(reason --[[@as string]]))
  end
  ---@cast extent -nil
  local positions, waiting = cluster.positions(group, extent)
  local committed = (positions[record.topic] or {})[record.partition]
  local is_read = positions[record.topic] ~= nil
  for _, held in ipairs(assert(cluster.members(group)).held) do
    is_read = is_read or held.topic == record.topic or held.topic == state.topic(group)
  end
  local last = extent.ends[record.partition]
  if last and last ~= 0 and type(last) ~= type(record.offset) then
    commands.fail(("the offsets of that topic are written like %s"):format(value.str(last)))
  elseif not is_read then
    commands.fail(output.safe(("%s does not read %s on this cluster"):format(group, record.topic)))
  elseif not (committed and offsets.less(record.offset, committed)) then
    if not exists(extent, record) then
      commands.fail(("there is no record %s"):format(name))
    end
    return true
  elseif waiting[record.topic][record.partition] > 0 and is_in_state_log(group, record) then
    return true
  elseif not retries.has(group, record) then
    commands.fail(output.safe(("%s is done with %s, so nothing was changed"):format(group, name)))
  end
  return false
end

---The worker that has written the dead letter gives the skip an expiry.
---@param key string
---@return boolean
local function is_carried_out(key)
  local deadline = host.monotonic() + LETTER_SECONDS
  repeat
    if (control.read(host.control_topic)[key] or {}).expires then
      return true
    end
    neap.sleep(0.2)
  until host.monotonic() > deadline
  return false
end

---@param group neap.Steering
---@param key string
---@param name string
local function undo(group, key, name)
  local skip = group.records[key]
  if not skip or skip.expires then
    local problem = skip and "%s has dead-lettered %s already; use neap dlq replay"
      or "%s has no skip of %s"
    commands.fail(output.safe(problem:format(group.group, name)))
  end
  group:write(key, nil)
  local outcome = ("%s no longer skips %s"):format(group.group, name)
  steering.demand_all(group:ask("skip"), outcome)
  commands.print(output.safe(outcome))
end

---@type neap.Command
return function(arguments)
  local record = read_record(arguments)
  local group = steering.open(arguments)
  local name = ("%s/%d/%s"):format(record.topic, record.partition, value.str(record.offset))

  local key = ("skip/%s/%s"):format(name, group.group)
  if arguments.undo then
    return undo(group, key, name)
  end
  local is_ahead = check_ahead(group.group, record, name)
  group:write(key, record)
  local replies = group:ask("skip")
  local outcome = "%s will dead-letter %s when its turn comes, unless it has been handled by then"
  if replies.count > 0 and is_carried_out(key) then
    outcome = "%s has dead-lettered %s"
  elseif not is_ahead then
    outcome = "%s will dead-letter %s when its retry comes back; neap retry brings it back now"
  end
  outcome = outcome:format(group.group, name)
  steering.demand_all(replies, outcome)
  commands.print(output.safe(outcome))
end
