---Messages: from what a script passes, to the request that interceptors see, to the host's draft.
---
---host/vm/bind/publish/draft_shortcut.c gives the usual message the same defaults.

local check = require "neap.check"
local errors = require "neap.errors"
local events = require "neap.host.event"
local formats = require "neap.formats"
local host = require "neap.host"
local json = require "neap.host.json"
local payload = require "neap.payload"
local schedule_ids = require "neap.schedule_id"
local sinks = require "neap.sink"
local value = require "neap.value"

local raise, show = errors.raise, errors.show

local M = {}

---@class neap.Message
---@field type string?
---@field data any A string is the payload's bytes. Anything else is written as JSON.
---@field schema string? A protobuf message's full name, to write `data` as.
---@field id string|number? A UUID by default.
---@field source string? `--source` by default.
---@field subject string?
---@field time string|number? RFC 3339 or Unix seconds. Now by default.
---@field datacontenttype string?
---@field dataschema string?
---@field extensions table<string, string|number|boolean>?
---@field headers table<string, string|number|lightuserdata>?
---@field key string|number|false? By default `partitionkey`, else the id. False spreads evenly.
---@field partition integer?
---@field delay neap.Duration?
---@field not_before string|number? RFC 3339 or Unix seconds.
---@field schedule_id string|number? By default the id. It replaces a pending event with the same.
---@field format "ce_protobuf"|"ce_json"|"ce_binary"|neap.PlainFormat? A plain one writes `data`.
---@field columns string[]? For CSV: which fields, in what order. By default all, by name.
---@field spreadsheet boolean? For CSV: keeps text that looks like a formula as text.
---@field timeout neap.Duration? For `neap.publish`. `--publish-timeout` by default.

---@class neap.Request: neap.Message
---@field topic string
---@field sink string? The name of the sink that it goes through.

---A request that has been checked. host/vm/bind/publish/draft.c reads it.
---@class neap.Draft
---@field topic string? Nil for a cancel.
---@field id string?
---@field schedule_id string?
---@field schedule_id_origin integer? Nil if the script chose that id.
---@field [string] any

local OPTIONS = {}
for name in
  ([[type data schema id source subject time datacontenttype dataschema extensions headers key
  partition delay not_before schedule_id format columns spreadsheet timeout]]):gmatch("%S+")
do
  OPTIONS[name] = true
end

local ATTRIBUTES = { "id", "source", "type", "subject", "time", "datacontenttype", "dataschema" }

local RESERVED = { specversion = true, data = true, notbefore = true }
for _, name in ipairs(ATTRIBUTES) do
  RESERVED[name] = true
end

local INT32_MAX = 2 ^ 31 - 1

---The key under which a request holds the event that it forwards.
local BASE = {}

---The key under which it holds that event again, until its `data` is set: to nil, perhaps.
local PAYLOAD_OF = {}

---The key under which it holds the id that neap made up for it.
local NEW_ID = {}

---A forwarded payload is decoded only if an interceptor asks for it.
local Forward = {
  __index = function(request, name)
    if name == "data" and request[PAYLOAD_OF] then
      return request[PAYLOAD_OF].data
    end
  end,
  __newindex = function(request, name, item)
    if name == "data" then
      rawset(request, PAYLOAD_OF, nil)
    end
    rawset(request, name, item)
  end,
}

---@param name string
---@param source any
---@param target table
local function merge(name, source, target)
  if source ~= nil then
    for key, item in value.json.pairs(check.type(name, source, "table")) do
      target[key] = item
    end
  end
end

---@param request table
---@param options any
local function apply(request, options)
  check.options("a message", options, OPTIONS)
  for name, option in pairs(options) do
    if name == "extensions" or name == "headers" then
      merge(name, option, request[name])
    else
      request[name] = option
    end
  end
end

