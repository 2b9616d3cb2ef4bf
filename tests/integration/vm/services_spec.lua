-- Protobuf payloads in handlers, services and publishers, and on the command line.

local App = require("support.app")
local events = require("support.events")
local kafka = require("support.kafka")
local neap = require("support.neap")
local scratch = require("support.scratch")
local tablex = require("pl.tablex")

local FILES = {
  ["shop.proto"] = [[
    syntax = "proto3";
    package shop;
    service Orders {
      rpc Placed(Order) returns (Order);
      rpc Cancelled(Cancellation) returns (Order);
    }
    message Order { string order_id = 1; int64 cents = 2; Order parent = 3; }
    message Cancellation { string reason = 1; }
  ]],
}

local ORDER = "\10\2o1\16\7" -- order_id: "o1", cents: 7

local function new_app()
  local app = App.new()
  app.files = FILES
  return app
end

local function binary_mode(id, value, schema, event_type)
  local headers = {
    { "ce_specversion", "1.0" },
    { "ce_id", id },
    { "ce_source", "spec" },
    { "ce_type", event_type or "shop.Orders.Placed" },
    { "content-type", "application/protobuf" },
    schema and { "ce_dataschema", schema },
  }
  return { key = id, value = value, headers = headers }
end

describe("sub:service", function()
  local app, host

  setup(function()
    app = new_app()
    app:add_topic("out")
    host = app:run [[
      neap.subscribe { group = $group, max_attempts = 1 }:service("shop.Orders", {
        Placed = function(event, ctx)
          if event.id == "tail call" then return neap.retry { dealy = 1 } end
          if event.id == "forwarded" then
            event.data.cents, event.data.parent.cents = 8, 9
            ctx:emit($out, event)
          end
          report { id = event.id, data = event.data }
        end,
      }, { topic = { Placed = $topic } })
    ]]
  end)

  local function reason(record)
    kafka.produce(app.topic, { record })
    local letter = app:wait_dead_letter(record.key)
    return kafka.header(letter, "neap-error"), kafka.header(letter, "protoutil-pubsub-disposition")
  end

  it("decodes binary data whose dataschema names the message, even when it is empty", function()
    kafka.produce(app.topic, {
      binary_mode("full", ORDER, "type.googleapis.com/shop.Order"),
      binary_mode("empty", "", "shop.Order"),
    })
    assert.same({ order_id = "o1", cents = 7 }, host:wait_report({ id = "full" }).data)
    assert.same({ order_id = "", cents = 0 }, host:wait_report({ id = "empty" }).data)
  end)

  local deep = ""
  for _ = 1, 200 do
    deep = "\26" .. string.char(#deep % 128 + 128, math.floor(#deep / 128)) .. deep
  end
  for cause, record in pairs {
    ["but is shop.Cancellation"] = binary_mode("other", "", "shop.Cancellation"),
    ["no known dataschema"] = binary_mode("nameless", ORDER),
    ["but is JSON"] = events.record { id = "j", key = "j", type = "shop.Orders.Placed", data = {} },
    ["truncated"] = binary_mode("cut", ORDER:sub(1, 3), "shop.Order"),
    ["order_id"] = binary_mode("mistyped", "\8\1", "shop.Order"),
    ["128"] = binary_mode("deep", deep, "shop.Order"),
  } do
    it("rejects a payload before its handler runs: " .. cause, function()
      local text, disposition = reason(record)
      assert.matches(cause, text, 1, true)
      assert.equal("reject", disposition)
      assert.same({}, host:reports { id = record.key })
    end)
  end

  it("dead-letters a method that has no handler", function()
    local record = binary_mode("unhandled", "", "shop.Cancellation", "shop.Orders.Cancelled")
    assert.matches("no route", (reason(record)))
  end)

  it("blames a mistake on the script's handler", function()
    assert.matches(
      "main.lua:2: unknown option",
      (reason(binary_mode("tail call", "", "shop.Order")))
    )
  end)

  it("forwards changes along with the fields that its schema lacks", function()
    local unknown = "\72\5" -- Field 9.
    local value = ORDER .. "\26\2" .. unknown .. unknown
    kafka.produce(app.topic, { binary_mode("forwarded", value, "shop.Order") })
    local event = events.decode(kafka.wait_records(app.out, 1)[1])
    assert.equal("\10\2o1\16\8\26\4\16\9" .. unknown .. unknown, event.raw)
    assert.same(
      { "shop.Order", "application/protobuf" },
      { event.dataschema, event.datacontenttype }
    )
  end)
end)

describe("a service with no options", function()
  it("uses each method's full name as its topic and type, and --source", function()
    local app, package = App.new(), scratch.PREFIX:gsub("-", "")
    local name = package .. ".Orders.Placed"
    app.files = { ["shop.proto"] = FILES["shop.proto"]:gsub("shop", package) }
    app.service = package .. ".Orders"
    local host = app:run(
      [[
      neap.subscribe { group = $group }:service($service, {
        Placed = function(event, ctx)
          local cents = event.data.cents
          report { topic = ctx.topic, type = event.type, source = event.source, cents = cents }
        end,
      })
      neap.on_start(function() assert(neap.publisher($service):Placed { cents = 3 }) end)
    ]],
      { flags = { source = "host" } }
    )
    assert.same({ topic = name, type = name, source = "host", cents = 3 }, host:wait_report())
    host:stop()
    kafka.delete_topic(name)
  end)
end)

describe("publishing a message", function()
  it("takes topic, type and source from the call before the publisher", function()
    local app = new_app()
    app:add_topic("out")
    app:run [[
      local orders = neap.publisher("shop.Orders", { source = "publisher", topic = $topic })
      neap.on_start(function()
        assert(orders:Placed { order_id = "o1", cents = 7 })
        assert(orders:Cancelled(nil, { topic = $out, type = "own", source = "call" }))
      end)
    ]]
    local first = events.decode(kafka.wait_records(app.topic, 1)[1])
    assert.same(
      { "shop.Orders.Placed", "publisher", "shop.Order", "application/protobuf", ORDER },
      { first.type, first.source, first.dataschema, first.datacontenttype, first.raw }
    )
    local second = events.decode(kafka.wait_records(app.out, 1)[1])
    assert.same(
      { "own", "call", "shop.Cancellation" },
      { second.type, second.source, second.dataschema }
    )
  end)

  it("reads back the same in every format", function()
    local app = new_app()
    local host = app:run [[
      neap.subscribe { group = $group, topics = $topic }:on("*", function(event)
        report { id = event.id, cents = event.data.cents }
      end)
      neap.on_start(function()
        for _, format in ipairs { "ce_protobuf", "ce_json", "ce_binary" } do
          for cents = 0, 1 do
            assert(neap.publish($topic, {
              type = "t", id = format, format = format,
              schema = "shop.Order", data = { cents = cents },
            }))
          end
        end
      end)
    ]]
    for i, report in ipairs(host:wait_reports(6)) do
      assert.equal((i - 1) % 2, report.cents, report.id)
    end
  end)

  it("raises at the call, with the path of a misspelt field", function()
    local host = new_app():run [[
      neap.on_start(function()
        neap.publish("a", { type = "t", schema = "shop.Order", data = { parent = { cent = 1 } } })
      end)
    ]]
    assert.matches("^main.lua:2: .*parent.*cents", host:wait_log("hook failed").error)
  end)
end)

describe("neap check", function()
  for script, message in pairs {
    ['sub:service("shop.Order", { Placed = print })'] = 'did you mean "shop.Orders"',
    ['sub:service("Orders", { Placed = print })'] = 'did you mean "shop.Orders"',
    ['sub:service("shop.Orders", { Plaecd = print })'] = 'did you mean "Placed"',
    ['sub:service("shop.Orders", { Placed = 1 })'] = "must be a function",
    ['sub:service("shop.Orders", {})'] = "needs handlers",
    ['sub:service("shop.Orders", { Placed = print }, { topic = { Paid = "a" } })'] = "no method",
    ['sub:service("shop.Orders", { Placed = print }, { topic = "g.__deadletter" })'] = "loop",
    ['local _ = neap.publisher("shop.Orders").Placd'] = 'did you mean "Placed"',
  } do
    it("refuses " .. script, function()
      local dir = new_app():folder('local sub = neap.subscribe { group = "g" }\n' .. script)
      local result = neap.command { "check", dir }
      assert.equal(2, result.code)
      assert.matches("^main.lua:2: ", result.errors)
      assert.matches(message, result.errors, 1, true)
    end)
  end
end)

describe("the commands", function()
  local function run(command, topic, ...)
    return neap.command { command, topic, "-b", kafka.BROKERS, ... }
  end

  local function publish(topic, dir, schema, data)
    return run("publish", topic, "--type", "t", "--proto", dir, "--schema", schema, "--data", data)
  end

  it("publish and show ProtoJSON, and run none of the folder's Lua", function()
    local topic = kafka.create_topic(scratch.name("orders"))
    local dir = scratch.folder(tablex.union(FILES, { ["main.lua"] = "os.exit(9)" }))
    local result = publish(topic, dir, "shop.Order", '{"orderId": "o1", "cents": "7"}')
    assert.equal(0, result.code, result.errors)
    assert.equal(ORDER, events.decode(kafka.read(topic)[1]).raw)
    kafka.produce(topic, { binary_mode("cut", "\10\9", "shop.Order") })

    local lines = run("tail", topic, "--proto", dir, "--exit"):reports()
    assert.same({ orderId = "o1", cents = "7" }, lines[1].event.data)
    assert.equal("Cgk=", lines[2].event.data_base64)
    assert.matches("truncated", lines[2].error)
    assert.equal("CgJvMRAH", run("tail", topic, "--exit"):reports()[1].event.data_base64)
  end)

  it("exit with 2 for a wrong payload, message or folder, and create nothing", function()
    local topic, dir = scratch.name("never"), scratch.folder(FILES)
    local broken = scratch.folder { ["a.proto"] = 'syntax = "proto3";\nmessage {' }
    for message, result in pairs {
      ["cents"] = publish(topic, dir, "shop.Order", '{"cents": "many"}'),
      ['did you mean "shop.Order"'] = publish(topic, dir, "shop.Odrer", "{}"),
      ["--proto DIR"] = run("publish", topic, "--type", "t", "--schema", "shop.Order"),
      ["a.proto:2:"] = publish(topic, broken, "shop.Order", "{}"),
      ["absent"] = run("tail", topic, "--proto", dir .. "/absent"),
    } do
      assert.equal(2, result.code, message)
      assert.matches(message, result.errors, 1, true)
    end
    assert.is_false(kafka.exists(topic))
  end)
end)
