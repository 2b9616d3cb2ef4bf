-- The two commands that write and read events from a shell.

local App = require("support.app")
local events = require("support.events")
local kafka = require("support.kafka")
local list = require("support.list")
local neap = require("support.neap")
local process = require("support.process")
local scratch = require("support.scratch")
local tablex = require("pl.tablex")
local wait = require("support.wait")

local function command(name, topic, args, options)
  return neap.command({ name, topic, "--brokers", kafka.BROKERS, unpack(args) }, options)
end

-- Runs a command that must succeed, and returns its lines of JSON.
local function lines(...)
  local result = command(...)
  assert.equal(0, result.code, result.errors)
  assert.equal(#result.stdout, #result:reports(), result.output)
  return result:reports()
end

local function new_topic(partitions)
  return kafka.create_topic(scratch.name("events"), partitions)
end

describe("neap publish", function()
  it("writes the event that its options describe, and prints the receipt", function()
    local topic, data = new_topic(3), '{"cents":9007199254740993}'
    local args =
      { "--type", "paid", "--data", data, "--id", "i", "--key", "k", "--source", "/shell" }
    local partition = kafka.place({ "k" }, 3)[1]
    assert.same(
      { { id = "i", topic = topic, partition = partition, offset = 0 } },
      lines("publish", topic, args)
    )
    local record = kafka.read(topic)[1]
    local event = events.decode(record)
    assert.same(
      { "k", "ce_protobuf", "i", "paid", "/shell", data },
      { record.key, event.format, event.id, event.type, event.source, event.raw }
    )
  end)

  it("takes the payload from a file or standard input, and writes the format asked for", function()
    local topic, dir = new_topic(), scratch.folder({ ["data.json"] = '{"from":"file"}\n' })
    lines("publish", topic, { "--type", "t", "--format", "ce_json", "--file", dir .. "/data.json" })
    lines(
      "publish",
      topic,
      { "--type", "t", "--format", "ce_binary", "--file", "-" },
      { stdin = '{"from":"pipe"}' }
    )
    local written = tablex.imap(events.decode, kafka.read(topic))
    assert.same({ "ce_json", "ce_binary" }, list.pluck(written, "format"))
    assert.same({ { from = "file" }, { from = "pipe" } }, list.pluck(written, "data"))
  end)

  it("creates a missing topic, unless told not to", function()
    local topic = scratch.name("missing")
    local refused =
      command("publish", topic, { "--type", "t", "--no-create-topics", "--publish-timeout", "2s" })
    assert.equal(1, refused.code)
    assert.matches(topic, refused.errors, 1, true)
    assert.is_false(kafka.exists(topic))

    lines("publish", topic, { "--type", "t", "--id", "first" })
    assert.same({ "first" }, events.ids(kafka.read(topic)))
  end)

  it("leaves a delayed event for a scheduler to deliver", function()
    local app = App.new()
    local function publish(id, option, value)
      local args = { "--type", "t", "--id", id, option, value, "--schedules-topic", app.schedules }
      assert.equal(id, lines("publish", app.topic, args)[1].schedule_id)
    end
    app:run("", { flags = { role = "scheduler" } }):stop()
    publish("soon", "--delay", "100ms")
    publish("far", "--at", "2100-01-01T00:00:00Z")
    assert.same({}, kafka.read(app.topic))

    local host = app:run [[
      neap.subscribe { group = $group, topics = { $topic } }:on("*", function(event)
        report { id = event.id }
      end)
    ]]
    host:wait_report { id = "soon" }
    host:wait_status("the far event is still pending", function(status)
      return status.workers[1].scheduler.pending == 1
    end)
    assert.same({ "soon" }, events.ids(kafka.read(app.topic)))
  end)

  it("refuses bad input with status 2, and writes nothing", function()
    local topic = new_topic()
    for word, args in pairs({
      ["--type"] = { "--data", "{}" },
      ["JSON"] = { "--type", "t", "--data", "{oops" },
      ["soon"] = { "--type", "t", "--delay", "soon" },
      ["no-such-file"] = { "--type", "t", "--file", "no-such-file" },
    }) do
      local result = command("publish", topic, args)
      assert.equal(2, result.code, result.errors)
      assert.matches(word, result.errors, 1, true)
    end
    assert.same({}, kafka.read(topic))
  end)
end)

describe("neap tail", function()
  local FROM_BEGINNING = { "--from", "beginning", "--exit" }

  it("prints each record's position, key, headers and event", function()
    local topic, timestamp = new_topic(2), math.floor(wait.now()) * 1000
    local fields =
      { id = "i", region = "eu", data = { total = 12 }, datacontenttype = "application/json" }
    local record =
      { key = "k", partition = 1, timestamp = timestamp, headers = { { "tenant", "t" } } }
    kafka.produce(topic, { events.record(tablex.union(fields, record)) })
    assert.same({
      {
        topic = topic,
        partition = 1,
        offset = 0,
        timestamp = events.time(timestamp / 1000),
        key = "k",
        headers = { ["content-type"] = "application/cloudevents+json", tenant = "t" },
        event = tablex.union(fields, { specversion = "1.0", source = "spec", type = "test" }),
      },
    }, lines("tail", topic, FROM_BEGINNING))
  end)

  it("shows what neap publish wrote, in any format", function()
    local topic = new_topic()
    for _, format in ipairs({ "ce_protobuf", "ce_json", "ce_binary" }) do
      lines("publish", topic, { "--type", "t", "--data", '{"n":[1]}', "--format", format })
    end
    local data = list.pluck(list.pluck(lines("tail", topic, FROM_BEGINNING), "event"), "data")
    assert.same({ { n = { 1 } }, { n = { 1 } }, { n = { 1 } } }, data)
  end)

  it("prints an error in place of a record that is no event, and goes on", function()
    local topic = new_topic()
    kafka.produce(topic, { { key = "\255", value = "\0\1" }, events.record({ id = "good" }) })
    local printed = lines("tail", topic, FROM_BEGINNING)
    assert.is_string(printed[1].error)
    assert.is_nil(printed[1].event)
    assert.equal("good", printed[2].event.id)
  end)

  it("exits at the end of an empty topic, or of one that ends on a transaction marker", function()
    local topic = new_topic(2)
    assert.same({}, lines("tail", topic, FROM_BEGINNING))
    kafka.produce(topic, { events.record({ id = "committed" }) }, "commit")
    assert.equal(1, #lines("tail", topic, FROM_BEGINNING))
  end)

  it("stops after --count records", function()
    local topic = new_topic()
    kafka.produce(topic, tablex.imap(events.record, events.numbered(10)))
    assert.same(
      { 0, 1, 2 },
      list.pluck(lines("tail", topic, { "--from", "beginning", "--count", "3" }), "offset")
    )
  end)

  it("follows from the end until it is interrupted", function()
    local topic = new_topic()
    kafka.produce(topic, { events.record({ id = "old" }) })
    local tail = neap.spawn({ "tail", topic, "--brokers", kafka.BROKERS, "--from", "end" })
    local first = tail:wait_for("a new record is printed", function()
      kafka.produce(topic, { events.record({ id = "new" }) })
      return tail:reports()[1]
    end)
    assert.equal("new", first.event.id)
    tail:send("sigint")
    tail:wait_exit(0)
  end)

  it("stops following once its output cannot be written", function()
    local app = App.new()
    app:send { {} }
    local line = ("exec '%s' tail %s > /dev/full"):format(neap.BINARY, app.topic)
    local tail = process.spawn({ "sh", "-c", line }, { env = { NEAP_BROKERS = kafka.BROKERS } })
    assert.equal(1, tail:wait(), tail:transcript())
    assert.matches("cannot write the output: No space", tail.stderr[1])
  end)

  it("fails on a missing topic, and names it", function()
    local topic = scratch.name("missing")
    local result = command("tail", topic, FROM_BEGINNING)
    assert.equal(1, result.code)
    assert.matches(topic, result.errors, 1, true)
    assert.is_false(kafka.exists(topic))
  end)
end)
