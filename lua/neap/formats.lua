---The options that choose how records are read and written. host/format/plain.h has the formats.

local check = require "neap.check"
local errors = require "neap.errors"
local json = require "neap.host.json"
local path = require "neap.path"

local raise, show = errors.raise, errors.show

local M = {}

---@alias neap.PlainFormat "json_object"|"json_array"|"json_object_line"|"csv"|"raw"

---By name, whether each format that can be read is plain.
M.READ = { cloudevents = false }

---By name, the host's number for each form of CloudEvent, and true for a plain format.
---@type table<string, integer|true>
M.WRITTEN = { ce_protobuf = 0, ce_json = 1, ce_binary = 2 }

for name in ("json_object json_array json_object_line csv raw"):gmatch("%S+") do
  M.READ[name], M.WRITTEN[name] = true, true
end

---Adds how a subscription reads its records to its spec.
---@param spec table
---@param options neap.SubscribeOptions
function M.read_subscription(spec, options)
  spec.format = options.format == nil and "cloudevents" or options.format
  local has_fields = check.choice("format", spec.format, M.READ) and spec.format ~= "raw"
  for _, option in ipairs { "type_from", "id_from" } do
    if options[option] ~= nil and not has_fields then
      raise('%s needs a JSON or CSV format, such as format = "json_object"', option)
    elseif options[option] ~= nil then
      spec[option] = path.pointer(path.parse(option, options[option]))
    end
  end
end

---@param columns any
---@return string json
local function read_columns(columns)
  if type(columns) ~= "table" or #check.list("columns", columns) == 0 then
    raise('columns must list names, as in columns = { "id", "total" }; got %s', show(columns))
  end
  local seen = {}
  for _, name in ipairs(columns) do
    if seen[check.text("a column's name", name)] then
      raise("columns has %s twice; remove one", show(name))
    end
    seen[name] = true
  end
  local text, err = json.encode(columns)
  return text or raise("columns: %s", err) --[[@as string]]
end

---How records are written. host/vm/bind/publish/draft.c reads these from a draft.
---@class neap.Writing
---@field format integer?
---@field plain neap.PlainFormat?
---@field columns string? As JSON.
---@field spreadsheet 1?

---Adds how a message is written to its draft.
---@param draft neap.Draft|neap.Writing
---@param request neap.Request|neap.SinkOptions
---@param defaults neap.Writing? Its sink's.
function M.read_message(draft, request, defaults)
  local format = check.choice("format", request.format or "ce_protobuf", M.WRITTEN)
  if format == true then
    draft.plain = request.format
  else
    draft.format = format
  end
  if defaults and draft.plain == "csv" then
    draft.columns, draft.spreadsheet = defaults.columns, defaults.spreadsheet
  end
  if request.columns == nil and request.spreadsheet == nil then
    return
  elseif draft.plain ~= "csv" then
    raise('columns and spreadsheet are for format = "csv"; set that, or remove them')
  end
  draft.columns = request.columns ~= nil and read_columns(request.columns) or draft.columns
  if request.spreadsheet ~= nil then
    draft.spreadsheet = check.type("spreadsheet", request.spreadsheet, "boolean") and 1 or nil
  end
end

return M