---@param request table
---@param event neap.Event
local function forward(request, event)
  for _, name in ipairs(ATTRIBUTES) do
    request[name] = event[name]
  end
  merge("extensions", event.extensions, request.extensions)
  request.extensions.notbefore = nil
  request.headers = json.with_nulls(events.record_field(event, "headers"))
  request.key = events.record_field(event, "key")
  request[BASE], request[PAYLOAD_OF] = event, event
  setmetatable(request, Forward)
end

---Carries the trace on, in whichever of the two places the handled event had it.
---@param request table
---@param received neap.Event
local function carry_trace(request, received)
  local extensions, headers = request.extensions, request.headers
  if extensions.traceparent ~= nil or headers.traceparent ~= nil then
    return
  end
  extensions.traceparent = events.attribute(received, "traceparent")
  if extensions.traceparent and extensions.tracestate == nil then
    extensions.tracestate = events.attribute(received, "tracestate")
  end
  headers.traceparent = events.header(received, "traceparent")
  if headers.traceparent and headers.tracestate == nil then
    headers.tracestate = events.header(received, "tracestate")
  end
end

---Builds a request, which shares no table but `data` with the script's own.
---@param target any
---@param message any
---@param options any
---@param context neap.Context? The calling handler's.
---@return neap.Request
function M.request(target, message, options, context)
  local request = { topic = target, extensions = {}, headers = {} }
  local sink = sinks.is_sink(target) and sinks.by_name[target.name]
  if sink then
    request.topic, request.sink, request.format = sink.spec.topic, sink.spec.name, sink.format
  end
  if events.is_event(message) then
    forward(request, message)
    if sink and sink.find_key then
      request.key = nil
    end
  elseif type(message) == "table" then
    apply(request, message)
  else
    raise("the message must be a table or a received event, got %s", show(message))
  end
  if options ~= nil then
    apply(request, options)
  end
  if request.id == nil then
    request.id = host.uuid()
    request[NEW_ID] = request.id
  end
  if request.source == nil then
    request.source = host.source
  end
  if context and type(context[1]) == "userdata" then -- A batch has no one trace.
    carry_trace(request, context[1])
  end
  return request
end

---Numbers become their exact text.
---@param name string
---@param item any
---@return string
local function text_of(name, item)
  local kind = type(item)
  if kind == "number" or kind == "cdata" then
    return value.str(item)
  elseif kind ~= "string" then
    raise("%s must be a string or a number, got %s", name, show(item))
  end
  return item
end

---@param name string
---@param item any
---@return string?
local function optional_string(name, item)
  if item == nil or item == json.null then
    return nil
  end
  return text_of(name, item)
end

---@param name string
---@param time any
---@return string|number?
local function optional_time(name, time)
  if time ~= nil and type(time) ~= "string" and type(time) ~= "number" then
    raise("%s must be RFC 3339 text or Unix seconds, got %s", name, show(time))
  end
  return time
end

---@param extensions any
---@param base neap.Event?
---@return table
local function draft_extensions(extensions, base)
  local drafted = {}
  for name, item in pairs(check.type("extensions", extensions, "table")) do
    local is_inherited = base and type(name) == "string" and events.attribute(base, name) ~= nil
    if not is_inherited and (type(name) ~= "string" or not name:find("^[a-z0-9]+$")) then
      raise("an extension's name must be lower-case letters and digits, got %s", show(name))
    elseif not is_inherited and RESERVED[name] then
      raise('"%s" cannot be an extension; set it as an option of the message', name)
    end
    local is_int32 = type(item) == "number" and item % 1 == 0 and item >= -INT32_MAX - 1
    if type(item) == "boolean" or (is_int32 and item <= INT32_MAX) then
      drafted[name] = item
    else
      drafted[name] = optional_string("the extension " .. name, item)
    end
  end
  return drafted
end

---@param headers any
---@return table
local function draft_headers(headers)
  local drafted = {}
  for name, item in value.json.pairs(check.type("headers", headers, "table")) do
    if type(name) ~= "string" or name:find("\0", 1, true) then
      raise("a header's name must be text, got %s", show(name))
    end
    local is_ready = type(item) == "string" or item == json.null
    drafted[name] = is_ready and item or text_of("the header " .. name, item)
  end
  return drafted
