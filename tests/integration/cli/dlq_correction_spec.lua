-- neap dlq show, and neap dlq replay with a corrected payload.

local App = require("support.app")
local kafka = require("support.kafka")
local scratch = require("support.scratch")

local PROTO = 'syntax = "proto3"; package shop; message Order { int32 cents = 1; }'

local function file(text)
  return scratch.folder { payload = text } .. "/payload"
end

local function start(options)
  local app = App.new()
  app.files = { ["order.proto"] = PROTO }
  local host = app:run(([[
    neap.subscribe { group = $group, topics = { $topic }, %s }:on("*", function(event, ctx)
      if event.data.cents < 0 then return neap.reject("negative") end
      report { id = event.id, type = event.type, key = ctx.key, cents = event.data.cents }
    end)
  ]]):format(options or ""))
  return app, host
end

describe("a dead letter", function()
  it("is shown, and replayed corrected, in each form of event", function()
    local app, host = start()
    local proto = { "--proto", host.argv[3] }
    for _, form in ipairs { "ce_protobuf", "ce_json", "ce_binary", "message" } do
      local how = form == "message" and { "--schema", "shop.Order", unpack(proto) }
        or { "--format", form }
      app:succeed(
        "publish",
        app.topic,
        "--type",
        "t",
        "--id",
        form,
        "--key",
        "k",
        "--data",
        '{"cents":-5}',
        unpack(how)
      )
    end
    app:wait_dead_letters(4)
    local saved = file('\239\187\191{ "cents": 5 }\r\n')
    for _, id in ipairs { "ce_protobuf", "ce_json", "ce_binary", "message" } do
      local shown = app:command("dlq", "show", app.dead_letter_topic, "--id", id, unpack(proto))
      assert.equal('{"cents":-5}', shown.output)
      assert.matches("negative", shown.errors)
      app:succeed(
        "dlq",
        "replay",
        app.dead_letter_topic,
        "--id",
        id,
        "--file",
        saved,
        unpack(proto)
      )
      assert.same({ id = id, type = "t", key = "k", cents = 5 }, host:wait_report { id = id })
    end
    assert.matches("replayed 0 dead letters", app:succeed("dlq", "replay", app.dead_letter_topic))

    for message, args in pairs {
      ["give --proto DIR to convert it"] = { "--id", "message", "--again", "--file", saved },
      ["--file is not JSON"] = { "--id", "ce_json", "--again", "--file", file("{ cents: 5 }") },
      ["--again includes"] = { "--id", "ce_json", "--file", saved },
      ["say which with --id"] = { "--file", saved },
    } do
      local result = app:command("dlq", "replay", app.dead_letter_topic, unpack(args))
      assert.matches(message, result.errors, 1, true)
      assert.is_true(result.code > 0)
    end
  end)

  it("that has no id is chosen by its partition and offset", function()
    local app, host = start()
    local value = '{"specversion":"1.0","type":"t","source":"s","data":{"cents":1}}'
    local headers = { { "content-type", "application/cloudevents+json" } }
    kafka.produce(app.topic, { { value = value, headers = headers } })
    app:wait_dead_letters(1)
    local row = app:command("dlq", "list", app.dead_letter_topic, "--json"):reports()[1]
    local place = ("%d/%d"):format(row.partition, row.offset)
    local shown = app:command("dlq", "show", app.dead_letter_topic, "--letter", place)
    assert.equal(value, shown.output)
    assert.matches("gave up on this record", shown.errors)
    local mended = file((value:gsub("{", '{"id":"mended",', 1)))
    app:succeed("dlq", "replay", app.dead_letter_topic, "--letter", place, "--file", mended)
    assert.matches("replayed 0 dead letters", app:succeed("dlq", "replay", app.dead_letter_topic))
    local wrong = app:command("dlq", "show", app.dead_letter_topic, "--letter", "7")
    assert.matches("--letter must be a partition and an offset", wrong.errors, 1, true)
    host:wait_report { id = "mended" }
  end)

  it("of a plain record is corrected too, and only if its id leaves no doubt", function()
    local app, host = start('format = "json_object", id_from = "$.id", type_from = "$.type"')
    kafka.produce(app.topic, {
      { value = '{"id":"7","type":"a","cents":-1}' },
      { value = '{"id":"7","type":"b","cents":-2}' },
    })
    app:wait_dead_letters(2)
    local unsure = app:command("dlq", "show", app.dead_letter_topic, "--id", "7")
    assert.matches("2 events have that id", unsure.errors)
    local second = app:command("dlq", "list", app.dead_letter_topic, "--type", "b", "--json")
    local place = ("%d/%d"):format(second:reports()[1].partition, second:reports()[1].offset)
    assert.matches("--letter " .. place, unsure.errors, 1, true)
    local placed = app:command("dlq", "show", app.dead_letter_topic, "--letter", place)
    assert.equal('{"id":"7","type":"b","cents":-2}', placed.output)
    local row = app
      :command("dlq", "show", app.dead_letter_topic, "--id", "7", "--type", "b", "--json")
      :reports()[1]
    assert.same({ '{"id":"7","type":"b","cents":-2}', "negative" }, { row.payload, row.error })
    app:succeed(
      "dlq",
      "replay",
      app.dead_letter_topic,
      "--id",
      "7",
      "--type",
      "b",
      "--file",
      file((row.payload:gsub("-", "")))
    )
    assert.equal(2, host:wait_report({ type = "b" }).cents)
  end)
end)
