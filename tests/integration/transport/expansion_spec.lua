-- Fetch responses that decompress to more than a consumer takes at once.

local App = require("support.app")
local kafka = require("support.kafka")
local list = require("support.list")
local tablex = require("pl.tablex")

local SCRIPT = [[
  neap.subscribe { group = $group, topics = { $topic }, format = "raw" }:on("*", function(_, ctx)
    report { partition = ctx.partition, offset = ctx.offset }
    local till = os.clock() + $busy
    repeat until os.clock() > till
  end)
]]

-- Each response is cut after its first batch.
local TINY_QUEUE = { properties = { ["queued.max.messages.kbytes"] = 16 } }

local function new_app(partitions, busy)
  local app = App.new { partitions = partitions }
  app.busy = busy or 0
  return app
end

local function offsets(host, partition)
  return list.pluck(host:reports { partition = partition }, "offset")
end

describe("a response that is cut short", function()
  it("loses and repeats nothing, and starves no partition", function()
    local app = new_app(4, 0.005)
    kafka.fill(app.topic, { count = 160, bytes = 50000, per_batch = 2, codec = "zstd" })
    local host = app:run(SCRIPT, TINY_QUEUE)
    local reports = host:wait_reports(160)
    app:wait_caught_up()
    for partition = 0, 3 do
      assert.same(tablex.range(0, 39), offsets(host, partition))
    end
    -- Partitions may begin a moment apart, but then they take turns.
    local middle = tablex.makeset(list.pluck(tablex.sub(reports, 65, 96), "partition"))
    assert.equal(4, tablex.size(middle))
  end)

  it("still leaves out aborted transactions and their markers", function()
    local app = new_app(1)
    kafka.configure(app.topic, { ["compression.type"] = "zstd" })
    local records, committed = tablex.new(3, { value = ("x"):rep(50000) }), {}
    for _, ending in ipairs { "abort", "commit", "abort", "abort", "commit", "abort" } do
      local positions = kafka.produce(app.topic, records, ending)
      tablex.insertvalues(committed, ending == "commit" and list.pluck(positions, "offset") or {})
    end
    local host = app:run(SCRIPT, TINY_QUEUE)
    app:wait_caught_up()
    host:stop()
    assert.same(committed, offsets(host, 0))
  end)
end)

describe("a batch that expands beyond receive.message.max.bytes", function()
  local function limit(bytes)
    return { properties = { ["fetch.max.bytes"] = 1000000, ["receive.message.max.bytes"] = bytes } }
  end

  for _, codec in ipairs { "gzip", "lz4", "snappy", "zstd" } do
    it("of " .. codec .. " says so, and is read once the limit is just above it", function()
      local app = new_app(1)
      kafka.fill(app.topic, { count = 4, bytes = 1e6, per_batch = 4, codec = codec })
      local host = app:run(SCRIPT, limit(3900000))
      assert.matches(
        "expands to more than 3900000 bytes; raise receive.message.max.bytes",
        host:wait_log("cannot be read", "error").cause,
        1,
        true
      )
      host:stop()
      assert.same({}, host:reports())

      host = app:run(SCRIPT, limit(4001000))
      host:wait_reports(4)
      assert.same({ 0, 1, 2, 3 }, offsets(host, 0))
    end)
  end
end)
