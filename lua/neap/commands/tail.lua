---`neap tail`: prints a topic's records, decoded, as one JSON object a line.

local check = require "neap.check"
local commands = require "neap.commands"
local events = require "neap.host.event"
local formats = require "neap.formats"
local host = require "neap.host"
local json = require "neap.host.json"
local native = require "neap.host.command"
local proto = require "neap.proto"
local reader = require "neap.host.reader"
local task = require "neap.task"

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

---@type neap.Command
return function(arguments)
  local topic = check.topic("the topic", arguments.topic)
  local from_end = check.choice("--from", arguments.from or "beginning", STARTS_AT_END)
  local codec = check.choice("--format", arguments.format or "cloudevents", formats.READ)
  local left = math.huge
  if arguments.count then
    left = check.integer("--count", tonumber(arguments.count) or arguments.count, 0, 2 ^ 53)
  end
  native.on_interrupt("succeed")
  assert(reader.open(topic, from_end))
  wait()
  while left > 0 do
    local record, is_at_end = reader.next(false, codec.name)
    if record then
      commands.print(format(record, codec.name == "raw"))
      left = left - 1
    elseif is_at_end and arguments.exit then
      return
    else
      wait()
    end
  end
end
