local neap = require "neap"
local testing = require "neap.testing"

local function load(script)
  return testing.load { env = { SCRIPT = script } }
end

-- An app with the sink `out`, to which it forwards each event unless it has another `body`.
local function app_with(options, body)
  local script = 'local out = neap.sink { topic = "out", %s }; return function(event, ctx) %s end'
  return load(script:format(options, body or "ctx:emit(out, event)"))
end

local function send(app, data)
  return app:deliver("in", { type = "t", id = "e1", key = "inherited", data = data })
end

local function written(app, data)
  local outcome = send(app, data)
  assert.equal("ack", outcome.kind, outcome.reason)
  local records = app:published("out")
  return records[#records]
end

describe("a sink's format", function()
  it("is any of the eight", function()
    for format, content_type in pairs {
      ce_protobuf = "application/cloudevents+protobuf",
      ce_json = "application/cloudevents+json",
      ce_binary = "application/json",
      json_object = "application/json",
      json_array = "application/json",
      json_object_line = "application/x-ndjson",
      csv = "text/csv",
      raw = "application/json",
    } do
      local record = written(app_with(("format = %q"):format(format)), { a = "1" })
      local has_rows = format == "json_array" or format == "json_object_line" or format == "csv"
      assert.same(has_rows and { { a = "1" } } or { a = "1" }, record.data, format)
      assert.equal(content_type, record.headers["content-type"]:match("^[^;]+"))
      assert.equal(format:find("^ce_") ~= nil, record.id == "e1", format)
    end
  end)

  it("gives way to the message's own", function()
    local csv, data = 'format = "csv", columns = { "b", "a" }, spreadsheet = true', { a = "=1" }
    for options, raw in pairs {
      ["{}"] = "b,a\r\n,'=1\r\n",
      ["{ spreadsheet = false }"] = "b,a\r\n,=1\r\n",
      ['{ columns = { "a" } }'] = "a\r\n'=1\r\n",
      ['{ format = "json_array" }'] = '[{"a":"=1"}]',
    } do
      local app = app_with(csv, ("ctx:emit(out, event, %s)"):format(options))
      assert.equal(raw, written(app, data).raw)
    end
  end)
end)

describe("a sink's key", function()
  it("is the exact text at the first path that is set, or none", function()
    local app = app_with([[key = { "$.user.id", "$.ids[1]" }]])
    for _, case in ipairs {
      { '{"user":{"id":"u"},"ids":[1,2]}', "u" },
      { '{"user":{"id":9007199254740993}}', "9007199254740993" },
      { '{"user":{"id":123456789012345}}', "123456789012345" },
      { '{"user":{"id":0.1}}', "0.1" },
      { '{"user":{"id":false}}', "false" },
      { '{"user":{"id":null},"ids":[1,2]}', "2" },
      { '{"user":"u","ids":[1]}', nil },
      { "7", nil },
    } do
      assert.equal(case[2], written(app, neap.json.decode(case[1])).key, case[1])
    end
    assert.is_nil(written(app, nil).key)
  end)

  it("is found in JSON text, and leaves a forwarded payload as it was", function()
    local app, text = app_with('format = "raw", key = "$.a"'), '{ "z": 1.0, "a": "k" }'
    for _, content_type in ipairs { "application/json", "text/plain" } do
      app:deliver("in", { type = "t", data = text, datacontenttype = content_type })
    end
    assert.equal(2, #app:published("out"))
    for _, record in ipairs(app:published("out")) do
      assert.same({ "k", text }, { record.key, record.raw })
    end
  end)

  it("may come from a function", function()
    local app = app_with("key = function(data) return data.n > 0 and data.n * 2 end")
    assert.equal("42", written(app, { n = 21 }).key)
    assert.is_nil(written(app, { n = 0 }).key)
  end)

  it("ranks below the message's own, and above a forwarded one", function()
    local function key(options, body)
      return written(app_with(options, body), { a = "sink's" }).key
    end
    assert.equal("own", key('key = "$.a"', 'ctx:emit(out, event, { key = "own" })'))
    assert.is_nil(key('key = "$.a"', "ctx:emit(out, event, { key = false })"))
    assert.equal("sink's", key('key = "$.a"'))
    assert.equal("inherited", key(""))
  end)

  it("cannot be a table", function()
    local reason = send(app_with('key = "$.a"'), { a = { 1 } }).reason
    assert.matches("key must be text or a number, but $.a gives a table", reason, 1, true)
  end)
end)

describe("a delay", function()
  it("goes through the scheduler, in the sink's format and with its key", function()
    local app = app_with('format = "csv", key = "$.a"', "ctx:emit(out, event, { delay = 60 })")
    assert.is_nil(written(app, { a = "k" }))
    app:advance(61)
    local record = app:published("out")[1]
    assert.same({ "k", "a\r\nk\r\n" }, { record.key, record.raw })
  end)

  for _, options in ipairs {
    'brokers = "far.invalid:1"',
    'delay = "handoff"',
    'brokers = "pulsar://far.invalid", admin = "http://far.invalid", delay = "auto_fast"',
  } do
    it("waits in the scheduler with " .. options, function()
      local app = app_with(options, "ctx:emit(out, event, { delay = 60 })")
      assert.is_nil(written(app))
      app:advance(59)
      assert.same({ 1, 0 }, { #app:scheduled(), #app:published("out") })
      app:advance(2)
      assert.same({ 0, 1 }, { #app:scheduled(), #app:published("out") })
    end)
  end
end)

describe("a sink", function()
  it("gives a position in its receipt only if it waited", function()
    local body = 'ctx:emit("seen", { type = "t", data = neap.publish(out, event) })'
    for delivery, offset in pairs { wait_for_ack = 0, fire_and_forget = false } do
      local app = app_with(("delivery = %q"):format(delivery), body)
      local record = written(app)
      local expected = { id = "e1", topic = "out" }
      if offset then
        expected.partition, expected.offset = record.partition, offset
      end
      assert.same({ "e1", expected }, { record.id, app:published("seen")[1].data })
    end
  end)

  it("shares its topic with others, each with a name and a schedule of its own", function()
    local app = load [[
      local a, b = neap.sink { topic = "out" }, neap.sink { topic = "out" }
      return function(event, ctx)
        ctx:emit(a, event, { subject = a.name, delay = 1 })
        ctx:emit(b, event, { subject = b.name, delay = 2 })
      end
    ]]
    send(app)
    app:advance(3)
    local records = app:published("out")
    assert.same({ "out", "out#2" }, { records[1].subject, records[2].subject })
  end)

  it("does not feed a topic of the same name on another cluster", function()
    local app = load [[
      local mirror = neap.sink { topic = "in", brokers = "far.invalid:1" }
      return function(event, ctx) ctx:emit(mirror, event) end
    ]]
    send(app)
    assert.equal(1, #app:published("in"))
  end)

  it("is seen and may be changed by interceptors, before its key is found", function()
    local app = load [[
      local out = neap.sink { topic = "out", format = "csv", key = "$.a" }
      neap.sink { name = "other", topic = "unused", key = "$.b" }
      neap.intercept({ "publish" }, function(next)
        return function(ctx)
          local request = ctx.request
          request.headers.saw = table.concat({ request.sink, request.topic, request.format }, " ")
          request.sink = request.data.sink or request.sink
          request.data = { a = "x", b = "y" }
          return next(ctx)
        end
      end)
      return function(event, ctx) ctx:emit(out, event) end
    ]]
    local record = written(app, { a = "old" })
    assert.same({ "out out csv", "x" }, { record.headers.saw, record.key })
    assert.equal("y", written(app, { sink = "other" }).key)
    assert.matches('did you mean "other"', send(app, { sink = "othr" }).reason)
  end)

  it("is a topic to a publisher", function()
    local app = load [[
      local out = neap.sink { topic = "out", format = "json_object", key = "$.order_id" }
      local all = neap.publisher("shop.Orders", { topic = out })
      local each = neap.publisher("shop.Orders", { topic = { Placed = out } })
      return function()
        assert(all:Placed { order_id = "o" })
        assert(each:Placed { order_id = "o" })
        assert(neap.publisher("shop.Orders"):Placed({ order_id = "o" }, { topic = out }))
      end
    ]]
    assert.equal("o", written(app).key)
    assert.equal(3, #app:published("out"))
  end)

  it("refuses bad options at their line", function()
    for options, problem in pairs {
      ['format = "cvs"'] = 'format cannot be "cvs"',
      ['columns = { "a" }'] = 'are for format = "csv"',
      ['key = "user_id"'] = "key must be a path such as",
      ["key = {}"] = "a list of paths, or a function",
      ['key = { "$.a", 1 }'] = "key must be a string",
      ['delivery = "wait"'] = 'delivery cannot be "wait"',
      ['name = "a\\0"'] = "name must be plain text",
      ['}, neap.sink { topic = "b", name = "out"'] = 'a sink named "out" is declared already',
    } do
      local ok, err = pcall(app_with, options)
      assert.is_false(ok)
      assert.matches(problem, err, 1, true)
      assert.matches("script%.lua:1: ", err)
    end
  end)
end)
