-- What ctx:emit and neap.publish put on the wire, and where.

local App = require("support.app")
local events = require("support.events")
local json = require("dkjson")
local kafka = require("support.kafka")
local list = require("support.list")
local scratch = require("support.scratch")
local tablex = require("pl.tablex")

local TRACE = "00-7d1f3c5a9b2e4f60a1b2c3d4e5f60718-1a2b3c4d5e6f7081-01"

describe("publishing", function()
  local app, host

  -- Each event's subject names the topic to write to.
  lazy_setup(function()
    app = App.new()
    host = app:run(
      [[
        local sub = neap.subscribe { group = $group, topics = { $topic } }
        sub:on("emit", function(event, ctx)
          for _, message in ipairs(event.data) do ctx:emit(event.subject, message) end
        end)
        sub:on("publish", function(event)
          local receipt, err = neap.publish(event.subject, event.data[1])
          report { topic = event.subject, receipt = receipt, err = err }
        end)
        sub:on("forward", function(event, ctx) ctx:emit(event.subject, event) end)
        sub:on("amend", function(event, ctx)
          event.type, event.data.total, event.extensions.checked = "amended", 2, true
          ctx:emit(event.subject, event, { headers = { via = "amend" } })
        end)
        sub:on("reuse", function(event, ctx)
          local message = { type = "reused", data = {} }
          for n = 1, 2 do
            message.data.n = n
            ctx:emit(event.subject, message)
          end
        end)
        sub:on("mistakes", function(event, ctx)
          local function attempt(name, target, message)
            local _, err = pcall(function() ctx:emit(target, message) end)
            report { mistake = name, err = err }
          end
          attempt("topic", "no spaces allowed", { type = "t" })
          attempt("type", event.subject, { data = 1 })
          attempt("size", event.subject, { type = "t", data = ("x"):rep(17 * 2 ^ 20) })
          attempt("option", event.subject, { type = "t", dealy = "1s" })
          attempt("delay", event.subject, { type = "t", delay = "soon" })
          attempt("data", event.subject, { type = "t", data = { f = print } })
        end)
      ]],
      { flags = { source = "from-the-flag", ["publish-timeout"] = "3s" } }
    )
  end)

  -- Has `event` handled with a new topic as its subject. Returns its records and its name.
  local function cause(event, partitions)
    local topic = kafka.create_topic(scratch.name("out"), partitions)
    app:send { tablex.union({ id = "cause", subject = topic }, event) }
    app:wait_caught_up()
    return kafka.read(topic), topic
  end

  local function emit(messages, partitions)
    return cause({ type = "emit", data = messages }, partitions)
  end

  it("writes a protobuf CloudEvent, with defaults for all but the type", function()
    local record = emit({ { type = "made", data = { total = 12 } } })[1]
    local event = events.decode(record)
    assert.equal("xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx", (event.id:gsub("%x", "x")))
    assert.matches("^%d%d%d%d%-%d%d%-%d%dT[%d:.]+Z$", event.time)
    assert.same({ "1.0", "made", "from-the-flag" }, { event.specversion, event.type, event.source })
    assert.same({ "application/json", '{"total":12}' }, { event.datacontenttype, event.raw })
    assert.equal(event.id, record.key)
    for name, value in pairs({
      ["content-type"] = "application/cloudevents+protobuf",
      ["ce-specversion"] = "1.0",
      ["ce-type"] = "made",
      ["ce-source"] = "from-the-flag",
      ["ce-id"] = event.id,
    }) do
      assert.equal(value, kafka.header(record, name), name)
    end
  end)

  for _, format in ipairs({ "ce_protobuf", "ce_json", "ce_binary" }) do
    it("writes every field of a message as " .. format, function()
      local fields = {
        format = format,
        id = "picked",
        type = "made",
        source = "/shop",
        subject = "Grüße",
        time = "2024-03-09T08:15:30.123456789Z",
        datacontenttype = "text/plain",
        data = "two\nlines",
        extensions = { region = "eu", urgent = true, count = 3 },
      }
      local record = emit({ tablex.union(fields, { key = "k", headers = { tenant = "t" } }) })[1]
      local expected = tablex.union(fields, { specversion = "1.0", raw = fields.data })
      if format == "ce_binary" then
        expected.extensions = { region = "eu", urgent = "true", count = "3" }
      end
      assert.same(expected, events.decode(record))
      assert.same({ "k", "t" }, { record.key, kafka.header(record, "tenant") })
    end)
  end

  it("places 1,000 keys in 50 partitions as the Java client does", function()
    local keys = { "", "é", "日本語", "😀", "\0" }
    for n = #keys + 1, 1000 do
      keys[n] = ("ключ"):rep(n % 3) .. ("k"):rep(n % 5) .. n
    end
    local messages, expected, placed = {}, {}, {}
    for n, partition in ipairs(kafka.place(keys, 50)) do
      messages[n], expected[keys[n]] = { type = "keyed", key = keys[n] }, partition
    end
    for _, record in ipairs((emit(messages, 50))) do
      placed[record.key] = record.partition
    end
    assert.same(expected, placed)
  end)

  it("places by partition, else key, else partitionkey, else id", function()
    local homes = kafka.place({ "key", "extension", "id" }, 8)
    local elsewhere, extensions = (homes[1] + 1) % 8, { partitionkey = "extension" }
    local placed = {}
    for _, record in
      ipairs((emit({
        { type = "1", id = "id", extensions = extensions, key = "key", partition = elsewhere },
        { type = "2", id = "id", extensions = extensions, key = "key" },
        { type = "3", id = "id", extensions = extensions },
        { type = "4", id = "id" },
      }, 8)))
    do
      placed[tonumber(events.decode(record).type)] = { record.key, record.partition }
    end
    assert.same(
      { { "key", elsewhere }, { "key", homes[1] }, { "extension", homes[2] }, { "id", homes[3] } },
      placed
    )
  end)

  it("spreads messages whose key is false", function()
    local records = emit(
      events.numbered(400, function()
        return { type = "spread", key = false }
      end),
      4
    )
    local counts = list.tally(list.pluck(records, "partition"))
    assert.is_nil(records[1].key)
    for partition = 0, 3 do
      assert.is_true((counts[partition] or 0) >= 50, json.encode(counts))
    end
  end)

  it("keeps the order of emits, within a handler and from one to the next", function()
    local topic = kafka.create_topic(scratch.name("out"))
    app:send(events.numbered(100, function(n)
      local first, second = tostring(2 * n - 1), tostring(2 * n)
      return {
        type = "emit",
        subject = topic,
        data = { { type = "t", id = first }, { type = "t", id = second } },
      }
    end))
    app:wait_caught_up()
    assert.same(list.numbers(200), events.ids(kafka.read(topic)))
  end)

  it("sends a message as it was at the call", function()
    local sent = tablex.imap(events.decode, (cause({ type = "reuse" })))
    assert.same({ { n = 1 }, { n = 2 } }, list.pluck(sent, "data"))
  end)

  for _, call in ipairs({ "emit", "publish" }) do
    it("carries traceparent on through " .. call, function()
      local records = cause { type = call, traceparent = TRACE, data = { { type = "traced" } } }
      assert.equal(TRACE, events.decode(records[1]).extensions.traceparent)
    end)
  end

  it("returns a receipt from neap.publish", function()
    local _, topic =
      cause({ type = "publish", data = { { type = "t", id = "mine", partition = 2 } } }, 3)
    assert.same(
      { id = "mine", topic = topic, partition = 2, offset = 0 },
      host:wait_report({ topic = topic }).receipt
    )
  end)

  it(
    "returns an error from neap.publish when the topic is missing, and does not create it",
    function()
      local topic = scratch.name("missing")
      app:send { { id = "cause", type = "publish", subject = topic, data = { { type = "t" } } } }
      local result = host:wait_report({ topic = topic })
      assert.is_nil(result.receipt)
      assert.matches(topic, result.err, 1, true)
      assert.is_false(kafka.exists(topic))
    end
  )

  it("raises at the call for a mistake that can be seen at once", function()
    assert.same({}, (cause({ type = "mistakes" })))
    for mistake, word in pairs({
      topic = "no spaces allowed",
      type = "type",
      size = "16 MiB",
      option = 'did you mean "delay"',
      delay = "soon",
      data = "function",
    }) do
      local err = host:wait_report({ mistake = mistake }).err
      assert.matches("main%.lua:%d+:", err)
      assert.matches(word, err, 1, true)
    end
  end)

  it("forwards an event with its key, but without notbefore or neap's headers", function()
    local records, topic = cause {
      type = "forward",
      key = "k",
      time = "2024-03-09T08:15:30.250Z",
      region = "eu",
      notbefore = "2024-03-09T08:15:30Z",
      data = { total = 1 },
      headers = { { "protoutil-pubsub-attempt", "1" }, { "neap-error", "an old failure" } },
    }
    local event = events.decode(records[1])
    assert.same(
      { "cause", "spec", "forward", topic },
      { event.id, event.source, event.type, event.subject }
    )
    assert.equal("2024-03-09T08:15:30.250Z", event.time)
    assert.same({ region = "eu" }, event.extensions)
    assert.same({ total = 1 }, event.data)
    assert.equal("k", records[1].key)
    assert.is_nil(kafka.header(records[1], "pp-attempt"))
    assert.is_nil(kafka.header(records[1], "neap-error"))
  end)

  it("forwards an event with the script's changes and options", function()
    local record = cause({ type = "amend", data = { total = 1, note = "kept" } })[1]
    local event = events.decode(record)
    assert.equal("amended", event.type)
    assert.same({ total = 2, note = "kept" }, event.data)
    assert.same({ checked = true }, event.extensions)
    assert.equal("amend", kafka.header(record, "via"))
  end)
end)