end

---@param draft neap.Draft
---@param request neap.Request
---@param group string? The calling handler's.
local function draft_schedule(draft, request, group)
  if request.delay ~= nil and request.not_before ~= nil then
    raise("a message has either delay or not_before; remove one")
  elseif request.delay == nil and request.not_before == nil then
    if request.schedule_id ~= nil then
      raise("schedule_id needs delay or not_before; add delay = 0 to send it at once")
    end
    return
  end
  draft.delay_ms = request.delay ~= nil and check.duration("delay", request.delay) or nil
  draft.not_before = optional_time("not_before", request.not_before)
  if request.schedule_id ~= nil then
    draft.schedule_id = text_of("schedule_id", request.schedule_id)
  elseif draft.base then
    local target = request.sink and "sink:" .. request.sink or draft.topic --[[@as string]]
    draft.schedule_id = schedule_ids.of_forward(draft.base, draft.id, group, target)
    draft.schedule_id_origin = schedule_ids.UNIQUE
  else
    local is_new = draft.id == request[NEW_ID]
    draft.schedule_id = draft.id
    draft.schedule_id_origin = is_new and schedule_ids.UNIQUE or schedule_ids.DEFAULT
  end
end

---Call it last: a forwarded payload that has been read must be compared with its bytes.
---@param draft neap.Draft
---@param request neap.Request
---@param sink neap.SinkEntry
local function draft_sink(draft, request, sink)
  local spec = sink.spec
  if draft.schedule_id and spec.brokers then
    local remedy = "delay the event on a topic of the host's, and forward it from there"
    raise("the sink %s is on another cluster, and takes no delay; %s", spec.name, remedy)
  end
  if not draft.schedule_id then -- The scheduler writes the others.
    draft.sink, draft.timeout_ms = spec.name, spec.publish_timeout_ms
  end
  if sink.find_key and request.key == nil then
    draft.key = sink.find_key(request.data)
  end
  if sink.is_hidden then
    draft.topic = sinks.HIDDEN_PREFIX .. draft.topic
  end
end

---Checks a request, as the interceptors have left it.
---@param request neap.Request
---@param group string? The calling handler's.
---@return neap.Draft
function M.draft(request, group)
  local base = rawget(check.type("ctx.request", request, "table"), BASE)
  local is_plain = (formats.WRITTEN[request.format] or {}).is_plain
  if request.type == nil and not is_plain then
    raise('a message needs a type, such as type = "invoice.created"')
  end
  local draft = {
    topic = check.text("the topic", request.topic),
    base = base,
    id = check.text("id", text_of("id", request.id)),
    source = check.text("source", request.source),
    type = not is_plain and check.text("type", request.type) or nil,
    subject = optional_string("subject", request.subject),
    time = optional_time("time", request.time),
    datacontenttype = optional_string("datacontenttype", request.datacontenttype),
    dataschema = optional_string("dataschema", request.dataschema),
    extensions = draft_extensions(request.extensions, base),
    headers = draft_headers(request.headers),
  }
  local sink = request.sink ~= nil and check.choice("sink", request.sink, sinks.by_name) or nil
  formats.read_message(draft, request, sink and sink.writing)
  if request.key ~= false then
    draft.key = optional_string("key", request.key)
      or optional_string("partitionkey", draft.extensions.partitionkey)
      or draft.id
  end
  if request.partition ~= nil then
    draft.partition = check.integer("partition", request.partition, 0, INT32_MAX)
  end
  payload.encode(draft, request, request[PAYLOAD_OF] ~= nil)
  if formats.WRITTEN[draft.format].has_fields then
    payload.to_json(draft, request.schema or base and events.schema(base))
  end
  draft_schedule(draft, request, group)
  if sink then
    draft_sink(draft, request, sink)
  end
  return draft
end

---@param schedule_id any
---@return neap.Draft
function M.cancel(schedule_id)
  return { schedule_id = text_of("the schedule id", schedule_id) }
end

return M
