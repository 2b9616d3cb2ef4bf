-- Seeded random messages of the schemas in this folder. Each is made twice over, with no help from
-- neap: as text for protoc, and as the Lua value that a script should see.
--
--   local text, value, unused = random.batch(source, seed, count, neap)
--
-- `unused` lists the fields that no message set. One seed gives one batch, in any process.

local ffi = require("ffi")

local M = {}

local DEPTH_MAX = 3

local random = math.random

local function pick(list)
  return list[random(#list)]
end

-- Returns a file's messages (lists of fields) and enums (lists of names), by name.
local function parse(source)
  local types, open = {}, {}
  for line in source:gmatch("[^\n]+") do
    local scope = open[#open]
    local keyword, name = line:match("^%s*(%a+) (%w+) {")
    local group_label, group = line:match("(%a+) group (%w+) =")
    local key, item, map = line:match("map<(%w+), ([%w.]+)> ([%w_]+) =")
    local label, kind, field = line:match("^%s*(%a*) ([%w.]+) ([%w_]+) = %d")
    if keyword == "oneof" then
      table.insert(open, { type = scope.type, oneof = name })
    elseif keyword or group then
      if group then
        table.insert(scope.type, { label = group_label, kind = group, name = group:lower() })
      end
      types[name or group] = { is_enum = keyword == "enum", is_group = group ~= nil }
      table.insert(open, { type = types[name or group] })
    elseif line:find("^%s*}") then
      table.remove(open)
    elseif scope and scope.type.is_enum then
      table.insert(scope.type, line:match("[%u_]+"))
    elseif map then
      table.insert(scope.type, { label = "map", key = key, kind = item, name = map })
    elseif scope then
      assert(field, line)
      table.insert(scope.type, { label = label, kind = kind, name = field, oneof = scope.oneof })
    end
  end
  return types
end

-- Each maker returns a value's text, then the value.
local makers = {}

local function integer_maker(bits, is_signed)
  local box = ffi.typeof(is_signed and "int64_t" or "uint64_t")
  local narrow = ffi.typeof(("%sint%d_t[1]"):format(is_signed and "" or "u", bits))
  return function()
    local power = ffi.new("uint64_t", 2 ^ pick({ 0, 7, 14, 31, 32, 53, 63, random(0, 63) }))
    local noise = ffi.new("uint64_t", random(0, 2 ^ 31 - 1)) * 2 ^ 33 + random(0, 2 ^ 31 - 1)
    local number = pick({ power - 1, power, power + 1, -power, -power - 1, noise })
    number = box(narrow(number)[0])
    local is_exact = number <= 2 ^ 53 and (not is_signed or number >= -2 ^ 53)
    return tostring(number):match("^-?%d+"), is_exact and tonumber(number) or number
  end
end

for _, bits in ipairs({ 32, 64 }) do
  for name in ("int sint sfixed uint fixed"):gmatch("%a+") do
    makers[name .. bits] = integer_maker(bits, name ~= "uint" and name ~= "fixed")
  end
end

local function finite_double()
  local any = (random() - 0.5) * 10 ^ random(-300, 300)
  local number =
    pick({ 0, 0.1, -1, 2 ^ 53, 2 ^ 63, 1e19, 5e-324, 1.7976931348623157e308, any, any })
  return ("%.17g"):format(number), number
end

local function or_special(maker)
  return function()
    if random(4) > 1 then
      return maker()
    end
    local text = pick({ "inf", "-inf", "nan", "-0.0" })
    return text, tonumber(text)
  end
end

makers.double = or_special(finite_double)

-- Six digits always survive as a float, so they are also its shortest decimal.
makers.float = or_special(function()
  if random(8) == 1 then
    return "3.4028234e38", 3.4028235e38 -- protoc reads the latter as infinity.
  end
  local any = ("%de%d"):format(random(-999999, 999999), random(-37, 32))
  local text = pick({ "0", "0.1", "16777216", "1e-45", "1.1754944e-38", any, any, any })
  return text, tonumber(text)
end)

function makers.bool()
  local value = random(2) == 1
  return tostring(value), value
end

local function quote(bytes)
  return '"'
    .. bytes:gsub("[^%w./ ]", function(byte)
      return ("\\%03o"):format(byte:byte())
    end)
    .. '"'
end

local function string_maker(piece)
  return function()
    local pieces = {}
    for i = 1, pick({ 0, 1, 2, 3, 5, 8, 13, 130 }) do
      pieces[i] = piece()
    end
    return quote(table.concat(pieces)), table.concat(pieces)
  end
end

makers.string = string_maker(function()
  return pick({ "a", "Z", "7", " ", '"', "\\", "\n", "\0", "é", "日", "🙂" })
end)

makers.bytes = string_maker(function()
  return string.char(random(0, 255))
end)

local function known(name, maker)
  makers["google.protobuf." .. name] = maker
end

for name in ("Double Float Int32 Int64 UInt32 UInt64 Bool String Bytes"):gmatch("%w+") do
  known(name .. "Value", function()
    local text, value = makers[name:lower()]()
    return "{ value: " .. text .. " }", value
  end)
end

-- Returns nanoseconds, and their 0, 3, 6 or 9 decimals.
local function fraction()
  local nanos = pick({ 0, 1, 999999999, random(999) * 1e6, random(999999) * 1e3, random(1e9 - 1) })
  local decimals = (".%09d"):format(nanos):gsub("000$", ""):gsub("000$", ""):gsub("%.000$", "")
  return nanos, decimals
end

known("Timestamp", function()
  local seconds = pick({ 0, -1, -62135596800, 253402300799, random(-2e9, 2e9) })
  local nanos, decimals = fraction()
  local date = os.date("!*t", seconds)
  return ("{ seconds: %d nanos: %d }"):format(seconds, nanos),
    ("%04d%s%sZ"):format(date.year, os.date("!-%m-%dT%H:%M:%S", seconds), decimals)
end)

known("Duration", function()
  local seconds = pick({ 0, 1, 315576000000, random(1e9) })
  local nanos, decimals = fraction()
  local sign = seconds + nanos > 0 and pick({ "", "-" }) or ""
  return ("{ seconds: %s%d nanos: %s%d }"):format(sign, seconds, sign, nanos),
    ("%s%d%ss"):format(sign, seconds, decimals)
end)

known("FieldMask", function()
  return unpack(pick({
    { "{}", "" },
    { '{ paths: "a" }', "a" },
    { '{ paths: "user.display_name" paths: "line2" }', "user.displayName,line2" },
  }))
end)

known("Empty", function()
  return "{}", {}
end)

known("NullValue", function(state)
  return "NULL_VALUE", state.null
end)

local function make(state, kind, depth)
  return (makers[kind] or makers.declared)(state, depth, kind)
end

-- These two add to `parts`, the text of the message that has the field.
local function make_list(state, parts, name, kind, depth)
  local list = {}
  for i = 1, random(0, 3) do
    local text, value = make(state, kind, depth)
    table.insert(parts, name .. ": " .. text)
    list[i] = value
  end
  return list
end

local function make_map(state, parts, name, key_kind, kind, depth)
  local map = {}
  for _ = 1, random(0, 3) do
    local key_text, key = makers[key_kind]()
    if type(key) == "cdata" then
      key = key_text
    end
    if map[key] == nil then
      local text, value = make(state, kind, depth)
      table.insert(parts, ("%s { key: %s value: %s }"):format(name, key_text, text))
      map[key] = value
    end
  end
  return map
end

local function braces(parts)
  return "{ " .. table.concat(parts, " ") .. " }"
end

known("ListValue", function(state, depth)
  local parts = {}
  local list = make_list(state, parts, "values", "google.protobuf.Value", depth + 1)
  return braces(parts), state.array(list)
end)

known("Struct", function(state, depth)
  local parts = {}
  local map = make_map(state, parts, "fields", "string", "google.protobuf.Value", depth + 1)
  return braces(parts), map
end)

makers.finite = finite_double

local VALUE_KINDS = {
  { "null_value", "google.protobuf.NullValue" },
  { "number_value", "finite" },
  { "string_value", "string" },
  { "bool_value", "bool" },
  { "struct_value", "google.protobuf.Struct" },
  { "list_value", "google.protobuf.ListValue" },
}

known("Value", function(state, depth)
  local name, kind = unpack(VALUE_KINDS[random(depth > DEPTH_MAX + 2 and 4 or 6)])
  local text, value = make(state, kind, depth)
  return ("{ %s: %s }"):format(name, text), value
end)

-- protoc shows what an Any holds as bytes, so these hold no maps, whose order is free.
known("Any", function(state, depth)
  local name =
    pick({ "Scalars", "Lists", "Empty", "Duration", "Int64Value", "Any", "unknown", "unset" })
  if name == "unset" then
    return "{}", {}
  elseif name == "unknown" then
    local text, bytes = makers.bytes()
    return ('{ type_url: "example.com/other.Thing" value: %s }'):format(text),
      { ["@type"] = "example.com/other.Thing", ["@bytes"] = bytes }
  end
  local is_ours = state.types[name] ~= nil
  local full_name = (is_ours and "three." or "google.protobuf.") .. name
  local text, value = make(state, is_ours and name or full_name, depth)
  if not is_ours and name ~= "Empty" then
    value = { value = value }
  end
  value["@type"] = "type.googleapis.com/" .. full_name
  return ("{ [%s] %s }"):format(value["@type"], text), value
end)

local ZEROS = { string = "", bytes = "", bool = false }

-- What a field reads as when it is left out.
local function unset_value(state, field)
  local declared = state.types[field.kind]
  if field.label == "repeated" then
    return state.array({})
  elseif field.label == "map" then
    return {}
  elseif field.label ~= "" or field.oneof or field.kind:find("^google") then
    return nil
  elseif declared then
    return declared.is_enum and declared[1] or nil
  end
  local zero = ZEROS[field.kind]
  return zero == nil and 0 or zero
end

local function make_field(state, parts, field, depth)
  local declared = state.types[field.kind]
  local name = declared and declared.is_group and field.kind or field.name
  if field.label == "repeated" then
    return state.array(make_list(state, parts, name, field.kind, depth))
  elseif field.label == "map" then
    return make_map(state, parts, name, field.key, field.kind, depth)
  end
  local text, value = make(state, field.kind, depth)
  table.insert(parts, name .. ": " .. text)
  return value
end

function makers.declared(state, depth, kind)
  local declared = assert(state.types[kind], kind)
  if declared.is_enum then
    if state.has_open_enums and random(5) == 1 then
      local number = pick({ -7, 2, 1000 })
      return tostring(number), number
    end
    local name = pick(declared)
    return name, name
  end
  local parts, message, chosen = {}, {}, {}
  for _, field in ipairs(declared) do
    local chance = field.kind == "Node" and (depth < DEPTH_MAX and 0.25 or 0) or 0.4
    if field.label == "required" or (random() < chance and not chosen[field.oneof]) then
      local before = #parts
      message[field.name] = make_field(state, parts, field, depth + 1)
      chosen[field.oneof or field] = true
      field.is_used = field.is_used or #parts > before
    else
      message[field.name] = unset_value(state, field)
    end
  end
  return braces(parts), message
end

-- A caller that wants only the text leaves `neap` out.
function M.batch(source, seed, count, neap)
  math.randomseed(seed)
  local state = {
    types = parse(source),
    has_open_enums = source:find('syntax = "proto3"', 1, true),
    null = neap and neap.null or {},
    array = neap and neap.json.array or assert,
  }
  local lines, items, unused = {}, state.array({}), {}
  for i = 1, count do
    local text, value = make(state, "Node", 0)
    lines[i], items[i] = "items " .. text, value
  end
  for name, declared in pairs(state.types) do
    for _, field in ipairs(declared) do
      if not declared.is_enum and name ~= "Batch" and not field.is_used then
        table.insert(unused, name .. "." .. field.name)
      end
    end
  end
  return table.concat(lines, "\n"), { items = items }, unused
end

-- Says where two values first differ, if they do. It tells 0 from -0, a number from a boxed one,
-- and an array from an object.
function M.difference(expected, actual, path, json)
  if type(expected) ~= "table" or type(actual) ~= "table" then
    local function show(value)
      local format = type(value) == "number" and "%s %.17g" or "%s %q"
      local kind = type(value) == "cdata" and tostring(require("ffi").typeof(value)) or type(value)
      return format:format(kind, type(value) == "number" and value or tostring(value))
    end
    return show(expected) ~= show(actual)
        and ("%s: expected %s, got %s"):format(path, show(expected), show(actual))
      or nil
  end
  if (getmetatable(expected) == json.ARRAY) ~= (getmetatable(actual) == json.ARRAY) then
    return path .. ": only one is an array"
  end
  actual = json.with_nulls(actual)
  for _, side in ipairs({ expected, actual }) do
    for key in pairs(side) do
      if side == expected or rawget(expected, key) == nil then
        local inner = path .. "." .. tostring(key)
        local found = M.difference(rawget(expected, key), rawget(actual, key), inner, json)
        if found then
          return found
        end
      end
    end
  end
end

return M
