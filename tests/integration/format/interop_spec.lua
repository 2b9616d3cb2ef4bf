-- The official CloudEvents SDK for Java reads what neap writes, and neap what it writes.

local App = require("support.app")
local cleanup = require("support.cleanup")
local java = require("support.java")
local json = require("dkjson")
local kafka = require("support.kafka")
local scratch = require("support.scratch")
local tablex = require("pl.tablex")
local wait = require("support.wait")

local ATTRIBUTES = {
  id = "e-1",
  source = "https://billing.example/eu",
  type = "invoice.created",
  subject = "Grüße, 日本",
  time = "2024-03-09T08:15:30.123456Z",
  dataschema = "https://billing.example/invoice",
}
local EXTENSIONS = { region = "eu", urgent = true, count = -3 }

-- `given` is the payload in the JSON format.
local PAYLOADS = {
  { type = "application/json", bytes = '{"total":12}', given = { data = { total = 12 } } },
  { type = "text/plain", bytes = "zwölf\n", given = { data = "zwölf\n" } },
  { type = "application/octet-stream", bytes = "\0\255", given = { data_base64 = "AP8=" } },
  { given = {} },
}

local SCRIPT = [[
  local sub = neap.subscribe { group = $group, topics = { $topic } }
  sub:on("write", function(event, ctx)
    local message = event.data
    message.data = message.data and neap.hex.decode(message.data)
    ctx:emit(event.subject, message)
  end)
  sub:on("write.proto", function(event, ctx)
    ctx:emit(event.subject, { type = "t", schema = "Order", data = { total = 12 } })
  end)
  sub:on("invoice.created", function(event)
    local seen = { data = event.raw and neap.hex.encode(event.raw) }
    local names = "id source type subject time dataschema datacontenttype specversion"
    for name in names:gmatch("%S+") do
      seen[name] = event[name]
    end
    for name, value in pairs(event.extensions) do seen[name] = tostring(value) end
    report(seen)
  end)
]]

local function hex(bytes)
  return bytes and (bytes:gsub(".", function(byte)
    return ("%02x"):format(byte:byte())
  end))
end

-- An event as both sides describe it.
local function described(payload)
  local fields = tablex.union(ATTRIBUTES, tablex.map(tostring, EXTENSIONS))
  fields.specversion, fields.datacontenttype, fields.data = "1.0", payload.type, hex(payload.bytes)
  return fields
end

describe("the CloudEvents SDK for Java", function()
  local app, host, sdk

  lazy_setup(function()
    app = App.new()
    app.files = { ["order.proto"] = 'syntax = "proto3"; message Order { int32 total = 1; }' }
    host = app:run(SCRIPT)
    sdk = java.spawn("tests/support/SdkClient.java", { kafka.BROKERS })
    cleanup.defer(function()
      sdk:kill()
    end)
  end)

  local function ask(...)
    sdk:write(table.concat({ ... }, " ") .. "\n")
    return json.decode(wait.till("the SDK answers", function()
      assert(sdk:running(), sdk:transcript())
      return table.remove(sdk.stdout, 1)
    end))
  end

  for mode, format in pairs { binary = "ce_binary", json = "ce_json", protobuf = "ce_protobuf" } do
    it("reads neap's " .. format, function()
      local topic = kafka.create_topic(scratch.name("out"))
      for _, payload in ipairs(PAYLOADS) do
        local message = tablex.union(ATTRIBUTES, { format = format, extensions = EXTENSIONS })
        message.datacontenttype, message.data = payload.type, hex(payload.bytes)
        app:send { { id = "cause", type = "write", subject = topic, data = message } }
      end
      assert.same(tablex.imap(described, PAYLOADS), (ask("read", topic, #PAYLOADS)))
    end)

    it("writes events in its " .. mode .. " mode that neap reads", function()
      local before = #host:reports()
      for _, payload in ipairs(PAYLOADS) do
        local event = tablex.union(tablex.union(ATTRIBUTES, EXTENSIONS), payload.given)
        event.specversion, event.datacontenttype = "1.0", payload.type
        ask("write", app.topic, mode, json.encode(event))
      end
      local reports = host:wait_reports(before + #PAYLOADS)
      assert.same(tablex.imap(described, PAYLOADS), tablex.sub(reports, before + 1))
    end)
  end

  it("reads a protobuf payload as the Any that it is", function()
    local topic = kafka.create_topic(scratch.name("out"))
    app:send { { id = "cause", type = "write.proto", subject = topic } }
    local event = ask("read", topic, 1)[1]
    assert.same({ "application/protobuf", "Order" }, { event.datacontenttype, event.dataschema })
    assert.equal(hex("\10\25type.googleapis.com/Order\18\2\8\12"), event.data)
  end)
end)
