local neap = require "neap"
local testing = require "neap.testing"

local function read(text)
  return assert(neap.json.decode(text))
end

local INTEGERS = {
  "99999999999999",
  "100000000000001",
  "1234567890123456",
  "-1234567890123457",
  "9007199254740992",
  "9007199254740993",
  "-9223372036854775808",
  "18446744073709551615",
  "1234567890123456789012",
  "-115792089237316195423570985008687907853269984665640564039457584007913129639935",
}

local WAYS = {
  "return tostring(n)",
  "return n .. ''",
  "return ('<' .. n .. '>'):sub(2, -2)",
  "return (n .. n):sub(#text + 1)",
  "return ('a' .. 1 .. n .. 'b' .. n .. 2):sub(3, #text + 2)",
  "return (n .. '-' .. text .. '-' .. text .. '.'):sub(1, #text)",
  "return ('%s'):format(n)",
  "return table.concat({ 'a', n, 1 }, ','):sub(3, -3)",
  "return neap.str(n)",
  "return neap.json.encode(n)",
}

describe("an integer from a payload", function()
  for _, way in ipairs(WAYS) do
    it("gives all its digits, interpreted and compiled: " .. way, function()
      for _, text in ipairs(INTEGERS) do
        local run = assert(loadstring(([[
          local neap, n, text = ...
          local function show() %s end
          for _ = 1, 300 do
            if show() ~= text then return show() end
          end
          return text
        ]]):format(way)))
        assert.equal(text, run(neap, read(text), text))
      end
    end)
  end

  it("is the same key of a table each time that it is read", function()
    local seen = {}
    for _, text in ipairs(INTEGERS) do
      seen[read(text)] = text
    end
    collectgarbage()
    for _, text in ipairs(INTEGERS) do
      assert.equal(text, seen[read(text)])
    end
  end)

  it("is still that key after a stay in a cache, as a key or as a value", function()
    local cache = neap.cache("integers")
    for _, text in ipairs(INTEGERS) do
      cache:set(
        "k",
        { seen = { [read(text)] = text }, id = read(text), own = require("ffi").new("uint64_t", 5) }
      )
      local kept = cache:get("k")
      assert.equal(text, kept.seen[read(text)])
      assert.equal(text, kept.seen[kept.id])
      assert.is_true(require("ffi").istype("uint64_t", kept.own))
    end
  end)

  it("has one nearest double in compiled code too, so it meets a bound that it equals", function()
    local text = "11358388396348897980"
    local schema = neap.schema { minimum = read(text), maximum = read(text) }
    local numbers, wrong = read("[" .. text:rep(1000, ",") .. "]"), 0
    for _, number in ipairs(numbers) do
      wrong = wrong + (tonumber(number) == tonumber(text) and 0 or 1)
    end
    for _, number in ipairs(numbers) do
      wrong = wrong + (schema:validate(number) and 0 or 1)
    end
    assert.equal(0, wrong)
  end)

  it("is still refused by `..` beside what is no text", function()
    assert.error_matches(function()
      return read("9007199254740993") .. {}
    end, "attempt to concatenate")
    assert.error_matches(function()
      return table.concat { read("9007199254740993"), {} }
    end, "at index 2")
  end)
end)

describe("a number that is not a whole one within 64 bits", function()
  it("is shown as Lua shows it", function()
    assert.equal(
      "0.3 1e+100 -0 nan",
      0.1 + 0.2 .. " " .. 1e100 .. " " .. -read("0.0") .. " " .. 0 / 0
    )
    assert.equal("1.2345678901235e+15", ("%.14g"):format(1234567890123456))
  end)
end)

describe("an integer beyond 64 bits", function()
  local a, b = read("1234567890123456789012"), read("1234567890123456789013")

  it("is compared exactly", function()
    assert.is_true(a ~= b and a < b and -b < -a and a > 0 and 1e22 >= a and a ~= nil and a ~= "1")
    assert.error_matches(function()
      return a < "1"
    end, "attempt to compare a decimal with a string")
  end)

  it("is its nearest double in arithmetic, but has an exact remainder", function()
    assert.same(
      { 1234567890123456789012, 1234567890123456789012 / 1e18 },
      { tonumber(a), a / 1e18 }
    )
    assert.same({ 12, 88 }, { a % 100, -a % 100 })
  end)

  it("is validated exactly", function()
    local schema = neap.schema '{"type":"integer","maximum":1234567890123456789012,"multipleOf":4}'
    assert.is_true(schema:validate(a))
    assert.matches("at most 1234567890123456789012", select(2, schema:validate(b)))
    assert.matches("multiple", select(2, schema:validate(read("1234567890123456789011"))))
  end)
end)

describe("math.random under neap test", function()
  it("gives each app the same numbers", function()
    local function draw()
      local app = testing.load()
      app:deliver("draw", { type = "t" })
      return app:published("drawn")[1].data
    end
    assert.same(draw(), draw())
  end)
end)
