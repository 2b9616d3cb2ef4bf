-- Record batches, which neap parses itself. The Java client is the witness of what they hold.

local App = require("support.app")
local kafka = require("support.kafka")
local list = require("support.list")
local tablex = require("pl.tablex")

local CODECS = { "none", "gzip", "snappy", "lz4", "zstd" }

describe("a handler sees what the Java client does", function()
  local SCRIPT = [[
    local function show(ctx, value)
      local seen = { offset = ctx.offset, key = ctx.key, value = value, headers = {} }
      seen.timestamp = math.floor(ctx.timestamp * 1000 + 0.5)
      for name, text in pairs(ctx.headers) do
        seen.headers[name] = text
      end
      report(seen)
    end
    local sub = neap.subscribe { group = $group, topics = { $topic }, format = "raw" }
    sub:on("*", function(event, ctx) show(ctx, event.data) end)
    sub:on_tombstone(show)
  ]]

  local HOUR_AGO_MS = (os.time() - 3600) * 1000

  -- Records with the keys `prefix .. 1` and so on. Their timestamps go back and forth.
  local function varied(prefix, count)
    local records = {}
    for n = 1, count do
      records[n] = {
        key = prefix .. n,
        value = n % 5 > 0 and ("v"):rep((n % 5 - 1) * 32) or nil,
        timestamp = HOUR_AGO_MS + (-1) ^ n * n ^ 3,
        headers = n % 2 == 0
            and { { "n", "first" }, { "null" }, { "empty", "" }, { "n", n .. "" } }
          or nil,
      }
    end
    return records
  end

  -- Runs a host until it has committed the whole topic. Returns the records that both have read.
  local function assert_same_records(app, from_offset)
    local host = app:run(SCRIPT)
    app:wait_caught_up()
    host:stop()
    local expected = {}
    for _, record in ipairs(kafka.read(app.topic)) do
      local headers = {}
      for _, header in ipairs(record.headers) do
        headers[header[1]] = header[2]
      end
      record.headers, record.partition = headers, nil
      expected[#expected + 1] = record.offset >= (from_offset or 0) and record or nil
    end
    assert.same(expected, host:reports())
    return expected
  end

  it("with every codec, from a commit in the middle of a batch", function()
    local app = App.new()
    for _, codec in ipairs(CODECS) do
      kafka.produce_compressed(app.topic, list.join(varied(codec, 70), { { value = "" } }), codec)
    end
    kafka.commit(app.group, app.topic, 33)
    assert.equal(71 * #CODECS - 33, #assert_same_records(app, 33))
  end)

  it("where compaction has left holes in some batches, and emptied others", function()
    local app = App.new { config = { ["cleanup.policy"] = "compact" } }
    local later = {}
    for _, codec in ipairs { "none", "zstd" } do
      -- The broker keeps the last batch of each producer, even with no record left in it.
      local emptied, holed = varied("emptied-" .. codec, 4), varied("holed-" .. codec, 9)
      kafka.produce_compressed(app.topic, emptied, codec)
      kafka.produce_compressed(app.topic, holed, codec)
      later = list.join(later, emptied, { holed[1], holed[4], holed[6], holed[9] })
    end
    kafka.produce(app.topic, later)
    kafka.compact(app.topic, later[#later].key, { key = "filler", value = "" })
    -- The cleaner must not change the log between the two readings.
    kafka.configure(app.topic, { ["cleanup.policy"] = "delete" })
    local offsets = list.pluck(assert_same_records(app), "offset")
    assert.same({ 5, 6, 8, 10, 11, 18, 19, 21, 23, 24, 26 }, tablex.sub(offsets, 1, 11))
  end)

  it("where the broker stamps the records", function()
    local app = App.new { config = { ["message.timestamp.type"] = "LogAppendTime" } }
    kafka.produce_compressed(app.topic, varied("plain", 10), "none")
    kafka.produce_compressed(app.topic, varied("packed", 10), "lz4")
    local stamps = list.sorted(list.pluck(assert_same_records(app), "timestamp"))
    assert.equal(20, #stamps)
    assert.is_true(stamps[1] > HOUR_AGO_MS + 1000)
  end)

  it("among committed and aborted transactions", function()
    local app = App.new()
    for _, ending in ipairs { "abort", "commit", "abort", "commit", "abort" } do
      kafka.produce(app.topic, varied(ending, 2), ending)
    end
    local keys = list.pluck(assert_same_records(app), "key")
    assert.same({ "commit1", "commit2", "commit1", "commit2" }, keys)
  end)
end)

describe("a rebalance in the middle of a batch whose handlers never wait", function()
  -- Until the gate opens, one batch takes longer than a test may wait.
  local PER_BATCH = 2000
  local SCRIPT = [[
    local is_open
    neap.subscribe { group = $group, topics = { $topic }, format = "raw" }:on("*", function(_, ctx)
      report { partition = ctx.partition, offset = ctx.offset }
      is_open = is_open or os.rename($gates .. "fast", $gates .. "fast")
      local till = os.clock() + 0.04
      repeat until is_open or os.clock() > till
    end)
  ]]

  local function offsets(host, partition)
    return list.pluck(host:reports { partition = partition }, "offset")
  end

  for name, properties in
    tablex.sort {
      ["cooperative-sticky"] = { ["partition.assignment.strategy"] = "cooperative-sticky" },
      ["range"] = { ["partition.assignment.strategy"] = "range" },
      ["the consumer protocol"] = { ["group.protocol"] = "consumer" },
    }
  do
    it("is served before the batch ends, and repeats and loses nothing, with " .. name, function()
      local app = App.new { partitions = 2 }
      kafka.fill(app.topic, { count = 2 * PER_BATCH, bytes = 1, per_batch = PER_BATCH })
      local first = app:run(SCRIPT, { properties = properties })
      first:wait_reports(1)

      local second = app:start(SCRIPT, { properties = properties })
      local moved = second:wait_report().partition
      local kept = 1 - moved
      first:wait_reports(#offsets(first, kept) + 1, { partition = kept })
      -- The partition that stays is now surely the one being read, as the other comes back.
      second:stop()
      kafka.wait_members(app.group, 1, app.topic)
      assert.is_true(#first:reports() < PER_BATCH)

      app:open("fast")
      app:wait_caught_up()
      first:stop()
      local all = tablex.range(0, PER_BATCH - 1)
      assert.same(all, offsets(first, kept))
      assert.same(all, list.sorted(list.join(offsets(first, moved), offsets(second, moved))))
    end)
  end
end)
