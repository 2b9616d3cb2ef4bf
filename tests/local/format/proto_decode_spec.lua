-- Reading protobuf payloads: the mapping to Lua and to ProtoJSON, merging, and each failure.
-- Well-formed bytes come from protoc. The others are put together here.

local json = require("dkjson")
local neap = require("support.neap")
local process = require("support.process")
local scratch = require("support.scratch")
local utils = require("pl.utils")

local SCHEMAS = {
  ["new.proto"] = [[
    syntax = "proto3";
    import "google/protobuf/any.proto";
    import "google/protobuf/duration.proto";
    import "google/protobuf/field_mask.proto";
    import "google/protobuf/struct.proto";
    import "google/protobuf/timestamp.proto";
    import "google/protobuf/wrappers.proto";
    enum Colour { NONE = 0; RED = 1; }
    message Scalars {
      int32 i32 = 1; int64 i64 = 2; uint32 u32 = 3; uint64 u64 = 4; sint32 s32 = 5; sint64 s64 = 6;
      fixed32 f32 = 7; fixed64 f64 = 8; sfixed32 sf32 = 9; sfixed64 sf64 = 10; float real = 11;
      double wide = 12; bool flag = 13; string some_text = 14; bytes blob = 15; Colour colour = 900;
    }
    message Line { string sku = 1; int32 quantity = 2; }
    message Order {
      repeated Line lines = 1; repeated int32 sizes = 2; Line gift = 3; optional int32 rank = 4;
      oneof payer { string user = 5; Line voucher = 6; }
      map<string, string> labels = 7;
    }
    message Maps {
      map<sint64, string> signed = 1; map<uint64, Line> unsigned = 2; map<bool, Colour> flags = 3;
    }
    message Namesakes { int32 a = 1 [json_name = "x"]; int32 b = 2 [json_name = "x"]; int32 c = 3; }
    message Reals { repeated float narrow = 1; repeated double wide = 2; }
    message Node { Node next = 1; repeated int32 marks = 2; repeated Scalars rows = 3; }
    message Known {
      repeated google.protobuf.Timestamp times = 1; repeated google.protobuf.Duration spans = 2;
      google.protobuf.FieldMask mask = 3; google.protobuf.Value value = 4;
      repeated google.protobuf.Any held = 5; google.protobuf.Int64Value count = 6;
      google.protobuf.BytesValue blob = 7; google.protobuf.BoolValue flag = 8;
    }
  ]],
  ["old.proto"] = [[
    syntax = "proto2";
    enum Size { SMALL = 0; LARGE = 2; }
    message Twins { optional int32 foo_bar = 1; optional int32 fooBar = 2; optional int32 x = 3; }
    message Old {
      required int32 id = 1; optional sint32 limit = 2 [default = -7];
      optional string name = 3 [default = "none"]; optional Size size = 4;
      optional float rate = 5 [default = 0.1]; repeated Size sizes = 6;
      map<int32, Size> by_id = 7; repeated group Part = 8 { optional int32 weight = 9; }
    }
  ]],
}

-- A message of that many fields, which nests in its last: a map, as that takes the most stack.
local function wide_message(count)
  local text = ("message Wide%d {"):format(count)
  for i = 1, count - 1 do
    text = text .. (" int32 f%d = %d;"):format(i, i)
  end
  return text .. (" map<int32, Wide%d> next = %d; }"):format(count, count)
end

SCHEMAS["wide.proto"] = 'syntax = "proto3";' .. wide_message(48) .. wide_message(49)

local function byte_list(bytes)
  return table.concat({ bytes:byte(1, -1) }, " ")
end

local function protoc(name, text)
  local dir = scratch.folder(SCHEMAS)
  local command = "protoc --encode=" .. name .. " -I. new.proto old.proto >out"
  local child = process.spawn({ "sh", "-c", command }, { cwd = dir, stdin = text })
  assert.equal(0, child:wait(), table.concat(child.stderr, "\n"))
  return assert(utils.readfile(dir .. "/out", true))
end

local function varint(number)
  return number < 128 and string.char(number)
    or string.char(number % 128 + 128) .. varint(math.floor(number / 128))
end

