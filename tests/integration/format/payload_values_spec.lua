-- What a payload's values are in a script, and what they are once it has written them again. The
-- cases that need no broker are in tests/api/values.

local App = require("support.app")
local events = require("support.events")
local kafka = require("support.kafka")
local list = require("support.list")
local neap = require("support.neap")
local scratch = require("support.scratch")
local tablex = require("pl.tablex")

local INNER = [[{"z": 1.0, "caf\u00e9": "\u003c\/", "a": [1e2, null, 19.90], "z": 2.0}]]
local PAYLOAD = [[{ "kind": "a", "amount": 12345678901234567.89, "wei": 1234567890123456789012,]]
  .. ([[ "approved": null, "note": "\u00e9", "inner": %s }]]):format(INNER)

local function structured(id, payload)
  local envelope = '{"specversion":"1.0","id":"%s","source":"/pub","type":"t","data": %s }'
  return { value = envelope:format(id, payload) }
end

local function binary(id, payload, content_type, more)
  local headers = {
    { "ce_specversion", "1.0" },
    { "ce_id", id },
    { "ce_source", "spec" },
    { "ce_type", "t" },
    { "content-type", content_type },
    unpack(more or {}),
  }
  return { value = payload, headers = headers }
end

local function written(app, count)
  local records = {}
  for _, record in ipairs(kafka.wait_records(app.out, count)) do
    records[record.key] = record
  end
  return records
end

local function new_app()
  local app = App.new()
  app:add_topic("out")
  return app
end

