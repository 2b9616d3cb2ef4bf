---Encodes a message's `data`. A forwarded one keeps its form, unless the script asks for another,
---and its very bytes, unless the script has changed its value.
---
---host/vm/bind/publish/draft_shortcut.c encodes the usual payload in the same way.

local errors = require "neap.errors"
local events = require "neap.host.event"
local formats = require "neap.formats"
local host = require "neap.host"
local json = require "neap.host.json"
local proto = require "neap.proto"
local task = require "neap.task"

local raise = errors.raise

local M = {}

-- As the host numbers them.
local DATA_NONE, DATA_BINARY, DATA_TEXT, DATA_JSON, DATA_PROTO = 0, 1, 2, 3, 4

---What a forwarded event said of its payload holds only if the script has not said it anew.
---@param draft neap.Draft
---@param name string
---@param default string
local function describe_payload(draft, name, default)
  if draft[name] == nil or (draft.base and draft[name] == events.attribute(draft.base, name)) then
    draft[name] = default
  end
end

---The size of each forwarded message in the encoding that neap gives it. With this, a script can
---forward a large one in many parts, and have it decoded only for the first.
---@type table<neap.Event, integer>
local received_sizes = setmetatable({}, { __mode = "k" })

---A message has many encodings, so a forwarded one is compared in the encoding that neap gives it.
---@param schema string
---@param data any
---@param base neap.Event?
---@return string
local function encode_message(schema, data, base)
  local bytes = proto.api.encode(schema, data)
  if not base or events.schema(base) ~= schema or (received_sizes[base] or #bytes) ~= #bytes then
    return bytes
  end
  local raw = base.raw or ""
  local received = bytes ~= raw and proto.api.decode(schema, raw)
  if not received then
    return bytes
  end
  local encoded = proto.api.encode(schema, received)
  received_sizes[base] = #encoded
  return encoded == bytes and raw or bytes
end

---@param draft neap.Draft
---@param schema string
---@param data any
local function draft_message(draft, schema, data)
  draft.data = encode_message(schema, rawequal(data, nil) and {} or data, draft.base)
  draft.data_kind, draft.type_url = DATA_PROTO, "type.googleapis.com/" .. schema
  describe_payload(draft, "datacontenttype", "application/protobuf")
  describe_payload(draft, "dataschema", schema)
  if events.encoding_of(draft.datacontenttype) == "json" then
    raise("schema writes protobuf, but datacontenttype is %s; remove one", draft.datacontenttype)
  end
end

---Only ce_protobuf has an Any, so the other formats name its message in `dataschema`.
---@param draft neap.Draft
---@param base neap.Event
local function name_message(draft, base)
  local _, type_url = events.schema(base)
  if type_url and draft.format ~= "ce_protobuf" then
    draft.dataschema = draft.dataschema or type_url:match("[^/]+$")
  end
end

---@param draft neap.Draft
---@param base neap.Event
---@return boolean
local function keeps_content_type(draft, base)
  return draft.datacontenttype == events.attribute(base, "datacontenttype")
end

---Whether a forwarded message has a new content type, which asks for JSON or plain bytes.
---@param draft neap.Draft
---@param base neap.Event
---@param data any
---@return boolean
local function leaves_protobuf(draft, base, data)
  if keeps_content_type(draft, base) then
    return false
  end
  local encoding = events.encoding_of(draft.datacontenttype)
  return encoding == "json" or (encoding == nil and type(data) == "string")
end

---Writes a forwarded message again in the form that it came in, if it is still to be one.
---@param draft neap.Draft
---@param base neap.Event
---@param data any
---@return boolean is_done
local function draft_same_message(draft, base, data)
  local schema, type_url = events.schema(base)
  if not schema or rawequal(data, nil) or leaves_protobuf(draft, base, data) then
    return false
  end
  draft.data = encode_message(schema, data, base)
  draft.data_kind, draft.type_url = type_url and DATA_PROTO or DATA_BINARY, type_url
  return true
end

---Whether a payload that is one JSON string, number or boolean still has that value.
---@param base neap.Event
---@param data any
---@return boolean
local function is_received_scalar(base, data)
  if type(data) == "table" or rawequal(data, nil) then
    return false
  end
  local raw = base.raw or ""
  return not raw:find("^%s*[[{]") and rawequal(data, (json.decode(raw)))
end

---Leaves the draft with no payload of its own if the forwarded event's will do.
---@param draft neap.Draft
---@param data any
local function draft_json(draft, data)
  local base = draft.base
  local event = base or task.context and task.context[1]
  local text, err, is_unchanged = events.encode_json(event, data, base ~= nil)
  if not text then
    raise("data: %s", err)
  elseif not (base and is_unchanged and keeps_content_type(draft, base)) then
    draft.data, draft.data_kind = text, DATA_JSON
    draft.datacontenttype = draft.datacontenttype or "application/json"
  end
end

---Gives a draft its payload, and the attributes that describe it.
---@param draft neap.Draft
---@param request neap.Request
---@param may_inherit boolean The request forwards an event, and its `data` has not been set.
function M.encode(draft, request, may_inherit)
  local base, data = draft.base, rawget(request, "data")
  local is_inherited = rawequal(data, nil) and may_inherit
  if request.schema ~= nil then
    if base and is_inherited then
      data = base.data
    end
    return draft_message(draft, request.schema, data)
  elseif base then
    name_message(draft, base)
  end
  local was_json = base ~= nil and events.has_json(base)
  if base and is_inherited then
    local is_converted = leaves_protobuf(draft, base, nil) and events.schema(base)
    if not is_converted and not events.is_changed(base, "data") then
      return
    end
    data = base.data
    if not was_json and type(data) == "string" and data == base.raw then
      return -- The same bytes keep their kind: binary, text or a protobuf message.
    elseif was_json and is_received_scalar(base, data) then
      return
    end
  end
  if base and draft_same_message(draft, base, data) then
    return
  elseif base and keeps_content_type(draft, base) then
    if type(data) ~= "string" and not was_json then
      draft.datacontenttype = nil -- What it was is no longer true.
    elseif type(data) == "string" and was_json and formats.WRITTEN[draft.format].is_plain then
      draft.datacontenttype, was_json = nil, false -- It is the record's text, not a JSON string.
    end
  else
    was_json = false
  end

  if rawequal(data, nil) then
    draft.data_kind = DATA_NONE
  elseif type(data) == "string" and not was_json then
    local is_text = events.encoding_of(draft.datacontenttype) ~= "protobuf" and host.is_utf8(data)
    draft.data, draft.data_kind = data, is_text and DATA_TEXT or DATA_BINARY
    if not base and not draft.datacontenttype then
      draft.datacontenttype = is_text and "text/plain" or "application/octet-stream"
    end
  else
    draft_json(draft, data)
  end
end

---The plain formats with rows take a protobuf payload as its ProtoJSON.
---@param draft neap.Draft
---@param schema string?
function M.to_json(draft, schema)
  local kind = draft.data_kind
  if schema and (kind == nil or kind == DATA_PROTO or kind == DATA_BINARY) then
    local text, err = proto.api.to_json(schema, draft.data or draft.base.raw or "")
    draft.data, draft.data_kind = text or raise("data: %s", err), DATA_JSON
  end
end

return M
