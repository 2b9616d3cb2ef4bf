-- Seeded random messages with every kind of field, held equal to what protoc makes of them.
-- PROTO_SEED picks other messages.

local neap = require("support.neap")
local process = require("support.process")
local random = require("support.proto.random")
local scratch = require("support.scratch")
local utils = require("pl.utils")

local SEED = tonumber(os.getenv("PROTO_SEED")) or 1
local MESSAGES = 150

local function fixture(name)
  return assert(utils.readfile("tests/support/proto/" .. name, true))
end

-- The same schema in the package "old", before its fields with even numbers were added.
local function older(source)
  return (
    source:gsub("package %a+;", "package old;"):gsub("[^\n]* [%l%d_]+ = %d*[02468][; ][^\n]*", "")
  )
end

local PRELUDE = [[
  local neap, random = require "neap", require "lib.random"
  local proto = neap.proto
  neap.subscribe { group = "g", topics = { "t" } }:on("*", print)
  local function read(name)
    return assert(io.open(%q .. "/" .. name, "rb")):read("*a")
  end
  local function write(bytes)
    local file = assert(io.open(%q .. "/actual.bin", "wb"))
    assert(file:write(bytes))
    assert(file:close())
  end
  local BATCH, BYTES = %q, read("expected.bin")
  local function expected_value()
    return (select(2, random.batch(read("schema.proto"), %d, %d, neap)))
  end
  local function assert_same(expected, actual)
    local difference = random.difference(expected, actual, "", require "neap.host.json")
    assert(not difference, difference)
  end
]]

for _, package in ipairs({ "three", "two" }) do
  describe(("random messages of %s.proto, from seed %d"):format(package, SEED), function()
    local source, batch = fixture(package .. ".proto"), package .. ".Batch"
    local dir, unused, expected_lines

    local function protoc(options, input, output)
      local command = ("protoc %s schema.proto <%s >%s"):format(options, input, output)
      local child = process.spawn({ "sh", "-c", command }, { cwd = dir })
      assert.equal(0, child:wait(), table.concat(child.stderr, "\n"))
      return assert(utils.readfile(dir .. "/" .. output, true))
    end

    local function protoc_decode(name)
      return utils.split(protoc("--decode=" .. batch, name, "decoded.txt"), "\n")
    end

    local function run(script)
      os.remove(dir .. "/actual.bin")
      local folder = scratch.folder({
        ["main.lua"] = PRELUDE:format(dir, dir, batch, SEED, MESSAGES) .. script,
        ["lib/random.lua"] = fixture("random.lua"),
        ["schema.proto"] = source,
        ["old.proto"] = older(source),
      })
      local result = neap.command({ "check", folder })
      assert.equal(0, result.code, result.errors)
    end

    local function assert_protoc_reads_the_same()
      local lines = protoc_decode("actual.bin")
      for i = 1, math.max(#lines, #expected_lines) do
        if lines[i] ~= expected_lines[i] then
          assert.equal(expected_lines[i], lines[i], "line " .. i .. " of protoc's text")
        end
      end
    end

    setup(function()
      local text, _, never_set = random.batch(source, SEED, MESSAGES)
      dir, unused = scratch.folder({ ["schema.proto"] = source, ["batch.txt"] = text }), never_set
      protoc("--encode=" .. batch, "batch.txt", "expected.bin")
      expected_lines = protoc_decode("expected.bin")
    end)

    it("set every field of the schema", function()
      assert.same({}, unused)
    end)

    it("decode from protoc's bytes to the expected values", function()
      run("assert_same(expected_value(), assert(proto.decode(BATCH, BYTES)))")
    end)

    it("encode from those values to what protoc reads as the same", function()
      run("write(proto.encode(BATCH, expected_value()))")
      assert_protoc_reads_the_same()
    end)

    it("survive being decoded and encoded again", function()
      run("write(proto.encode(BATCH, assert(proto.decode(BATCH, BYTES))))")
      assert_protoc_reads_the_same()
    end)

    it("survive ProtoJSON", function()
      run("write(assert(proto.from_json(BATCH, assert(proto.to_json(BATCH, BYTES)))))")
      assert_protoc_reads_the_same()
    end)

    it("keep, at every depth, the fields that an older schema lacks", function()
      run([[
        local old = assert(proto.decode("old.Batch", BYTES))
        collectgarbage()
        write(proto.encode("old.Batch", old))

        local function count_nodes(nodes)
          local count = #nodes
          for _, node in ipairs(nodes) do
            assert(node.next == nil, "the older schema knows too much")
            count = count + count_nodes(node.children)
          end
          return count
        end
        assert(count_nodes(old.items) > #old.items, "nothing is nested")
      ]])
      assert_protoc_reads_the_same()
    end)

    if package == "three" then
      it("keep every bit of a float", function()
        run(("math.randomseed(%d)"):format(SEED) .. [[
          local ffi = require "ffi"
          -- The first one's shortest decimal, once a double, rounds to the float beside it.
          local patterns = { 0x15ae43fd, 0x7f7fffff, 0x007fffff, 0x80000001 }
          for i = #patterns + 1, 5000 do
            patterns[i] = math.random(1, 0x7f7fffff)
          end
          for _, bits in ipairs(patterns) do
            local bytes = "\21" .. ffi.string(ffi.new("uint32_t[1]", bits), 4)
            assert_same(bytes, proto.encode("three.Scalars", proto.decode("three.Scalars", bytes)))
            local text = proto.to_json("three.Scalars", bytes)
            assert_same(bytes, proto.from_json("three.Scalars", text))
          end
        ]])
      end)
    else
      it("read unset fields as their defaults, and leave them unset", function()
        run([[
          local message = assert(proto.decode("two.Defaults", ""))
          for name, default in pairs {
            double = -math.huge, float = 0.1, int32 = -32, int64 = -9223372036854775808LL,
            uint32 = 32, uint64 = 18446744073709551615ULL, sint32 = -33, sint64 = -65,
            fixed32 = 34, fixed64 = 66, sfixed32 = -35, sfixed64 = -67,
            bool = true, string = "text", bytes = "\0\255", size = "NEGATIVE",
          } do
            assert_same(default, message["a_" .. name])
          end
          assert_same("", proto.encode("two.Defaults", message))
        ]])
      end)
    end
  end)
end
