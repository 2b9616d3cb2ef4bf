---`neap tail`: prints a topic's records, decoded, as one JSON object a line.

local check = require "neap.check"
local cluster = require "neap.commands.cluster"
local commands = require "neap.commands"
local errors = require "neap.errors"
local events = require "neap.host.event"
local formats = require "neap.formats"
local host = require "neap.host"
local input = require "neap.commands.input"
local json = require "neap.host.json"
local native = require "neap.host.command"
local offsets = require "neap.commands.offsets"
local proto = require "neap.proto"
local reader = require "neap.host.reader"
local task = require "neap.task"
local value = require "neap.value"

local LINE = '{"topic":%s,"partition":%d,"offset":%s,"timestamp":%s,"key":%s,"headers":%s%s%s}'

local STARTS_AT_END = { beginning = false, ["end"] = true }

---JSON holds only text, so other bytes show as U+FFFD.
---@param bytes any
---@return any
local function as_text(bytes)
  return type(bytes) == "string" and host.clean_text(bytes) or json.null
end

---A protobuf payload is shown as ProtoJSON. One that cannot be stays in base64, beside the cause.
---@param event neap.Event
---@param is_raw boolean Whether to show its bytes as text, if they are.
---@return string? text
---@return string? err
local function format_event(event, is_raw)
  local schema = events.schema(event)
  local data, data_err
  if schema then
    data, data_err = proto.api.to_json(schema, event.raw or "")
  elseif is_raw and event.raw and host.is_utf8(event.raw) then
    data = json.encode(event.raw)
  end
  local text, err = events.to_json(event, data)
  -- A JSON payload is as its producer laid it out. No JSON string holds a bare line break.
  text = text and text:gsub("[\r\n][ \t\r\n]*", "")
  return text, err or data_err and ("cannot decode the payload as %s: %s"):format(schema, data_err)
end

---@param record neap.ReadRecord
---@param is_raw boolean
---@return string
local function format(record, is_raw)
  local headers = {}
  for name, header in pairs(record.headers) do
    headers[as_text(name)] = as_text(header)
  end
  local event, err = nil, record.error
  if record.event then
    event, err = format_event(record.event, is_raw)
  end
  return LINE:format(
    json.encode(record.topic),
    record.partition,
    json.encode(record.offset),
    json.encode(as_text(record.timestamp)),
    json.encode(as_text(record.key)),
    json.encode(headers),
    event and ',"event":' .. event or "",
    err and ',"error":' .. json.encode(as_text(err)) or ""
  )
end

local function wait()
  commands.flush()
  reader.wait()
  local ok, err = task.wait()
  if not ok then
    commands.fail(err)
  end
end

---@param extent neap.Extent
---@param partition integer
---@param text string
---@return neap.Offset
local function read_offset(extent, partition, text)
  local offset, first, last = offsets.read(text), extent.firsts[partition], extent.ends[partition]
  if not offset or (type(offset) ~= type(last) and offset ~= 0 and last ~= 0) then
    errors.raise(
      "--offset must be an offset such as %s, got %s",
      value.str(last),
      errors.show(text)
    )
  elseif offsets.less(last, offset) then
    commands.fail(("partition %d ends at offset %s"):format(partition, value.str(last)))
  elseif offsets.less(offset, first) then
    commands.note(("the records before offset %s have been deleted"):format(value.str(first)))
  end
  return offsets.max(offset --[[@as neap.Offset]], first)
end

---@param topic string
---@param arguments table<string, string>
---@return boolean|neap.Offsets from As the reader takes it.
---@return integer? since_ms
local function find_start(topic, arguments)
  local from = arguments.from or "beginning"
  local from_end = STARTS_AT_END[from]
  local since_ms = from_end == nil and input.past_time("--from", from, "beginning, end") or nil
  local partition = arguments.partition and input.integer("--partition", arguments.partition, 0)
  if not (since_ms or partition or arguments.offset) then
    return from_end
  end
  local extent, reason = cluster.extent(topic)
  if not extent then
    commands.fail(reason --[[@as string]])
  end
  ---@cast extent -nil
  local last = extent.partition_count - 1
  if partition and partition > last then
    commands.fail(("%s has only the partitions 0 to %d"):format(topic, last))
  elseif arguments.offset and not partition and last > 0 then
    errors.raise("--offset needs --partition, since %s has the partitions 0 to %d", topic, last)
  elseif arguments.offset then
    return { [partition or 0] = read_offset(extent, partition or 0, arguments.offset) }
  end
  local starts = since_ms and cluster.offsets_at(extent, since_ms)
    or from_end and extent.ends
    or extent.firsts
  return partition and { [partition] = starts[partition] } or starts, since_ms
end

---@type neap.Command
return function(arguments)
  local topic = check.topic("the topic", arguments.topic)

  local codec = check.choice("--format", arguments.format or "cloudevents", formats.READ)
  local left = arguments.count and input.integer("--count", arguments.count, 0) or math.huge
  local from, since_ms = find_start(topic, arguments)
  local has_begun = {} -- By partition: a record from that time on has come.
  native.on_interrupt("succeed")
  assert(reader.open(topic, from))
  wait()
  while left > 0 do
    local record, is_at_end = reader.next(false, codec.name)
    if record then
      if not since_ms or has_begun[record.partition] or (record.timestamp_ms or 0) >= since_ms then
        has_begun[record.partition] = true
        commands.print(format(record, codec.name == "raw"))
        left = left - 1
      end
    elseif is_at_end and arguments.exit then
      return
    else
      wait()
    end
  end
end
