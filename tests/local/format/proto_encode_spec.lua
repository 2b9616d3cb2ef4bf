-- Encoding protobuf from Lua and from ProtoJSON: the forms that it takes, and what a refusal says.

local json = require("dkjson")
local neap = require("support.neap")
local scratch = require("support.scratch")
local utils = require("pl.utils")

-- A case's input is a Lua expression or JSON text. Its outcome is the `hex` of the bytes, the
-- ProtoJSON that they read `as`, or the end of the error that `fails` it.
local CASES = {}

local function case(promise, message, input)
  return function(outcome)
    table.insert(CASES, { promise = promise, message = message, input = input, outcome = outcome })
  end
end

local function refusal(what, message, input, text)
  case("refuses " .. what, message, input)({ fails = text })
end

local function from_json(text)
  return { json = text }
end

local NODE, SCALARS, LISTS = "three.Node", "three.Scalars", "three.Lists"
local MAPS, KNOWN = "three.Maps", "three.Known"

-- stylua: ignore start
case("writes fields by number, and leaves defaults out", SCALARS,
  "{ a_bool = true, a_int32 = 1, a_string = '', a_double = 0, a_color = 'COLOR_UNSET' }")
  { hex = "18016801" }
case("writes a default that has presence", "three.Optionals", "{ a_int32 = 0 }") { hex = "1800" }
case("writes negative zero", SCALARS, "{ a_float = tonumber('-0.0') }") { hex = "1500000080" }
case("packs a list unless the schema says not to", LISTS,
  "{ int32_list = { 1, 2 }, int32_unpacked = { 1, 2 }, bool_list = {} }")
  { hex = "1a020102980101980102" }
case("sorts a map by key", MAPS,
  "{ by_sint32 = { [1] = 0, [-1] = 0 }, by_string = { b = '', ab = '', a = '' } }")
  { hex = "2a04080110002a0408021000" .. "62050a01611200" .. "62060a0261621200" .. "62050a01621200" }
case("takes null for unset, but in a Value", KNOWN, "{ time = neap.null, value = neap.null }")
  { as = '{"value":null}' }
case("takes JSON names", NODE, "{ otherName = 'x', pickedNumber = 0 }")
  { as = '{"otherName":"x","pickedNumber":0}' }
case("takes 64-bit integers boxed or as text", SCALARS,
  "{ a_int32 = 5LL, a_int64 = '-9223372036854775808', a_uint64 = '18446744073709551615' }")
  { as = '{"aInt32":5,"aInt64":"-9223372036854775808","aUint64":"18446744073709551615"}' }
case("takes map keys boxed or as text", MAPS, "{ by_int64 = { [7LL] = '', ['-8'] = '' } }")
  { as = '{"byInt64":{"-8":"","7":""}}' }
case("takes seconds for times and durations", KNOWN,
  "{ time = 1700000000.1, times = { -0.25 }, span = -1.000000001 }")
  { as = '{"span":"-1.000000001s","time":"2023-11-14T22:13:20.100Z",'
    .. '"times":["1969-12-31T23:59:59.750Z"]}' }
case("takes any bytes in a proto2 string", "two.Defaults", [[{ a_string = "\255" }]])
  { hex = "7201ff" }
case("takes 128 levels", NODE, "nest(128)") { as = ('{"next":'):rep(127) .. "{}" .. ("}"):rep(127) }
case("takes ProtoJSON's other spellings", SCALARS, from_json [[{
  "a_int32": "1e2", "aInt64": 1e18, "aUint32": 7.0, "aDouble": "1.5", "aFloat": "-Infinity",
  "aBytes": "-_8", "aColor": 1, "aString": null }]])
  { as = '{"aBytes":"+/8=","aColor":"RED","aDouble":1.5,"aFloat":"-Infinity","aInt32":100,'
    .. '"aInt64":"1000000000000000000","aUint32":7}' }

refusal("a misspelt field", NODE, "{ children = { {}, { scalars = { a_strng = 'x' } } } }",
  'children[2].scalars.a_strng: three.Scalars has no such field (did you mean "a_string"?)')
refusal("a field like no other", NODE, "{ named = { x = { zzzzzz = 1 } } }",
  'named["x"].zzzzzz: three.Node has no such field; remove it, or add it to the schema')
refusal("both names of a field", NODE, "{ renamed = 'a', otherName = 'b' }",
  'three.Node: "renamed" and "otherName" are the same field; keep one')
refusal("two members of a oneof", NODE, "{ picked_number = 0, picked_node = {} }",
  'picked_number: "picked_node" is set too, and the oneof "choice" holds only one; unset either')
refusal("a missing required field", "two.Node", "{ id = 1, extra = {} }",
  "extra.label: two.Node.Extra requires this field; set it")
refusal("a string for a message", NODE, "{ next = 'x' }",
  "next: expected three.Node, got a string; give its fields by name")
