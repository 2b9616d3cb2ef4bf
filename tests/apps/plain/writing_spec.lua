local neap = require "neap"
local testing = require "neap.testing"

local function write(message, topic)
  local app = testing.load()
  local outcome = app:deliver("write", { type = "t", subject = topic, data = message })
  return app:published(topic or "out")[1], outcome.reason, app
end

describe("a plain format", function()
  it("writes the data alone, which published() reads back", function()
    local one, two = { a = "1" }, { { a = "1" }, { a = "2" } }
    for _, case in ipairs {
      { "json_object", one, '{"a":"1"}' },
      { "json_object", { one }, '{"a":"1"}', one },
      { "json_array", one, '[{"a":"1"}]', { one } },
      { "json_array", two, '[{"a":"1"},{"a":"2"}]' },
      { "json_object_line", one, '{"a":"1"}\n', { one } },
      { "json_object_line", two, '{"a":"1"}\n{"a":"2"}\n' },
      { "csv", one, "a\r\n1\r\n", { one } },
      { "csv", two, "a\r\n1\r\n2\r\n" },
      { "csv", { { a = "", b = "" } }, 'a,b\r\n,""\r\n' },
      { "csv", { { ["a;b"] = ' x"\n' } }, '"a;b"\r\n" x""\n"\r\n' },
      { "raw", "bytes", "bytes" },
      { "raw", nil, nil },
    } do
      local event = write { format = case[1], data = case[2], key = "k" }
      assert.same({ case[4] or case[2], case[3], "k" }, { event.data, event.raw, event.key })
      assert.is_nil(event.headers["ce-id"])
    end
  end)

  it("writes nested values as JSON, in the order of the names or of `columns`", function()
    local data = { z = { 1, 2 }, a = true, n = neap.null, m = -1.5 }
    assert.equal('a,m,n,z\r\ntrue,-1.5,,"[1,2]"\r\n', write({ format = "csv", data = data }).raw)
    local event = write { format = "csv", data = data, columns = { "m", "gone", "a" } }
    assert.equal("m,gone,a\r\n-1.5,,true\r\n", event.raw)
  end)

  it("keeps formulas as text for a spreadsheet, and only then", function()
    local message = { format = "csv", data = { ["=a"] = "=1+2", b = -3, c = "@x,y" } }
    assert.equal('=a,b,c\r\n=1+2,-3,"@x,y"\r\n', write(message).raw)
    message.spreadsheet = true
    assert.equal("'=a,b,c\r\n'=1+2,-3,\"'@x,y\"\r\n", write(message).raw)
  end)

  it("can be delayed", function()
    local event, _, app = write { format = "csv", data = { a = "1" }, delay = "1h" }
    assert.is_nil(event)
    assert.same({ { a = "1" } }, app:scheduled()[1].event.data)
    app:advance("61m")
    assert.equal("a\r\n1\r\n", app:published("out", { format = "raw" })[1].data)
  end)

  it("raises for what it cannot write", function()
    for cause, message in pairs {
      ["it takes an object, not an array"] = { format = "json_object", data = { {}, {} } },
      ["as json_array: invalid JSON"] = { format = "json_array", data = "text" },
      ["row 2 has no named fields"] = { format = "csv", data = { { a = 1 }, 2 } },
      ["no fields to make a header of"] = { format = "csv", data = {} },
      ['columns has "a" twice'] = { format = "csv", data = {}, columns = { "a", "a" } },
      ['are for format = "csv"'] = { format = "raw", data = "", spreadsheet = true },
    } do
      local event, reason = write(message)
      assert.is_nil(event)
      assert.matches(cause, reason, 1, true)
    end
  end)
end)

describe("a declared topic", function()
  it("has its partitions", function()
    assert.equal(19, write({ type = "t", partition = 19 }, "wide").partition)
  end)
end)