-- A length-delimited field.
local function field(number, bytes)
  return varint(number * 8 + 2) .. varint(#bytes) .. bytes
end

local function nest(number, levels, bytes)
  for _ = 1, levels do
    bytes = field(number, bytes)
  end
  return bytes
end

-- Reports what `read` makes of each payload, spelling out what JSON would blur.
local SCRIPT = [[
  local neap = require "neap"
  local decode, encode, to_json = neap.proto.decode, neap.proto.encode, neap.proto.to_json
  local function plain(value)
    if type(value) == "table" then
      local copy = {}
      for key, item in neap.json.pairs(value) do
        local is_plain = type(key) == "string" or getmetatable(value)
        copy[is_plain and key or ("[%%s]"):format(tostring(key))] = plain(item)
      end
      return copy
    elseif value == neap.null then
      return "<null>"
    elseif type(value) == "cdata" or type(value) == "number" and value - value ~= 0 then
      return ("<%%s>"):format(tostring(value))
    end
    return value
  end
  local function read(name, bytes) %s end
  for i = 1, %d do
    local file = assert(io.open(%q .. i, "rb"))
    local value, err = read(%q, file:read("*a"))
    file:close()
    print(neap.json.encode { value = plain(value), err = err })
  end
  neap.subscribe { group = "g", topics = { "t" } }:on("*", print)
]]

-- Runs `body` on each payload, and returns its values and its errors.
local function read_all(name, payloads, body)
  local inputs, dir = scratch.folder() .. "/", scratch.folder(SCHEMAS)
  for i, bytes in ipairs(payloads) do
    scratch.write(inputs .. i, bytes)
  end
  body = body or "return decode(name, bytes)"
  scratch.write(dir .. "/main.lua", SCRIPT:format(body, #payloads, inputs, name))
  local result = neap.command({ "check", dir })
  assert.equal(0, result.code, result.errors)
  local values, errors, reports = {}, {}, result:reports()
  assert.equal(#payloads, #reports)
  for i, report in ipairs(reports) do
    values[i], errors[i] = report.value, report.err
  end
  return values, errors
end

local function read(name, bytes, body)
  local values, errors = read_all(name, { bytes }, body)
  assert.is_nil(errors[1])
  return values[1]
end

local TO_JSON = "return to_json(name, bytes)"
local ENCODED_AGAIN = [[
  local again = encode(name, assert(decode(name, bytes)))
  return table.concat({ again:byte(1, -1) }, " ")
]]

local function read_json(name, bytes)
  return (json.decode(read(name, bytes, TO_JSON), 1, "<null>"))
end

-- Each case is a payload, and a pattern for its error.
local function assert_refused(name, cases, body)
  local payloads = {}
  for i, case in ipairs(cases) do
    payloads[i] = case[1]
  end
  local values, errors = read_all(name, payloads, body)
  assert.same({}, values)
  for i, case in ipairs(cases) do
    assert.matches(case[2], errors[i])
    assert.not_matches("secret", errors[i])
  end
end

local EXTREMES = [[
  i32: -2147483648 i64: -9223372036854775808 u32: 4294967295 u64: 18446744073709551615
  s32: -2147483648 s64: -9007199254740992 f32: 4294967295 f64: 9007199254740993 sf32: -1
  sf64: 9007199254740992 real: 0.1 wide: -2.5e300 flag: true some_text: "é" blob: "a\0b?"
  colour: RED
]]

local MAPS = [[
  signed { key: -5 value: "near" } signed { key: -9007199254740993 value: "far" }
  unsigned { key: 18446744073709551615 value { quantity: 1 } } flags { key: true value: RED }
]]

local HELD = [[
  held { [type.googleapis.com/Line] { sku: "tea" } }
  held { [type.googleapis.com/google.protobuf.Duration] { seconds: 3 } }
  held { type_url: "example/Elsewhere" value: "abc" }
  held {}
]]

describe("decoding protobuf", function()
  it("reads every scalar exactly, boxing only integers beyond 2^53", function()
    assert.same({
      i32 = -2147483648,
      i64 = "<-9223372036854775808>",
      u32 = 4294967295,
      u64 = "<18446744073709551615>",
      s32 = -2147483648,
      s64 = -2 ^ 53,
      f32 = 4294967295,
      f64 = "<9007199254740993>",
      sf32 = -1,
      sf64 = 2 ^ 53,
      real = 0.1,
      wide = -2.5e300,
      flag = true,
      some_text = "é",
      blob = "a\0b?",
      colour = "RED",
    }, read("Scalars", protoc("Scalars", EXTREMES)))
  end)

  it("gives unset fields their defaults, unless they have presence", function()
    local body = "return neap.json.encode(decode(name, bytes))"
    assert.equal('{"labels":{},"lines":[],"sizes":[]}', read("Order", "", body))
    assert.equal(
      '{"blob":"","colour":"NONE","f32":0,"f64":0,"flag":false,"i32":0,"i64":0,"real":0,"s32":0,'
        .. '"s64":0,"sf32":0,"sf64":0,"some_text":"","u32":0,"u64":0,"wide":0}',
      read("Scalars", "", body)
    )
    assert.same({
      lines = {},
      sizes = {},
      labels = {},
      rank = 0,
      user = "",
      gift = { sku = "", quantity = 0 },
    }, read("Order", protoc("Order", 'rank: 0 user: "" gift {}')))
  end)

  it("reads a float as its shortest decimal", function()
    local text = [[
      narrow: [0.3, -1234.5677, 16777216, 1e-20, 1e-45, 3.4028235e38, 1e10, inf, nan]
      wide: [-inf, 0.1]
    ]]
    assert.same({
      narrow = { 0.3, -1234.5677, 16777216, 1e-20, 1e-45, 3.4028235e38, 1e10, "<inf>", "<nan>" },
      wide = { "<-inf>", 0.1 },
    }, read("Reals", protoc("Reals", text)))
  end)

  it("gives the number of a value that an open enum lacks", function()
    assert.equal(-3, read("Scalars", protoc("Scalars", "colour: -3")).colour)
  end)

  it("keys maps by value, and fills in what an entry leaves out", function()
    assert.same({
      signed = { ["[-5]"] = "near", ["-9007199254740993"] = "far" },
      unsigned = {
        ["18446744073709551615"] = { sku = "", quantity = 1 },
        ["[0]"] = { sku = "", quantity = 0 },
      },
      flags = { ["[true]"] = "RED", ["[false]"] = "NONE" },
    }, read("Maps", protoc("Maps", MAPS) .. field(2, "") .. field(3, "")))
  end)

  it("reads proto2 defaults through the metatable, and groups as messages", function()
    local bytes = protoc("Old", "id: 1 Part { weight: 4 } Part {}")
    assert.same(
      { id = 1, sizes = {}, by_id = {}, part = { { weight = 4 }, {} } },
      read("Old", bytes)
    )
    local body = [[
      local old = decode(name, bytes)
      return ("%s %s %s %s %s"):format(old.limit, old.name, old.size, old.rate, old.part[2].weight)
    ]]
    assert.equal("-7 none SMALL 0.1 0", read("Old", bytes, body))
  end)

  it("lets a proto2 string hold any bytes, except in JSON", function()
    local bytes = "\8\1" .. field(3, "\255")
    assert.equal(255, read("Old", bytes, "return decode(name, bytes).name:byte()"))
    assert_refused("Old", { { bytes, "^name: .*not valid UTF%-8" } }, TO_JSON)
  end)

  it("reads the well-known types as ProtoJSON does, with Lua's scalars", function()
    local text = [[
      times {} times { seconds: -62135596800 nanos: 1 }
      times { seconds: 1896082200 nanos: 250000000 }
      spans {} spans { seconds: 1 nanos: 500000000 } spans { nanos: -1000 } spans { seconds: -9 }
      mask { paths: ["id", "ship_to.city"] } count { value: 5 } blob { value: "raw" } flag {}
      value { struct_value {
        fields { key: "a" value { list_value {
          values { null_value: NULL_VALUE } values { number_value: 1.5 }
          values { bool_value: false }
        } } }
        fields { key: "b" value { string_value: "" } }
      } }
    ]]
    assert.same({
      times = {
        "1970-01-01T00:00:00Z",
        "0001-01-01T00:00:00.000000001Z",
        "2030-01-31T09:30:00.250Z",
      },
      spans = { "0s", "1.500s", "-0.000001s", "-9s" },
      mask = "id,shipTo.city",
      count = 5,
      blob = "raw",
      flag = false,
      value = { a = { "<null>", 1.5, false }, b = "" },
      held = {},
    }, read("Known", protoc("Known", text)))
  end)

  it("opens an Any whose type is known, and keeps the bytes of another", function()
    assert.same({
      { ["@type"] = "type.googleapis.com/Line", sku = "tea", quantity = 0 },
      { ["@type"] = "type.googleapis.com/google.protobuf.Duration", value = "3s" },
      { ["@type"] = "example/Elsewhere", ["@bytes"] = "abc" },
      {},
    }, read("Known", protoc("Known", HELD)).held)
  end)
end)

describe("protobuf as ProtoJSON", function()
  it("has JSON names, 64-bit integers as strings and bytes in base64", function()
    assert.same({
      i32 = -2147483648,
      i64 = "-9223372036854775808",
      u32 = 4294967295,
      u64 = "18446744073709551615",
      s32 = -2147483648,
      s64 = "-9007199254740992",
      f32 = 4294967295,
      f64 = "9007199254740993",
      sf32 = -1,
      sf64 = "9007199254740992",
      real = 0.1,
      wide = -2.5e300,
      flag = true,
      someText = "é",
      blob = "YQBiPw==",
      colour = "RED",
    }, read_json("Scalars", protoc("Scalars", EXTREMES)))
  end)

  it("leaves out defaults, even written ones, unless the field has presence", function()
    assert.equal("{}", read("Scalars", "\8\0" .. field(14, ""), TO_JSON))
    assert.equal(
      '{"gift":{},"rank":0}',
      read("Order", field(2, "") .. field(3, "") .. "\32\0", TO_JSON)
    )
  end)

  it("spells out map keys, and numbers that JSON lacks", function()
    assert.same({
      signed = { ["-5"] = "near", ["-9007199254740993"] = "far" },
      unsigned = { ["18446744073709551615"] = { quantity = 1 } },
      flags = { ["true"] = "RED" },
    }, read_json("Maps", protoc("Maps", MAPS)))
    assert.same(
      { narrow = { "NaN" }, wide = { "Infinity", "-Infinity" } },
      read_json("Reals", protoc("Reals", "narrow: nan wide: [inf, -inf]"))
    )
  end)

  it("keeps that style inside wrappers and Any", function()
    local known = read_json("Known", protoc("Known", HELD .. 'count {} blob { value: "raw" }'))
    assert.same({ "0", "cmF3" }, { known.count, known.blob })
    assert.same({ ["@type"] = "type.googleapis.com/Line", sku = "tea" }, known.held[1])
    assert.equal("YWJj", known.held[3]["@bytes"])
  end)
end)

describe("merging protobuf fields", function()
  local function merged(...)
    local parts = { ... }
    for i, text in ipairs(parts) do
      parts[i] = protoc("Order", text)
    end
    return read("Order", table.concat(parts))
  end

  it("keeps the last scalar and map entry, joins lists and merges messages", function()
    assert.same(
      {
        rank = 2,
        labels = { a = "new", b = "kept" },
        lines = { { sku = "x", quantity = 0 }, { sku = "", quantity = 9 } },
        sizes = { 1, 2, 3 },
        gift = { sku = "tea", quantity = 2 },
      },
      merged(
        [[rank: 1 labels { key: "a" value: "old" } labels { key: "b" value: "kept" }
          lines { sku: "x" } sizes: [1, 2] gift { sku: "tea" quantity: 1 }]],
        [[rank: 2 labels { key: "a" value: "new" }
          lines { quantity: 9 } sizes: 3 gift { quantity: 2 }]]
      )
    )
  end)

  it("keeps the last member of a oneof, and nothing from before another member", function()
    local order = merged('voucher { sku: "gone" }', 'user: "u"', "voucher { quantity: 1 }")
    assert.same(
      { voucher = { sku = "", quantity = 1 } },
      { voucher = order.voucher, user = order.user }
    )
  end)

  it("takes packed and unpacked numbers together", function()
    assert.same({ 1, 2, 300, 4 }, read("Order", "\16\1" .. field(2, "\2\172\2") .. "\16\4").sizes)
  end)

  it("merges 300,000 parts of one sub-message", function()
    local body = "local marks = decode(name, bytes).next.next.marks return #marks + marks[#marks]"
    assert.equal(300007, read("Node", nest(1, 2, "\16\7"):rep(300000), body))
  end)
end)

describe("unknown protobuf fields", function()
  it("are hidden from the table, and written again at their level", function()
    local unknown = "\120\1" .. field(16, "new") .. "\139\1\8\1\140\1" .. "\149\1abcd"
    local bytes = field(3, unknown .. "\16\2" .. "\120\2") .. "\120\3"
    assert.same({ sku = "", quantity = 2 }, read("Order", bytes).gift)
    assert.equal(
      byte_list(field(3, "\16\2" .. unknown .. "\120\2") .. "\120\3"),
      read("Order", bytes, ENCODED_AGAIN)
    )
  end)

  it("include the numbers that a closed enum lacks", function()
    local entry = field(7, "\8\1\16\9")
    local bytes = "\8\1" .. "\32\2\32\9" .. field(6, "\0\9\2") .. entry
    assert.same(
      { id = 1, size = "LARGE", sizes = { "SMALL", "LARGE" }, by_id = {}, part = {} },
      read("Old", bytes)
    )
    assert.equal(
      byte_list("\8\1\32\2\48\0\48\2" .. "\32\9\48\9" .. entry),
      read("Old", bytes, ENCODED_AGAIN)
    )
  end)
end)

describe("a bad protobuf payload", function()
  it("fails as truncated wherever it is cut inside a field", function()
    local bytes, cases = protoc("Order", 'gift { sku: "secret" quantity: 300 }'), {}
    for size = 1, #bytes - 1 do
      cases[size] = { bytes:sub(1, size), "^gift: truncated" }
    end
    table.insert(cases, { field(1, "") .. field(1, "\16\200"), "^lines%[2%]%.quantity: truncated" })
    table.insert(cases, { field(2, "\1\200"), "^sizes%[2%]: truncated" })
    table.insert(cases, { "\123\8\1", "^Order: truncated" })
    table.insert(cases, { "\128", "^Order: truncated" })
    assert_refused("Order", cases)
    assert_refused("Reals", { { field(1, "secret"), "^narrow%[2%]: truncated" } })
  end)

  it("fails when its framing is not protobuf's", function()
    assert_refused("Order", {
      { "\0\0", "^Order: malformed: a field number is out of range" },
      { "\128\0\0", "^Order: malformed: a field number is out of range" },
      { "\127", "^Order: malformed: a wire type does not exist" },
      { "\32" .. ("\255"):rep(11), "^rank: malformed: a varint is too long" },
      { "\124", "^Order: malformed: a group ends that never began" },
      { "\123\116", "^Order: malformed: a group ends with another's number" },
    })
  end)

  it("fails when a field has another wire type than its own", function()
    assert_refused("Order", {
      {
        field(1, field(2, "secret")),
        "^lines%[1%]%.quantity: wrongly typed: field 2 should be an int32, but is "
          .. "length%-delimited data; the payload may be another message than Line$",
      },
      { "\24\1", "^gift: wrongly typed: field 3 should be a message, but is a varint" },
      { "\21abcd", "^sizes: wrongly typed: .* but is a 32%-bit number" },
      { "\56\1", "^labels: wrongly typed: field 7 should be a map" },
    })
    assert_refused("Old", { { "\8\1" .. field(8, ""), "^part: wrongly typed: .* be a group" } })
  end)

  it("fails for text that is not UTF-8, without quoting it or a map's key", function()
    assert_refused("Order", {
      { field(5, "secret\255"), "^user: the string is not valid UTF%-8" },
      { field(7, field(1, "secret\192\128")), "^labels%[entry 1%]%.key: .*UTF%-8" },
      { field(7, "") .. field(7, field(1, "secret") .. field(2, "\255")), "^labels%[entry 2%]: " },
    })
  end)

  it("fails without a required field", function()
    assert_refused(
      "Old",
      { { protoc("Old", 'name: "secret"'), "^id: the required field is missing" } }
    )
  end)

  it("fails for a well-known value that has no text", function()
    local cases = {
      { "times { seconds: 253402300800 }", "^times%[1%]: the Timestamp is out of range" },
      { "times { nanos: -1 }", "^times%[1%]: the Timestamp is out of range" },
      { "spans { seconds: -315576000001 }", "^spans%[1%]: the Duration is out of range" },
      { "spans { nanos: 1000000000 }", "^spans%[1%]: the Duration is out of range" },
      { "spans { seconds: 1 nanos: -1 }", "^spans%[1%]: the Duration is out of range" },
      { 'mask { paths: ["a", "secretName"] }', "^mask: path 2 of the FieldMask" },
    }
    for _, case in ipairs(cases) do
      case[1] = protoc("Known", case[1])
    end
    assert_refused("Known", cases)
    local nan = protoc("Known", "value { number_value: nan }")
    assert_refused("Known", { { nan, "^value: the Value is NaN" } }, TO_JSON)
  end)

  it("fails beyond 128 levels, however they are nested", function()
    local body = [[
      local node, levels = decode(name, bytes), 0
      while node do node, levels = node.next, levels + 1 end
      return levels
    ]]
    assert.equal(128, read("Node", nest(1, 127, ""), body))
    assert_refused("Node", {
      { nest(1, 128, ""), "^next%.next%..*%.%.%.: too deeply nested: .* 128 levels" },
      { ("\123"):rep(100000), "^Node: too deeply nested" },
    })
    local any, list = "", ""
    for _ = 1, 200 do
      any = field(1, "x/google.protobuf.Any") .. field(2, any)
      list = field(6, field(1, list))
    end
    assert_refused("Known", {
      { field(5, any), "^held%[1%]%.value%.value.*: too deeply nested" },
      { field(4, list), "^value%[1%]%[1%].*: too deeply nested" },
    })
  end)

  it("keeps a field whose JSON name an unset one has too", function()
    assert.same({ fooBar = 5, x = 1 }, read_json("Twins", "\8\5\24\1"))
    assert.same({ x = 5, c = 1 }, read_json("Namesakes", "\8\5\24\1"))
  end)

  it("reads the widest message that has a template, and a wider one, at 128 levels", function()
    local body = [[
      local node, levels = assert(decode(name, bytes)), 0
      while node do
        levels = levels + 1
        for i = 1, 47 do assert(node["f" .. i] == levels * 100 + i) end
        node = node.next[0]
      end
      return levels
    ]]
    for count = 48, 49 do
      local bytes = nil
      for level = 128, 1, -1 do
        bytes = bytes and field(count, field(2, bytes)) or ""
        for i = 1, 47 do
          bytes = varint(i * 8) .. varint(level * 100 + i) .. bytes
        end
      end
      assert.equal(128, read("Wide" .. count, bytes, body))
    end
  end)

  it("fails before it makes more than 4,000,000 values", function()
    assert_refused("Node", {
      { field(3, ""):rep(300000), "^rows%[%d+%]: too large: .* more than 4000000 values" },
      { field(2, ("\1"):rep(4000000)), "^marks: too large" },
      { field(1, ""):rep(4000000), "^next: too large" },
    })
  end)

  it("gives a value or an error for 20,000 seeded mutations", function()
    local body = [[
      math.randomseed(1)
      local counts = { [true] = 0, [false] = 0 }
      for i = 1, 20000 do
        local at = math.random(#bytes)
        local byte = string.char(math.random(0, 255))
        local changed = bytes:sub(1, at - 1) .. byte .. bytes:sub(at + 1)
        local value, err = (i % 2 == 0 and decode or to_json)(name, changed)
        assert((value == nil) ~= (err == nil))
        counts[err == nil] = counts[err == nil] + 1
      end
      return { read = counts[true], refused = counts[false] }
    ]]
    local text = HELD
      .. 'times { nanos: 5 } mask { paths: "a_b" } value { list_value { values {} } }'
    local counts = read("Known", protoc("Known", text), body)
    assert.is_true(counts.read > 1000 and counts.refused > 1000)
  end)
end)