refusal("a list for a message", NODE, "{ next = { {} } }",
  "next: expected three.Node, got a table with a number as a key; give its fields by name")
refusal("text for an integer", SCALARS, "{ a_int32 = '12 apples' }",
  "a_int32: expected int32, got a string; give a whole number, or a string of its decimal digits")
refusal("a fraction", SCALARS, "{ a_int64 = 1.5 }",
  "a_int64: expected int64, got a number with a fraction; give a whole number")
refusal("NaN for an integer", SCALARS, "{ a_int64 = 0 / 0 }",
  "a_int64: expected int64, got NaN; give a whole number")
refusal("too high an integer", SCALARS, "{ a_int32 = 2 ^ 31 }",
  "a_int32: the number is out of range for int32; give one from -2147483648 to 2147483647")
refusal("a negative unsigned integer", SCALARS, "{ a_uint64 = -1LL }",
  "a_uint64: the number is out of range for uint64; give one from 0 to 18446744073709551615")
refusal("text just below the lowest integer", SCALARS, "{ a_int64 = '-9223372036854775809' }",
  "out of range for int64; give one from -9223372036854775808 to 9223372036854775807")
refusal("a number that may have been rounded", SCALARS, "{ a_int64 = 2 ^ 53 + 2 }",
  "a_int64: a plain number beyond 2^53 may have been rounded; give a 64-bit integer, or a string "
    .. "of its decimal digits")
refusal("too high a float", SCALARS, "{ a_float = 1e39 }",
  "a_float: the number is out of range for float; give one from -3.4e38 to 3.4e38, or make the "
    .. "field a double")
refusal("text for a double", SCALARS, "{ a_double = '1' }",
  "a_double: expected double, got a string; give a number")
refusal("a number for a bool", SCALARS, "{ a_bool = 1 }",
  "a_bool: expected bool, got a number; give true or false")
refusal("a number for a string", SCALARS, "{ a_string = 1 }",
  "a_string: expected string, got a number; convert it with neap.str")
refusal("a function for bytes", SCALARS, "{ a_bytes = print }",
  "a_bytes: expected bytes, got a function; give a string")
refusal("a string that is not UTF-8", MAPS, [[{ by_int32 = { [-3] = "\255" } }]],
  "by_int32[-3]: the string is not UTF-8; encode it as base64 or hex, or make the field bytes")
refusal("a misspelt enum value", SCALARS, "{ a_color = 'LOWST' }",
  'a_color: three.Color has no value "LOWST" (did you mean "LOWEST"?)')
refusal("an enum value like no other", SCALARS, "{ a_color = 'mauve' }",
  'a_color: three.Color has no value "mauve"; give one that the schema declares')
refusal("a boolean for an enum", SCALARS, "{ a_color = true }",
  "a_color: expected three.Color, got a boolean; give the name or the number of one of its values")
refusal("a number that a closed enum lacks", "two.Node", "{ id = 1, size = 9 }",
  "size: two.Size has no value 9; give one that the schema declares")
refusal("a string for a list", LISTS, "{ string_list = 'x' }",
  "string_list: expected a list, got a string; put even a single item in a list")
refusal("a message for a list", NODE, "{ children = { renamed = 'x' } }",
  "children: expected a list, got a table with named keys; put even a single item in a list")
refusal("a list with a gap", LISTS, "{ int32_list = { 1, nil, 3 } }",
  "int32_list: the list's keys are not 1 to n; close its gaps")
refusal("null in a list", LISTS, "{ bool_list = { true, neap.null } }",
  "bool_list[2]: expected bool, got null; give true or false")
refusal("a list for a map", MAPS, "{ by_int32 = neap.json.array { 'x' } }",
  "by_int32: expected a map, got a list; give its values by their keys")
refusal("a number as a string key", MAPS, "{ by_string = { 'x' } }",
  "by_string.<key>: expected string, got a number; convert it with neap.str")
refusal("a key out of range", MAPS, "{ by_uint32 = { [-1] = 0 } }",
  "by_uint32.<key>: the number is out of range for uint32; give one from 0 to 4294967295")
refusal("one key in two forms", MAPS, "{ by_int32 = { [1] = 'a', ['1'] = 'b' } }",
  "by_int32[1]: the key is there twice, in two forms; keep one")
refusal("text that is no time", KNOWN, "{ times = { 'noon' } }",
  'times[1]: "noon" is not an RFC 3339 time; write one like 2030-01-31T09:30:00Z or '
    .. "2030-01-31T09:30:00.250+01:00")
refusal("milliseconds for a time", KNOWN, "{ time = 1.7e12 }",
  "time: the time is outside the years 1 to 9999; give Unix seconds, not milliseconds")
refusal("a table for a time", KNOWN, "{ time = { seconds = 1 } }",
  "time: expected google.protobuf.Timestamp, got a table; give an RFC 3339 time, or Unix seconds")
