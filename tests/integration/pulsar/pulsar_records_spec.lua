-- neap and Pulsar's own Java client read each other's records.

local App = require("support.app")
local events = require("support.events")
local kafka = require("support.kafka")
local list = require("support.list")
local process = require("support.process")
local pulsar = require("support.pulsar")
local scratch = require("support.scratch")
local tablex = require("pl.tablex")

local CODECS = { none = "NONE", lz4 = "LZ4", zlib = "ZLIB", zstd = "ZSTD", snappy = "SNAPPY" }

local function new_app(partitions)
  return App.new { broker = pulsar, partitions = partitions }
end

-- Text that no codec makes much smaller.
local function noise(bytes)
  local parts = {}
  for i = 1, bytes / 8 do
    parts[i] = ("%08x"):format(math.random(0, 0x7fffffff))
  end
  return table.concat(parts)
end

describe("neap, reading what Java wrote to Pulsar", function()
  it("takes every codec, batched, alone and in chunks", function()
    local app = new_app()
    local expected, large = {}, noise(40000)
    for _, codec in tablex.sort(CODECS) do
      local ways = { { per_batch = 2 }, { batching = false }, { chunk_bytes = 3000 } }
      for _, options in ipairs(ways) do
        local batch = events.numbered(3, function(n)
          return { id = codec .. #expected + n, key = "ké" .. n, data = large, timestamp = 1500 }
        end)
        options.codec = codec
        local places = pulsar.produce(app.topic, tablex.imap(events.record, batch), options)
        for n, event in ipairs(batch) do
          local offset = places[n].offset
          table.insert(expected, { id = event.id, key = event.key, offset = offset, at = 1.5 })
        end
      end
    end
    app.large = large
    local host = app:run [[
      neap.subscribe({ group = $group, topics = { $topic } }):on("*", function(event, ctx)
        assert(event.data == $large)
        report { id = event.id, key = ctx.key, offset = ctx.offset, at = ctx.timestamp }
      end)
    ]]
    assert.same(expected, host:wait_reports(#expected))
    app:wait_caught_up()
  end)

  it("tells a null value from an empty one, and decodes a binary key", function()
    local app = new_app()
    for _, batching in ipairs { true, false } do
      local records = { { key = "\255\0", is_binary_key = true, value = "" }, { key = "gone" } }
      pulsar.produce(app.topic, records, { batching = batching })
    end
    local host = app:run [[
      local sub = neap.subscribe { group = $group, topics = { $topic }, format = "raw" }
      sub:on("*", function(event, ctx) report { seen = ctx.key == "\255\0" and #event.raw } end)
      sub:on_tombstone(function(ctx) report { seen = ctx.key } end)
    ]]
    assert.same({ 0, "gone", 0, "gone" }, list.pluck(host:wait_reports(4), "seen"))
  end)

  it("holds a partition at an encrypted message, and says why", function()
    local app, folder = new_app(), scratch.folder()
    local script = "openssl genrsa 2048 | openssl rsa -pubout -out " .. folder .. "/public.pem"
    assert.equal(0, process.spawn({ "sh", "-c", script }):wait())
    app:send { { id = "before" } }
    local secret = events.record { id = "secret" }
    pulsar.produce(app.topic, { secret }, { public_key = folder .. "/public.pem" })
    app:send { { id = "after" } }
    local host = app:run [[
      neap.subscribe({ group = $group, topics = { $topic } }):on("*", function(event)
        report { id = event.id }
      end)
    ]]
    local reason = host:wait_status("the partition is stalled", function(status)
      return status.stalled[1] and status.stalled[1].reason
    end)
    assert.matches("encrypted", reason)
    host:stop()
    assert.same({ { id = "before" } }, host:reports())
    assert.equal(2, pulsar.lag(app.group, app.topic))
  end)
end)

describe("Java, reading what neap wrote to Pulsar", function()
  it("takes every codec and format, and finds each key where it would put it", function()
    local app = new_app(5)
    app:add_topic("out", 5)
    local host = app:run [[
      local sinks = {}
      for _, codec in ipairs { "none", "lz4", "zlib", "zstd", "snappy" } do
        local properties = { ["compression.type"] = codec }
        table.insert(sinks, neap.sink { topic = $out, properties = properties })
      end
      local formats = { "ce_protobuf", "ce_json", "ce_binary" }
      neap.subscribe({ group = $group, topics = { $topic } }):on("*", function(event, ctx)
        ctx:emit(sinks[event.id % 5 + 1], event, { format = formats[event.id % 3 + 1] })
      end)
    ]]
    local batch = events.numbered(300, function(n)
      return {
        key = ({ "k", "é", "😀" })[n % 3 + 1] .. n,
        data = { number = n },
        headers = { { "h", "ü" .. n } },
      }
    end)
    local places = app:send(batch)
    local records = pulsar.wait_records(app.out, #batch)
    host:stop()
    assert.equal(#batch, #records)
    for _, record in ipairs(records) do
      local event = events.decode(record)
      local n = tonumber(event.id)
      assert.same(
        { batch[n].key, places[n].partition, n, "ü" .. n },
        { record.key, record.partition, event.data.number, kafka.header(record, "h") }
      )
    end
  end)

  it("gets each key at one Key_Shared consumer, though neap writes batches", function()
    local app = new_app(false)
    app:add_topic("out", 4, { is_bare = true })
    pulsar.subscribe(app.out, "Key_Shared", 3)
    app:run [[
      neap.on_start(function()
        for round = 1, 20 do
          local calls = {}
          for n = round, round + 19 do
            local message = { type = "t", key = "k" .. n % 30 }
            table.insert(calls, function() return neap.publish($out, message) end)
          end
          neap.all(unpack(calls))
        end
      end)
    ]]
    local owners = {}
    for _, record in ipairs(pulsar.wait_received(app.out, 400)) do
      owners[record.key] = owners[record.key] or record.consumer
      assert.equal(owners[record.key], record.consumer)
    end
  end)
end)

describe("a record that Pulsar cannot carry", function()
  it("fails its publish with the cause, and its event is dead-lettered whole", function()
    local app = new_app()
    app:add_topic("out")
    local host = app:run [[
      local messages = {
        null = { type = "t", headers = { h = neap.null } },
        binary = { type = "t", headers = { h = "\255" } },
        large = { type = "t", data = ("x"):rep(6 * 2 ^ 20) },
      }
      neap.subscribe({ group = $group, topics = { $topic } }):on("*", function(event, ctx)
        local _, cause = neap.publish($out, messages[event.id])
        report { id = event.id, cause = tostring(cause) }
        ctx:emit($out, messages[event.id])
      end)
    ]]
    local causes = { null = "is null", binary = "is not UTF%-8", large = "maxMessageSize" }
    for id, cause in pairs(causes) do
      app:send { { id = id, key = id } }
      assert.matches(cause, host:wait_report({ id = id }).cause)
    end
    for _, letter in ipairs(app:wait_dead_letters(3)) do
      assert.equal(letter.key, events.decode(letter).id)
      assert.matches(causes[letter.key], kafka.header(letter, "neap-error"))
    end
    app:wait_caught_up()
    assert.same({}, pulsar.read(app.out))
  end)

  it("is retried and dead-lettered in chunks, if it came in chunks", function()
    local app = new_app()
    local record = events.record { id = "large", data = noise(6e6) }
    pulsar.produce(app.topic, { record }, { chunk_bytes = 1e6 })
    app:run [[
      neap.subscribe({ group = $group, topics = { $topic } }):on("*", function(event, ctx)
        return ctx.attempt == 1 and neap.retry { delay = "10ms" } or neap.reject("twice")
      end)
    ]]
    local letter = app:wait_dead_letters(1)[1]
    assert.equal("twice", kafka.header(letter, "neap-error"))
    assert.is_true(letter.value == record.value)
  end)

  it("keeps its headers while it waits on a host of Pulsar for a sink of Kafka", function()
    local app = new_app(false)
    app.far, app.out = kafka.BROKERS, kafka.create_topic(scratch.name("out"))
    app:run [[
      local sink = neap.sink { topic = $out, brokers = $far }
      neap.on_start(function()
        local headers = { a = neap.null, b = "\255" }
        assert(neap.publish(sink, { type = "t", delay = "200ms", headers = headers }))
      end)
    ]]
    local record = kafka.wait_records(app.out, 1)[1]
    assert.same({ "a" }, list.where(record.headers, 1, "a")[1])
    assert.equal("\255", kafka.header(record, "b"))
  end)
end)
