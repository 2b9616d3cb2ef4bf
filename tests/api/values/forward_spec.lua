local testing = require "neap.testing"

local function message(text, subject)
  return { type = "t", subject = subject, data = text, datacontenttype = "application/json" }
end

describe("a payload that a script sends to another service", function()
  it("keeps its numbers and nulls, over HTTP and in Redis", function()
    local text = '{"amount":12345678901234567.89,"id":9007199254740993,"note":null,"rate":1.0,'
      .. '"wei":1234567890123456789012}'
    local app, seen = testing.load(), {}
    app:stub_redis(function(_, key, value)
      seen.key, seen.value = key, value
      return "OK"
    end)
    app:stub_http(function(request)
      seen.url, seen.body = request.url, request.body
      return {}
    end)
    assert.equal("ack", app:deliver("call", message(text)).kind)
    assert.same({
      key = "1234567890123456789012",
      value = text,
      url = "http://ledger/1234567890123456789012?id=9007199254740993",
      body = text,
    }, seen)
  end)
end)

describe("a forward", function()
  local function edited(text, edit)
    local app = testing.load()
    local outcome = app:deliver("edit", message(text, "local d, neap = ... " .. edit))
    return outcome.kind == "ack" and app:published("edited")[1].raw or outcome.reason
  end

  it("has every change that the script made, however little it shows", function()
    for _, case in ipairs {
      { '{"a": 1}', "d.b = 1", '{"a":1,"b":1}' },
      { '{"a": 1, "a": 1}', "d.b = 1", '{"a":1,"b":1}' },
      { '{"a": 1, "b": 1}', "d.b = nil", '{"a":1}' },
      { '{"a": 1}', 'd.a = "1"', '{"a":"1"}' },
      { '{"a": "1"}', "d.a = 1", '{"a":1}' },
      { '{"a": false}', "d.a = neap.null", '{"a":null}' },
      { '{"a": null}', "d.a = nil", "{}" },
      { '{"a": null}', 'rawset(d, "a", false)', '{"a":false}' },
      { '{"a": {"b": null}}', "d.a = {}", '{"a":{}}' },
      { '{"a": {}}', "d.a = neap.json.array()", '{"a":[]}' },
      { '{"a": []}', "d.a = {}", '{"a":{}}' },
      { "[1, 2]", "d[2] = nil", "[1]" },
      { "[1, 2]", "d[3] = 2", "[1,2,2]" },
      { "[1.000000000000000001, 5]", "d[2] = 1", "[1.000000000000000001,1]" },
      { "[1.50, 5, 2.50]", "table.remove(d, 2)", "[1.50,2.50]" },
      { '[{"n": 1.0}, {"n": 1.00}]', "d[1], d[2] = d[2], d[1]", '[{"n":1.00},{"n":1.0}]' },
      { '[{"a": null}, {"b": null}]', "d[1], d[2] = d[2], d[1]", '[{"b":null},{"a":null}]' },
    } do
      assert.equal(case[3], edited(case[1], case[2]), case[2])
    end
    assert.matches("mixes an array with named keys", edited("[1]", "d.a = 1"))
  end)

  it("to several topics is the same bytes in each, however little is left", function()
    local kept = '"o":{"z": 1.0, "a": 2},"s":"caf\\u00e9"'
    local app = testing.load()
    local edit = 'local d, _, event, ctx = ... d.blob = nil; ctx:emit("parts", event)'
    app:deliver("edit", message(('{%s,"blob":"%s"}'):format(kept, ("x"):rep(10000)), edit))
    assert.equal("{" .. kept .. "}", app:published("parts")[1].raw)
    assert.equal("{" .. kept .. "}", app:published("edited")[1].raw)
  end)

  it("of a large payload in many parts keeps the text of each, and of the whole", function()
    local text = '{"z": 1.0, "rows": ['
      .. ('{"name": "a customer", "due": 1.50}'):rep(300, ",")
      .. "]}"
    for _, send in ipairs {
      'ctx:emit("parts", event, { data = row })',
      'event.data = row; ctx:emit("parts", event)',
      'd.rows = { row }; ctx:emit("parts", { type = "t", data = d })',
    } do
      local app = testing.load()
      local edit = "local d, _, event, ctx = ... local rows = d.rows "
        .. ("for _, row in ipairs(rows) do %s end "):format(send)
        .. "d.rows, event.data = rows, d"
      app:deliver("edit", message(text, edit))
      assert.equal(text, app:published("edited")[1].raw)
      assert.matches('"due": ?1%.50', app:published("parts")[300].raw)
    end
  end)

  it("is the same bytes when the script has changed no value", function()
    local wide = {}
    for i = 1, 100 do
      wide[i] = ('"m%d": %d.0'):format(i, i)
    end
    for text, edit in pairs {
      ["{ " .. table.concat(wide, ", ") .. " }"] = "",
      ['{"b": 1, "a": 2.0}'] = "d.a = 3; d.a = 2",
      ['{"b": null, "a": 1}'] = 'assert(neap.schema({ required = { "b" } }):validate(d))',
      ['{"b": [1, 2], "a": 1}'] = "d.b = { 1, 2 }",
    } do
      assert.equal(text, edited(text, edit))
    end
  end)
end)
