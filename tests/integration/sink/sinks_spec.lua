-- Sinks, on real Kafka. What needs no broker is in tests/apps/sinks, and what needs one of its own
-- in tests/long/sink_outage_spec.lua.

local App = require("support.app")
local events = require("support.events")
local json = require("dkjson")
local kafka = require("support.kafka")
local list = require("support.list")
local metrics = require("support.metrics")
local neap = require("support.neap")
local process = require("support.process")
local scratch = require("support.scratch")
local utils = require("pl.utils")

local function reload(app, host, script)
  local before = host:status().workers[1].versions[1]
  scratch.write(host.argv[3] .. "/main.lua", utils.readfile(app:folder(script) .. "/main.lua"))
  host:send("sighup")
  host:wait_status("the reload", function(status)
    return status.workers[1].versions[1] ~= before
  end)
end

local function parse(format, value)
  local reader = process.spawn(
    { "python3", "tests/support/read_record.py", format },
    { stdin = value }
  )
  assert.equal(0, reader:wait(), reader:transcript())
  return json.decode(reader.stdout[1], 1, nil, nil)
end

describe("sinks", function()
  it("do as their specs say, and as those of the routing example", function()
    for _, folder in ipairs { "tests/apps/sinks", "scripts/routing" } do
      local result = neap.command({ "test", folder })
      assert.equal(0, result.code, result.output .. result.errors)
      assert.matches("[1-9]%d* successes / 0 failures / 0 errors", result.output)
    end
  end)

  it("are listed by neap check, with no secrets", function()
    local folder = App.new({ partitions = false }):folder [[
      neap.sink { topic = "out", format = "csv" }
      print(neap.json.encode(neap.sink {
        name = "out#2", topic = "out", brokers = "127.0.0.1:1",
        security = { protocol = "SASL_PLAINTEXT", mechanism = "PLAIN", credential = "far" },
      }))
    ]]
    local env = { NEAP_CREDENTIAL_FAR_USERNAME = "someone", NEAP_CREDENTIAL_FAR_PASSWORD = "hush" }
    for flag, expected in pairs {
      ["--log-level=debug"] = "sink: out topic=out format=csv delivery=wait_for_ack\n"
        .. "sink: out#2 topic=out brokers=127.0.0.1:1 format=ce_protobuf delivery=wait_for_ack",
      ["--json"] = '{"sink":{',
    } do
      local result = neap.command({ "check", folder, flag }, { env = env })
      assert.equal(0, result.code, result.errors)
      assert.matches(expected, result.output, 1, true)
      assert.not_matches("hush", result.output .. result.errors)
    end
  end)

  it("need names if a reload could send one's records to another's cluster", function()
    local folder = App.new({ partitions = false }):folder [[
      neap.sink { topic = "out" }
      neap.sink { topic = "out", brokers = "127.0.0.1:1" }
    ]]
    local result = neap.command { "check", folder }
    assert.equal(2, result.code)
    assert.matches("main.lua:2: the sink at .*main.lua:1 .* give this one a name", result.errors)
  end)

  it("write each format so that other readers parse it", function()
    local app = App.new { partitions = false }
    app.out = scratch.name("out")
    local data = { id = 123456789012, note = '=SUM(A1,"é")\r\n2', debt = -3, tags = { "@a", "b" } }
    app.data = json.encode(data)
    app:start [[
      neap.topic { name = $out, partitions = 1 }
      local sinks = { neap.sink { topic = $out, key = "$.id", format = "csv", spreadsheet = true } }
      local all = "ce_protobuf ce_json ce_binary json_object json_array json_object_line csv raw"
      for format in all:gmatch("%S+") do
        sinks[#sinks + 1] = neap.sink { name = format, topic = $out, format = format, key = "$.id" }
      end
      neap.on_start(function()
        for _, sink in ipairs(sinks) do
          local message = { type = "t", id = "e1", data = neap.json.decode($data) }
          assert(neap.publish(sink, message, { headers = { sink = sink.name }, timeout = 60 }))
        end
      end)
    ]]
    local read, records = {}, {}
    for _, record in ipairs(kafka.wait_records(app.out, 9)) do
      local name = kafka.header(record, "sink"):gsub("^" .. app.out:gsub("%p", "%%%0"), "sheet")
      read[name], records[name] = parse(name == "sheet" and "csv" or name, record.value), record
      assert.equal("123456789012", record.key)
    end

    local envelope, event = read.ce_protobuf, read.ce_json
    assert.same({ "1.0", "e1", "t" }, { envelope.spec_version, envelope.id, envelope.type })
    assert.same(data, (json.decode(envelope.text_data)))
    assert.same({ "1.0", "e1", "t", data }, { event.specversion, event.id, event.type, event.data })
    for name, text in pairs { specversion = "1.0", id = "e1", type = "t", source = "neap" } do
      assert.equal(text, kafka.header(records.ce_binary, "ce_" .. name))
    end
    assert.same({ data, data, data }, { read.ce_binary, read.json_object, read.raw })
    assert.same({ { data }, { data } }, { read.json_array, read.json_object_line })
    local header, tags = { "debt", "id", "note", "tags" }, '["@a","b"]'
    assert.same({ header, { "-3", "123456789012", data.note, tags } }, read.csv)
    assert.same({ header, { "-3", "123456789012", "'" .. data.note, tags } }, read.sheet)
  end)

  it("hold the commit while their cluster is away, through a removal and a mending", function()
    local app = App.new()
    app:add_topic("out")
    app.far = "127.0.0.1:" .. scratch.port()
    local script = [[
      local out = neap.sink { name = "out", topic = $out, brokers = $far }
      neap.subscribe { group = $group, topics = { $topic } }:on("*", function(event, ctx)
        ctx:emit(out, event)
      end)
    ]]
    local host = app:run(script)
    local sent = events.numbered(20)
    app:send(sent)
    host:wait_partition(app.topic, 0, "is held", function(entry)
      return entry.held_by and entry.held_by:find(app.far, 1, true)
    end)
    metrics.wait(host, { ['neap_sink_pending{sink="out"}'] = 20 })

    reload(app, host, [[neap.subscribe { group = $group, topics = { $topic } }:on("*", error)]])
    assert.equal(20, host:status().workers[1].sinks[1].pending)
    assert.equal(0, app:committed())

    app.far = kafka.BROKERS
    reload(app, host, script)
    app:wait_caught_up()
    assert.same(list.pluck(sent, "id"), events.ids(kafka.read(app.out)))
    metrics.check(metrics.wait(host, { ['neap_sink_sent_total{sink="out"}'] = 20 }))
  end)

  it("keep order and repeat nothing when reloads change the producer, or at a stop", function()
    local app = App.new()
    app:add_topic("out")
    app:add_topic("loose")
    local script = [[
      local properties = { ["linger.ms"] = $linger }
      local out = neap.sink { topic = $out, properties = properties }
      local loose =
        neap.sink { topic = $loose, properties = properties, delivery = "fire_and_forget" }
      local count = 0
      neap.subscribe { group = $group, topics = { $topic } }:on("*", function(event, ctx)
        neap.sleep(0.004)
        ctx:emit(out, event)
        ctx:emit(loose, event)
        count = count + 1
        if count == 5 then report { linger = $linger } end
      end)
    ]]
    app.linger = 400
    local host = app:run(script)
    app:send(events.numbered(5000))
    for _, linger in ipairs { 0, 300, 1, 200 } do
      host:wait_report { linger = app.linger }
      app.linger = linger
      reload(app, host, script)
    end
    host:wait_report { linger = app.linger }
    host:stop()

    local expected = list.pluck(events.numbered(app:committed()), "id")
    assert.is_true(#expected >= 25)
    assert.same(expected, events.ids(kafka.read(app.out)))
    assert.same(expected, events.ids(kafka.read(app.loose)))
  end)

  it("count what fails or is dropped, time out once in an outage, and let the host stop", function()
    local app = App.new()
    app.far = "127.0.0.1:" .. scratch.port()
    local host = app:run(
      [[
      local out =
        neap.sink { topic = "out", brokers = $far, properties = { ["max.block.ms"] = 100 } }
      local loose = neap.sink {
        topic = "loose", brokers = $far, delivery = "fire_and_forget",
        properties = { ["buffer.memory"] = 1048576, ["delivery.timeout.ms"] = 300 },
      }
      local kept = neap.sink { topic = "kept", brokers = $far, delivery = "fire_and_forget" }
      neap.subscribe { group = $group, topics = { $topic } }:on("*", function(event, ctx)
        if event.type == "held" then
          return ctx:emit(out, event)
        end
        local _, err = neap.publish(out, event, { timeout = event.id ~= "1" and "1h" or nil })
        report { err = err }
        for _ = 1, event.id == "1" and 5 or 0 do
          ctx:emit(loose, { type = "t", data = ("x"):rep(400000) })
        end
        ctx:emit(kept, event)
      end)
    ]],
      { flags = { ["drain-timeout"] = "200ms", ["publish-timeout"] = "1h" } }
    )
    host:wait_log("cannot reach Kafka at " .. app.far .. "; check brokers and", "error")
    app:send(events.numbered(10))
    app:wait_caught_up()
    for i, report in ipairs(host:wait_reports(10)) do
      assert.matches(i == 1 and "^timed out" or "^not sent, as an earlier publish", report.err)
      assert.matches(app.far, report.err, 1, true)
    end
    metrics.wait(host, {
      ['neap_sink_failed_total{sink="out"}'] = 10,
      ['neap_sink_failed_total{sink="loose"}'] = 3,
      ['neap_sink_dropped_total{sink="loose"}'] = 2,
      ['neap_sink_pending{sink="kept"}'] = 10,
    })

    app:send { { id = "11", type = "held" } }
    metrics.wait(host, { ['neap_sink_pending{sink="out"}'] = 1, neap_ready = 1 })
    host:stop()
    assert.equal(10, app:committed())
    assert.equal(10, host:wait_log("a fire-and-forget sink has not sent", "warn").records)
  end)
end)