refusal("text that is no duration", KNOWN, "{ span = '5m' }",
  'span: "5m" is not a protobuf duration; write seconds, like "90s" or "1.5s", for at most '
    .. "10,000 years")
refusal("an endless duration", KNOWN, "{ span = math.huge }",
  "span: the number is out of range for a duration; give seconds, for at most 10,000 years")
case("keeps one message's unknown fields out of another", SCALARS,
  [[neap.proto.decode("three.Optionals", "\24\1\248\7\1")]]) { hex = "1801" }
refusal("a field mask that could not be read back", KNOWN, "{ mask = 'a_1' }",
  "mask: a '_' in a path must have a lower-case letter after it")
refusal("a list for a field mask", KNOWN, "{ mask = { 'a' } }",
  'mask: expected google.protobuf.FieldMask, got a list; give its paths, like "a.b,c"')
refusal("an integer that a Value would round", KNOWN, "{ object = { n = { 9007199254740993LL } } }",
  'object["n"][1]: expected google.protobuf.Value, got a 64-bit integer; give plain data, with '
    .. "integers beyond 2^53 as strings")
refusal("an Any with no type", KNOWN, "{ any = { a_bool = true } }",
  'any: an Any must name what it holds; set "@type" to the likes of '
    .. '"type.googleapis.com/acme.Order"')
refusal("an Any of an unknown type", KNOWN, "{ any = { ['@type'] = 'x/no.Such' } }",
  'any: no schema has the type "x/no.Such"; add its .proto file, or give the encoded message as '
    .. '"@bytes"')
refusal("fields beside an Any's value", KNOWN,
  "{ any = { ['@type'] = 'x/google.protobuf.Duration', seconds = 1 } }",
  'any: this Any takes only "@type" and "value"; remove its other keys')
refusal("a cycle", NODE, "cycle('next')", "next: the table contains itself; remove the cycle")
refusal("a cycle in a Value", KNOWN, "{ value = cycle('self') }",
  'value["self"]: the table contains itself; remove the cycle')
refusal("129 levels", NODE, "nest(129)",
  "next.(...).next: messages are nested more than 128 levels deep; flatten them")
refusal("more than a record holds", LISTS, "{ bytes_list = { BIG, BIG } }",
  "bytes_list[2]: the message grows larger than 16 MiB, the most that a record holds; split it")
refusal("bytes in JSON that are not base64", SCALARS, from_json '{"aBytes":"!"}',
  "aBytes: the string is not base64; in JSON, bytes must be")
refusal("a JSON array for a message", NODE, from_json '{"next":[]}',
  "next: expected three.Node, got a list; give its fields by name")
refusal("a JSON object for a list", NODE, from_json '{"children":{}}',
  "children: expected a list, got an object; put even a single item in a list")
refusal("a JSON number for a time", KNOWN, from_json '{"time":1}',
  "time: expected google.protobuf.Timestamp, got a number; give an RFC 3339 time")
-- stylua: ignore end

local PRELUDE = [[
  local neap = require "neap"
  neap.subscribe { group = "g", topics = { "t" } }:on("*", print)
  local BIG = ("x"):rep(9 * 2 ^ 20)
  local function nest(levels)
    return { next = levels > 1 and nest(levels - 1) or nil }
  end
  local function cycle(key)
    local value = {}
    value[key] = value
    return value
  end
  local function report(message, ok, result)
    local hex = ok and result:gsub(".", function(byte) return ("%02x"):format(byte:byte()) end)
    local as = ok and neap.proto.to_json(message, result)
    print(neap.json.encode { hex = hex, as = as, fails = not ok and tostring(result) })
  end
  local function encode(message, value)
    report(message, pcall(neap.proto.encode, message, value))
  end
  local function from_json(message, text)
    local bytes, err = neap.proto.from_json(message, text)
    report(message, bytes ~= nil, bytes or err)
  end
]]

describe("encoding protobuf", function()
  local reports

  setup(function()
    local lines = { PRELUDE }
    for _, each in ipairs(CASES) do
      local is_json = type(each.input) == "table"
      local call = is_json and "from_json(%q, %q)" or "encode(%q, %s)"
      table.insert(lines, call:format(each.message, is_json and each.input.json or each.input))
    end
    local folder = scratch.folder({
      ["main.lua"] = table.concat(lines, "\n"),
      ["three.proto"] = assert(utils.readfile("tests/support/proto/three.proto")),
      ["two.proto"] = assert(utils.readfile("tests/support/proto/two.proto")),
    })
    local result = neap.command({ "check", folder })
    assert.equal(0, result.code, result.errors)
    reports = result:reports()
    assert.equal(#CASES, #reports)
  end)

  for i, each in ipairs(CASES) do
    it(each.promise, function()
      local aspect, expected = next(each.outcome)
      local actual = assert(reports[i][aspect], json.encode(reports[i]))
      assert.equal(expected, aspect == "fails" and actual:sub(-#expected) or actual, actual)
    end)
  end
end)
