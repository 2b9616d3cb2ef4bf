-- CloudEvents as Kafka records, written and read without any of neap's code.
--
--   kafka.produce(topic, { events.record { id = "a", data = { n = 1 }, key = "k" } })
--   local event = events.decode(kafka.read(topic)[1]) -- id, type, ..., extensions, raw, data

local json = require("dkjson")
local kafka = require("support.kafka")
local tablex = require("pl.tablex")

local M = {}

local RECORD_FIELDS = { "key", "partition", "timestamp", "headers" }
local ATTRIBUTES = tablex.makeset({
  "id",
  "source",
  "specversion",
  "type",
  "subject",
  "time",
  "datacontenttype",
  "dataschema",
})

-- A record in the JSON format. `fields` holds attributes, `data`, and the record's own fields.
function M.record(fields)
  local event = tablex.union({ specversion = "1.0", source = "spec", type = "test" }, fields)
  local record = {}
  for _, name in ipairs(RECORD_FIELDS) do
    record[name], event[name] = event[name], nil
  end
  record.headers =
    { { "content-type", "application/cloudevents+json" }, unpack(record.headers or {}) }
  record.value = json.encode(event)
  return record
end

-- The fields of `count` events with the ids "1", "2", ..., and whatever `more(n)` returns.
function M.numbered(count, more)
  local list = {}
  for n = 1, count do
    list[n] = tablex.union({ id = tostring(n) }, more and more(n) or {})
  end
  return list
end

-- A record for the schedules topic that has `event` delivered to `topic` at the Unix time `due`.
function M.schedule(schedule_id, topic, due, event)
  local record = M.record(event or { id = schedule_id })
  record.key = schedule_id
  for _, header in ipairs({
    { "kind", "schedule" },
    { "schedule-version", "2" },
    { "not-before", M.time(due) },
    { "target-topic", topic },
    { "target-key", schedule_id },
    { "attempt", "1" },
  }) do
    table.insert(record.headers, { "protoutil-pubsub-" .. header[1], header[2] })
  end
  return record
end

local function varint(bytes, at)
  local value, scale = 0, 1
  repeat
    local byte = assert(bytes:byte(at), "truncated protobuf")
    value, scale, at = value + (byte % 128) * scale, scale * 128, at + 1
  until byte < 128
  return value, at
end

-- A protobuf message as { [field number] = last value }, and as a list of { number, value }.
local function message(bytes)
  local last, all, at = {}, {}, 1
  while at <= #bytes do
    local tag, value
    tag, at = varint(bytes, at)
    value, at = varint(bytes, at)
    if tag % 8 == 2 then
      value, at = bytes:sub(at, at + value - 1), at + value
    else
      assert(tag % 8 == 0, "the envelope has no fixed-width fields")
    end
    last[math.floor(tag / 8)] = value
    table.insert(all, { math.floor(tag / 8), value })
  end
  return last, all
end

local function attribute_value(bytes)
  local kind, value = next((message(bytes)))
  if kind == 1 then
    return value ~= 0
  elseif kind == 7 then
    local time = message(value)
    return M.time(time[1] or 0, time[2] or 0)
  end
  return value
end

local function from_protobuf(record)
  local fields, all = message(record.value)
  local attributes =
    { id = fields[1], source = fields[2], specversion = fields[3], type = fields[4] }
  for _, field in ipairs(all) do
    if field[1] == 5 then
      local entry = message(field[2])
      attributes[entry[1]] = attribute_value(entry[2])
    end
  end
  return attributes, fields[6] or fields[7] or (fields[8] and message(fields[8])[2])
end

local function from_json(record)
  local attributes = assert(json.decode(record.value, 1, json.null))
  local data = attributes.data
  attributes.data = nil
  local is_json = (attributes.datacontenttype or "json"):find("json")
  return attributes, data ~= nil and is_json and json.encode(data) or data
end

local function from_headers(record)
  local attributes = { datacontenttype = kafka.header(record, "content-type") }
  for _, header in ipairs(record.headers) do
    if header[1]:find("^ce_") then
      attributes[header[1]:sub(4)] = header[2]
    end
  end
  return attributes, record.value
end

-- Reads any of the three modes. `format` says which it was, by neap's name for it.
function M.decode(record)
  local content_type = kafka.header(record, "content-type") or ""
  local format, read = "ce_binary", from_headers
  if content_type:find("^application/cloudevents%+protobuf") then
    format, read = "ce_protobuf", from_protobuf
  elseif content_type:find("^application/cloudevents%+json") then
    format, read = "ce_json", from_json
  end
  local attributes, raw = read(record)
  local event = { format = format, extensions = {}, raw = raw }
  for name, value in pairs(attributes) do
    (ATTRIBUTES[name] and event or event.extensions)[name] = value
  end
  local is_json = raw and (event.datacontenttype or "json"):find("json")
  event.data = is_json and json.decode(raw, 1, nil, nil) or raw
  return event
end

function M.ids(records)
  return tablex.imap(function(record)
    return M.decode(record).id
  end, records)
end

-- RFC 3339 in UTC, with 0, 3, 6 or 9 decimals. Without `nanoseconds`, rounds up to a millisecond.
function M.time(seconds, nanoseconds)
  if not nanoseconds then
    local milliseconds = math.ceil(seconds * 1000)
    seconds, nanoseconds = math.floor(milliseconds / 1000), milliseconds % 1000 * 1e6
  end
  local fraction = (".%09d"):format(nanoseconds)
  for _ = 1, 3 do
    fraction = fraction:gsub("%.?000$", "")
  end
  return os.date("!%Y-%m-%dT%H:%M:%S", seconds) .. fraction .. "Z"
end

return M
