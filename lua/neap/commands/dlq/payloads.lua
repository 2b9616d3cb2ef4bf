---A dead letter's payload as a file that a person can edit, and back again.
local cluster = require "neap.commands.cluster"
local commands = require "neap.commands"
local errors = require "neap.errors"
local events = require "neap.host.event"
local input = require "neap.commands.input"
local json = require "neap.host.json"
local letters = require "neap.commands.dlq.letters"
local output = require "neap.commands.output"
local proto = require "neap.proto"
local value = require "neap.value"
local writer = require "neap.host.replay"

local M = {}

---@class neap.WholeLetter: neap.Letter
---@field bytes string The payload as it was sent.
---@field schema string? Its protobuf message, if --proto has that.
---@field is_protobuf boolean
---@field is_json boolean

---@param letter neap.Letter
---@param record neap.ReadRecord The one that the reader gave last.
---@return neap.WholeLetter
local function complete(letter, record)
  local whole = letter --[[@as neap.WholeLetter]]
  local event = not letter.format and record.event
  whole.bytes = (event and event.raw or not event and writer.value()) or ""
  if event then
    local schema, url = events.schema(event)
    local media_type = (event.datacontenttype or ""):lower()
    whole.schema = schema
    whole.is_protobuf = (schema or url or media_type:find("protobuf")) ~= nil
    whole.is_json = not whole.is_protobuf
      and (media_type == "" or media_type:find("json") ~= nil)
      and (media_type ~= "" or select(2, json.decode(whole.bytes)) == nil)
  else
    whole.is_json = letter.format == "json_object" or letter.format == "json_array"
  end
  return whole
end

---The newest letter that matches, which must be of the only event that does.
---@param extent neap.Extent
---@param filter neap.LetterFilter
---@param is_wanted (fun(letter: neap.Letter): boolean)?
---@return neap.WholeLetter?
function M.find(extent, filter, is_wanted)
  local newest, events_seen, names = nil, {}, {}
  cluster.scan {
    topic = extent.topic,
    from = extent.firsts,
    to = extent.ends,
    label = "read",
    on_record = function(record)
      local letter = letters.read(record)
      if not letters.matches(filter, letter) or (is_wanted and not is_wanted(letter)) then
        return
      end
      local name = ("%s of %s"):format(value.str(letter.type), value.str(letter.group))
      local source = record.event and record.event.source or ""
      if not events_seen[name .. source] then
        events_seen[name .. source] = true
        names[#names + 1] = ("%s at --letter %s"):format(name, letters.place(letter))
      end
      if not newest or (letter.time_ms or 0) >= (newest.time_ms or 0) then
        newest = complete(letter, record)
      end
    end,
  }
  if #names > 1 then
    local problem = "%d events have that id (%s); choose one with --letter, --group or --type"
    commands.fail(output.safe(problem:format(#names, table.concat(names, ", ", 1, 2))))
  elseif newest and newest.omitted_digest then
    local problem = "that letter was too large to hold its record; see neap tail %s --partition %s "
      .. "--offset %s"
    local topic, partition = newest.original_topic, newest.original_partition
    commands.fail(output.safe(problem:format(topic, partition, value.str(newest.original_offset))))
  end
  return newest
end

---A protobuf message is ProtoJSON, if its schema is known and it decodes.
---@param letter neap.WholeLetter
---@return string text
---@return string? note Why a protobuf message is left as bytes.
function M.to_text(letter)
  if not letter.schema then
    return letter.bytes,
      letter.is_protobuf and "the payload is protobuf; give --proto DIR to see it as JSON" or nil
  end
  local text, err = proto.api.to_json(letter.schema, letter.bytes)
  return text or letter.bytes, err and ("the payload is not %s: %s"):format(letter.schema, err)
end

---@param letter neap.WholeLetter
---@param text string From --file.
---@return string payload
function M.from_text(letter, text)
  if letter.schema then
    local bytes, err = proto.api.from_json(letter.schema, input.json("--file", text))
    if not bytes then
      errors.raise("--file is not %s in ProtoJSON: %s", letter.schema, err)
    end
    return bytes --[[@as string]]
  elseif letter.is_protobuf and type(json.decode(text)) == "table" then
    errors.raise("--file is JSON, and the payload is protobuf; give --proto DIR to convert it")
  end
  return letter.is_json and input.json("--file", text) or text
end

return M
