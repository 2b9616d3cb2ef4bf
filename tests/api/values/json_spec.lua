local neap = require "neap"

local json = neap.json

local function decode(text)
  return assert(json.decode(text))
end

describe("a JSON number", function()
  local TEXTS = "1.0 19.90 -0 -0.0 1e2 1E+2 0.000001 0.0000001 12345678901234567.89 1e-999 "
    .. "0.30000000000000004 0.1000000000000000055511 1234567890123456789012 100000000000000.0"

  it("keeps its text in the table that it was decoded into, wherever that goes", function()
    local cache = neap.cache("numbers")
    for text in TEXTS:gmatch("%S+") do
      local whole = ('{"a":{"list":[1,%s],"n":%s}}'):format(text, text)
      assert.equal(whole, json.encode { a = decode(whole).a })
      cache:set("k", decode(whole))
      assert.equal(whole, json.encode(cache:get("k")))
    end
  end)

  it("reads as the nearest double, and is written as it was read", function()
    for _ = 1, 20000 do
      local text = ("%s%d.%s"):format(
        math.random(2) == 1 and "-" or "",
        math.random(0, 10 ^ math.random(0, 9) - 1),
        ("%09d"):format(math.random(0, 10 ^ math.random(1, 9) - 1)):sub(-math.random(9))
      )
      local list = decode("[" .. text .. "]")
      if list[1] ~= tonumber(text) or json.encode(list) ~= "[" .. text .. "]" then
        error(text)
      end
    end
  end)

  it("is written anew once a script changes it, and lends its text to no other member", function()
    local object = decode('{"a":1.0,"b":1,"c":2.50,"d":9007199254740993}')
    object.a, object.e, object.d = 2, 2.5, 2 ^ 53
    assert.equal('{"a":2,"b":1,"c":2.50,"d":9007199254740992,"e":2.5}', json.encode(object))
    local list = decode("[1.0,1]")
    list[1] = 2
    assert.equal("[2,1]", json.encode(list))
  end)

  it("keeps its text when its array is sorted or shifted", function()
    local list = decode("[3.10,12345678901234567.89,1.0,2]")
    table.sort(list)
    assert.equal("[1.0,2,3.10,12345678901234567.89]", json.encode(list))
    table.remove(list, 1)
    assert.equal("[2,3.10,12345678901234567.89]", json.encode(list))
  end)

  it("can be moved and shown with all of its text", function()
    local object = decode('{"amount":12345678901234567.89,"price":19.90,"count":2}')
    local amount, price = json.exact(object, "amount"), json.exact(object, "price")
    assert.equal('{"total":12345678901234567.89}', json.encode { total = amount })
    assert.equal("EUR 19.90", "EUR " .. price)
    assert.is_true(price == 19.9 and price > 19 and price * 2 == 39.8)
    assert.equal("number", type(json.exact(object, "count")))
  end)

  it("is refused with its position when it is too large for a double", function()
    assert.matches("line 1, column 7", select(2, json.decode('{"a":[1e999]}')))
  end)
end)

describe("a null member", function()
  it("reads as nil, while a null item keeps its place", function()
    local object = decode('{"approved":null,"list":[null,1],"twice":1,"twice":null}')
    assert.same({ list = { neap.null, 1 } }, object)
    assert.equal('{"approved":null,"list":[null,1],"twice":null}', json.encode(object))
  end)

  it("is gone once its name has come again with a value", function()
    for _ = 1, 4 do -- The later ones are filled from a template.
      local object = decode('{"twice":null,"twice":1,"other":null}')
      object.twice = nil
      assert.is_false(json.is_null(object, "twice"))
      assert.equal('{"other":null}', json.encode(object))
    end
  end)

  it("can be told from an absent one, and listed", function()
    local object, listed = decode('{"a":null,"b":1}'), {}
    assert.is_true(json.is_null(object, "a"))
    assert.is_false(json.is_null(object, "b") or json.is_null(object, "c"))
    assert.is_true(json.is_null({ neap.null }, 1))
    for name, item in json.pairs(object) do
      listed[name] = item
    end
    assert.same({ a = neap.null, b = 1 }, listed)
  end)

  it("is removed or replaced by an assignment, after a stay in a cache too", function()
    local cache = neap.cache("nulls")
    cache:set("k", { decode('{"a":null,"b":null,"c":null,"d":null}') })
    local object = cache:get("k")[1]
    object.a, object.b, object.c = nil, 1, 2
    object.c = nil
    assert.equal('{"b":1,"d":null}', json.encode(object))
    assert.equal('[{"a":null,"b":null,"c":null,"d":null}]', json.encode(cache:get("k")))
  end)

  it("stays when a script gives its object a metatable", function()
    assert.equal('{"a":null}', json.encode(setmetatable(decode('{"a":null}'), {})))
  end)

  it("is validated as null", function()
    local object = decode('{"inner":[{"a":null}]}')
    assert.is_nil(object.inner[1].a)
    for schema, is_valid in pairs {
      ['{"required":["a"]}'] = true,
      ['{"properties":{"a":{"type":"string"}}}'] = false,
      ['{"properties":{"a":{"const":null}}}'] = true,
      ['{"additionalProperties":false}'] = false,
      ['{"minProperties":1}'] = true,
      ['{"const":{}}'] = false,
      ['{"enum":[{"a":null}]}'] = true,
    } do
      for _, keyword in ipairs { "items", "contains" } do
        local outer = ('{"properties":{"inner":{"%s":%s}}}'):format(keyword, schema)
        assert.equal(is_valid, neap.schema(outer):validate(object) == true, outer)
      end
    end
    assert.is_nil((neap.schema('{"const":null}'):validate(1)))
  end)
end)