describe("a JSON payload that a script has read", function()
  local SCRIPT = [[
    local sink = neap.sink { topic = $out, key = "$.kind", format = "ce_binary" }
    local function handle(event, ctx)
      local function emit(key, message, options)
        options = options or {}
        options.key, options.format = key, options.format or "ce_binary"
        ctx:emit($out, message, options)
      end
      local data = event.data
      ctx:emit(sink, event)
      emit("forward", event)
      emit("delayed", event, { delay = 0 })
      emit("plain", event, { format = "json_object" })
      emit("json", event, { format = "ce_json" })
      emit("new", { type = "t", data = data })
      ctx:emit($out, { type = "t", key = "shortcut", data = data })
      emit("line", event, { format = "json_object_line" })
      emit("csv", event, { format = "csv" })
      emit("moved", { type = "t", data = { moved = data.inner, wei = data.wei } })
      data.kind = "b"
      emit("changed", event)
      data.inner.a[1], data.approved = 3, nil
      emit("changed inside", event)
    end
    local sub = neap.subscribe { group = $group, topics = $topic }
  ]]

  for name, route in pairs {
    ["by a handler"] = 'sub:on("*", handle)',
    ["in a batch, and by an interceptor"] = [[
      sub:batch({ wait = "10ms" }, function(events, ctx) handle(events[1], ctx) end)
      neap.intercept("publish", function(next)
        return function(ctx)
          ctx.request.data = ctx.request.data
          return next(ctx)
        end
      end)
    ]],
  } do
    it(name .. " is forwarded byte for byte, and keeps each untouched value's text", function()
      local app = new_app()
      kafka.produce(app.topic, { structured("e1", PAYLOAD) })
      app:run(SCRIPT .. route)
      local out = written(app, 12)
      for _, key in ipairs { "a", "forward", "delayed", "plain", "new" } do
        assert.equal(PAYLOAD, out[key].value, key)
      end
      assert.equal(PAYLOAD, events.decode(out.shortcut).raw)
      assert.matches('"data":' .. PAYLOAD .. "}", out.json.value, 1, true)
      assert.equal(PAYLOAD .. "\n", out.line.value)
      assert.matches("^amount,approved,.*\r\n12345678901234567%.89,,", out.csv.value)
      assert.equal(
        '{"moved":{"a":[1e2,null,19.90],"café":"</","z":2.0},"wei":1234567890123456789012}',
        out.moved.value
      )
      local changed = '{"amount":12345678901234567.89,%s"inner":%s,"kind":"b","note":"\\u00e9",'
        .. '"wei":1234567890123456789012}'
      assert.equal(changed:format('"approved":null,', INNER), out.changed.value)
      local inner = [[{"a":[3,null,19.90],"café":"\u003c\/","z":2.0}]]
      assert.equal(changed:format("", inner), out["changed inside"].value)
    end)
  end

  it("is forwarded byte for byte if it is a single value, empty or padded", function()
    local app, payloads = new_app(), { "12345678901234567.89", '"\\u00e9"', "", " [ ]\n", "null" }
    for i, payload in ipairs(payloads) do
      kafka.produce(app.topic, { binary(tostring(i), payload, "application/json") })
    end
    app:run [[
      neap.subscribe({ group = $group, topics = $topic }):on("*", function(event, ctx)
        ctx:emit($out, event, { format = "raw", key = "unread " .. event.id })
        local _ = event.data
        ctx:emit($out, event, { format = "raw", key = "read " .. event.id })
      end)
    ]]
    local out = written(app, 2 * #payloads)
    for i, payload in ipairs(payloads) do
      assert.equal(payload, out["read " .. i].value or "")
      assert.equal(out["unread " .. i].value, out["read " .. i].value)
    end
  end)

  it("is the same text in neap publish and neap tail", function()
    local topic = kafka.create_topic(scratch.name("values"))
    local options = { env = { NEAP_BROKERS = kafka.BROKERS } }
    for _, format in ipairs { "ce_json", "json_object" } do
      local arguments = { "publish", topic, "--type", "t", "--format", format, "--data", PAYLOAD }
      assert.equal(0, neap.command(arguments, options).code)
    end
    assert.equal(PAYLOAD, kafka.read(topic)[2].value)
    assert.matches(PAYLOAD, neap.command({ "tail", topic, "--exit" }, options).output, 1, true)
  end)
end)

describe("a protobuf payload", function()
  local SCHEMA = [[
    syntax = "proto3";
    import "google/protobuf/struct.proto";
    message Order {
      string id = 1; int32 count = 2;
      google.protobuf.Struct meta = 3; google.protobuf.Value flag = 4;
    }
  ]]
  local META, FLAG, UNKNOWN = "\26\9\10\7\10\1a\18\2\8\0", "\34\2\8\0", "\72\7"
  local BYTES = UNKNOWN .. FLAG .. "\16\0" .. META .. "\10\1x" -- Out of order, with a default.

  it("is forwarded byte for byte once read, and its nulls read as nil", function()
    local app = new_app()
    app.files = { ["order.proto"] = SCHEMA }
    local dataschema = { { "ce_dataschema", "Order" } }
    kafka.produce(app.topic, { binary("e1", BYTES, "application/protobuf", dataschema) })
    local host = app:run [[
      neap.subscribe({ group = $group, topics = $topic }):on("*", function(event, ctx)
        local order = event.data
        report { is_nil = order.flag == nil and order.meta.a == nil }
        ctx:emit($out, event, { key = "same" })
        ctx:emit($out, event, { key = "named", schema = "Order" })
        order.id = "y"
        ctx:emit($out, event, { key = "changed" })
        order.flag, order.meta.a = nil, nil
        ctx:emit($out, event, { key = "cleared" })
      end)
    ]]
    assert.same(
      {
        same = BYTES,
        named = BYTES,
        changed = "\10\1y" .. META .. FLAG .. UNKNOWN,
        cleared = "\10\1y\26\0" .. UNKNOWN,
      },
      tablex.map(function(record)
        return events.decode(record).raw
      end, written(app, 4))
    )
    assert.is_true(host:wait_reports(1)[1].is_nil)
  end)
end)

describe("a record of one row", function()
  local RECORDS = {
    csv = "\239\187\191z;a\n1,50;x\n",
    json_array = ' [ {"z": 1.50, "a": "x"} ]\n',
    json_object_line = '{"z": 1.50, "a": "x"}\r\n\r\n',
  }

  it("is a list that refuses a name, and is forwarded byte for byte in its format", function()
    local app, script = new_app(), ""
    for format, value in pairs(RECORDS) do
      kafka.produce(app:add_topic(format), { { value = value } })
      script = script .. ('consume("%s", $%s) '):format(format, format)
    end
    local host = app:run([[
      local function consume(format, topic)
        local sub = neap.subscribe { group = $group .. format, topics = topic, format = format }
        local sink = neap.sink { name = format, topic = $out, key = "$.a", format = format }
        sub:on("*", function(event, ctx)
          local names = {}
          for i, row in ipairs(event.data) do names[i] = row.a end
          local _, on_read = pcall(function() return event.data.a end)
          local _, on_write = pcall(function() event.data.b = 1 end)
          report { format = format, names = names, errors = { on_read, on_write } }
          ctx:emit(sink, event, { headers = { format = format } })
        end)
      end
    ]] .. script)
    for format in pairs(RECORDS) do
      local report = host:wait_report { format = format }
      assert.same({ "x" }, report.names)
      for i = 1, 2 do
        assert.matches("main.lua:%d+: .*is a list of rows.*ipairs%(event.data%)", report.errors[i])
      end
    end
    for _, record in ipairs(kafka.wait_records(app.out, 3)) do
      assert.same({ "x", RECORDS[kafka.header(record, "format")] }, { record.key, record.value })
    end
  end)
end)

describe("a null", function()
  it("member or header is not true in a condition, and is still forwarded", function()
    local app = new_app()
    local headers = { { "approved" } }
    kafka.produce(app.topic, { binary("e1", '{"approved":null}', "application/json", headers) })
    local host = app:run [[
      neap.subscribe({ group = $group, topics = $topic }):on("*", function(event, ctx)
        report { member = not event.data.approved, header = not ctx.headers.approved }
        event.data.seen = true
        ctx:emit($out, event, { key = "forward", format = "ce_binary" })
        ctx:emit($out, { type = "t", key = "new", headers = ctx.headers })
      end)
    ]]
    assert.same({ member = true, header = true }, host:wait_reports(1)[1])
    local out = written(app, 2)
    assert.equal('{"approved":null,"seen":true}', out.forward.value)
    for _, record in pairs(out) do
      assert.same({ { "approved" } }, list.where(record.headers, 1, "approved"))
    end
  end)

  it("header is gone once its name has come again with a value", function()
    local app = new_app()
    local headers = { { "twice" }, { "twice", "1" } }
    kafka.produce(app.topic, { binary("e1", "{}", "application/json", headers) })
    local host = app:run [[
      neap.subscribe({ group = $group, topics = $topic }):on("*", function(_, ctx)
        local headers = ctx.headers
        local value = headers.twice
        headers.twice = nil
        report { value = value, is_null = neap.json.is_null(headers, "twice") }
      end)
    ]]
    assert.same({ value = "1", is_null = false }, host:wait_reports(1)[1])
  end)

  it("member's comparison with neap.null draws a warning, and an item's does not", function()
    local app = App.new()
    local script = [[
      local null = neap.null
      neap.subscribe({ group = $group, topics = $topic }):on("*", function(event, ctx)
        local data, reply = event.data, ctx.values.redis:call("MGET", "a")
        if data.approved == neap.null then print() end -- warns
        local note = data.note
        print(null ~= note) -- warns
        print(ctx.headers[note] == neap.json.null) -- warns
        for _, member in pairs(data) do print(member == null) end -- warns
        for i, item in ipairs(data.list) do print(item == null, data.list[i] == null) end
        for _, member in neap.json.pairs(data) do print(member == null) end
        for i = 1, #reply do print(reply[i] == neap.null) end
        print(reply == neap.null, reply[1] ~= null, data.approved == nil)
        data.approved = neap.null
      end)
    ]]
    local result, lines = neap.command({ "check", app:folder(script) }), {}
    local printed = result.output .. result.errors
    for line in printed:gmatch("main.lua:(%d+): [^\n]*neap.json.is_null") do
      lines[#lines + 1] = tonumber(line)
    end
    assert.same({ 4, 6, 7, 8 }, lines)
    app:run(script):wait_log("main.lua:4: a null member")
  end)
end)

describe("ids that differ only in their last digit", function()
  it("make different schedule ids and keys with `..`", function()
    local app, ids = new_app(), {}
    for _, stem in ipairs { "123456789012345", "900719925474099", "123456789012345678901" } do
      tablex.insertvalues(ids, { stem .. "6", stem .. "7" })
    end
    kafka.produce(app.topic, { structured("e1", "[" .. table.concat(ids, ",") .. "]") })
    app:run [[
      local sub = neap.subscribe { group = $group, topics = $topic, max_attempts = 1 }
      sub:on("*", function(event, ctx)
        for _, id in ipairs(event.data) do
          local reminder = { type = "t", key = tostring(id), schedule_id = "remind-" .. id }
          ctx:emit($out, reminder, { delay = "200ms" })
        end
      end)
    ]]
    assert.same(tablex.makeset(ids), tablex.makeset(tablex.keys(written(app, #ids))))
  end)
end)

describe("math.random", function()
  it("gives other numbers in each worker, after a reload, and at the next start", function()
    local app = App.new()
    local script = [[
      neap.subscribe({ group = $group, topics = $topic }):on("*", print)
      local drawn = math.random()
      neap.on_start(function() report { drawn = neap.str(drawn) } end)
    ]]
    local host = app:run(script, { flags = { workers = 2 } })
    host:wait_reports(2)
    host:send("sighup")
    local reports = host:wait_reports(4)
    tablex.insertvalues(reports, app:run(script):wait_reports(1))
    assert.equal(5, tablex.size(tablex.makeset(list.pluck(reports, "drawn"))))
  end)

  it("gives a spec the same numbers in each run of neap test", function()
    local folder = App.new():folder 'neap.subscribe({ group = "g", topics = "t" }):on("*", print)'
    scratch.write(folder .. "/a_spec.lua", 'it("draws", function() print("<", math.random()) end)')
    local function draw()
      return assert(neap.command({ "test", folder }).output:match("<%s+(%S+)"))
    end
    assert.equal(draw(), draw())
  end)
end)
