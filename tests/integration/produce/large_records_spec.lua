-- Records that fit their topic only because they are compressed, or that leave no room to spare.

local App = require("support.app")
local events = require("support.events")
local kafka = require("support.kafka")
local list = require("support.list")
local neap = require("support.neap")
local scratch = require("support.scratch")
local uv = require("luv")
local wait = require("support.wait")

local MB = 1000 * 1000
local NARROW = { ["max.message.bytes"] = 5000 }

local function command(...)
  return neap.command({ ... }, { env = { NEAP_BROKERS = kafka.BROKERS } })
end

-- Random letters from an alphabet of that size.
local function letters(count, alphabet)
  return (
    uv.random(count):gsub(".", function(byte)
      return string.char(48 + byte:byte() % alphabet)
    end)
  )
end

local function assert_values(expected, topic)
  local found = list.pluck(kafka.wait_records(topic, #expected), "value")
  assert.equal(#expected, #found)
  for i, value in ipairs(expected) do
    assert.is_true(value == found[i], ("record %d of %s differs"):format(i, topic))
  end
end

describe("a record that fit its topic because it was compressed", function()
  it("is forwarded to topics with the same limit, in its place", function()
    local app = App.new()
    for _, name in ipairs { "out", "sunk", "later" } do
      app:add_topic(name)
    end
    -- The first is beyond lz4, which sinks use, and the second is beyond gzip.
    local dense, distant = letters(2 * MB, 4), letters(200000, 64):rep(10)
    kafka.produce_compressed(app.topic, { { value = "a" }, { value = dense } }, "gzip")
    kafka.produce_compressed(app.topic, { { value = distant }, { value = "z" } }, "zstd")
    app:run [[
      local sink = neap.sink { topic = $sunk, format = "raw" }
      local sub = neap.subscribe { group = $group, topics = $topic, format = "raw" }
      sub:on("*", function(event, ctx)
        ctx:emit($out, event, { format = "raw" })
        ctx:emit(sink, event)
        if ctx.offset == 1 then ctx:emit($later, event, { format = "raw", delay = "1ms" }) end
      end)
    ]]
    app:wait_caught_up()
    assert.equal(0, #kafka.wait_records(app.dead_letter_topic, 0))
    assert_values({ "a", dense, distant, "z" }, app.out)
    assert_values({ "a", dense, distant, "z" }, app.sunk)
    assert_values({ dense }, app.later)
  end)

  it("is dead-lettered and replayed whole, even when it is too large to handle", function()
    local app, value = App.new(), ("x"):rep(20 * MB)
    kafka.produce_compressed(
      app.topic,
      { { value = value }, events.record { id = "next" } },
      "zstd"
    )
    local host = app:run [[
      neap.subscribe { group = $group, topics = $topic }:on("*", function(event)
        report { id = event.id }
      end)
    ]]
    app:wait_caught_up()
    host:wait_report { id = "next" }
    local replay =
      command("dlq", "replay", app.dead_letter_topic, "--json", "--to", app:add_topic("out"))
    replay:wait_exit(0)
    assert.matches("too large", replay:reports({ original_offset = 0 })[1].error)
    assert_values({ value }, app.out)
  end)
end)

describe("a dead letter that cannot fit", function()
  local SCRIPT = [[
    neap.subscribe { group = $group, topics = $topic }:on("*", function(event, ctx)
      if not os.rename($gates .. "mended", $gates .. "mended") then
        return neap.reject("not wanted" .. ("!"):rep(4000))
      end
      report { id = event.id, offset = ctx.offset, topic = ctx.topic, bytes = #event.data }
    end)
  ]]

  -- The ids are the offsets. The odd ones are small.
  local function reject(count, script)
    local app, records = App.new(), {}
    app:add_topic("dead_letter_topic", 1, NARROW)
    for offset = 0, count - 1 do
      records[offset + 1] = events.record {
        id = tostring(offset),
        key = offset == 2 and letters(9000, 64) or "k",
        data = letters(offset % 2 == 0 and 20000 or 10, 64),
        headers = { { "own", "\0\255" } },
      }
    end
    kafka.produce(app.topic, records)
    local host = app:run(script or SCRIPT)
    app:wait_caught_up()
    return app, host, records
  end

  it("is replayed to a group that retries in place", function()
    local app, host = reject(2, (SCRIPT:gsub("topics =", 'retry = "in_place", %0')))
    app:open("mended")
    command("dlq", "replay", app.dead_letter_topic):wait_exit(0)
    host:wait_report { id = "0", offset = 0, bytes = 20000 }
  end)

  it("has its cause and position, and a replay fetches the original", function()
    local app, host, records = reject(4)
    local listing = command("dlq", "list", app.dead_letter_topic, "--json")
    for _, offset in ipairs { 0, 2 } do
      local letter = listing:reports({ id = tostring(offset) })[1]
      local record = records[offset + 1]
      assert.same({ "test", app.topic, 0, offset, #record.key + #record.value }, {
        letter.type,
        letter.original_topic,
        letter.original_partition,
        letter.original_offset,
        letter.omitted_bytes,
      })
      assert.matches("^not wanted!", letter.error)
    end
    assert.is_nil(listing:reports({ id = "1" })[1].omitted_bytes)
    host:wait_log("without its payload", "error")

    app:open("mended")
    command("dlq", "replay", app.dead_letter_topic):wait_exit(0)
    host:wait_reports(4, { topic = app.topic })
    host:wait_report { id = "2", offset = 2, bytes = 20000 }
    assert.same({}, command("dlq", "replay", app.dead_letter_topic, "--json"):reports())

    command(
      "dlq",
      "replay",
      app.dead_letter_topic,
      "--again",
      "--id=2",
      "--to",
      app:add_topic("out")
    ):wait_exit(0)
    local copy = kafka.read(app.out)[1]
    assert.same(records[3], { key = copy.key, value = copy.value, headers = copy.headers })
  end)

  it("is written for a batch too", function()
    local app = reject(
      2,
      [[
      neap.subscribe { group = $group, topics = $topic }:batch({ size = 2 }, function()
        return neap.reject("not wanted")
      end)
    ]]
    )
    local offsets = list.pluck(
      command("dlq", "list", app.dead_letter_topic, "--json"):reports(),
      "original_offset"
    )
    table.sort(offsets)
    assert.same({ 0, 1 }, offsets)
  end)

  it("says so when its original is gone, and holds up no other", function()
    local app, host = reject(4)
    host:stop()
    app:add_topic("out")
    local function replay(cause, ...)
      local result = command("dlq", "replay", app.dead_letter_topic, "--json", "--to", app.out, ...)
      result:wait_exit(1)
      local text = ("the original, offset 0 of partition 0 of %s, is gone: %s"):format(
        app.topic,
        cause
      )
      assert.matches(text, result.errors, 1, true)
      local ids = list.pluck(result:reports(), "id")
      table.sort(ids)
      return ids
    end
    kafka.delete_records(app.topic, 0, 1)
    assert.same({ "1", "2", "3" }, replay("retention"))
    assert.equal(3, #kafka.read(app.out))

    kafka.delete_topic(app.topic)
    assert.same({ "1", "3" }, replay("that topic was deleted", "--again", "--dry-run"))
    app:add_topic("topic")
    app:send(events.numbered(4))
    assert.same({ "1", "3" }, replay("that topic was replaced", "--again"))
    assert.equal(5, #kafka.read(app.out))
  end)
end)

describe("a schedule that fits neither its target, the parking topic nor the history", function()
  it("holds up no other, and is delivered once there is room", function()
    local app = App.new()
    app:add_topic("out", 1, NARROW)
    app:add_topic("history", 1, NARROW)
    app:add_topic("schedules", 1, { ["cleanup.policy"] = "compact" })
    local parking = kafka.create_topic(app.schedules .. ".__deadletter", 1, NARROW)
    local function schedule(id, data)
      return events.schedule(id, app.out, wait.now(), { id = id, data = data })
    end
    kafka.produce(app.schedules, { schedule("noisy", letters(20000, 64)) })
    local host = app:run("", { flags = { role = "scheduler" } })
    host:wait_log("waiting for a topic", "warn")
    kafka.produce(
      app.schedules,
      { schedule("plain", ("x"):rep(20000)), { key = "junk", value = "?" } }
    )
    assert.same({ "plain" }, events.ids(kafka.wait_records(app.out, 1)))
    assert.same({ "junk" }, list.pluck(kafka.wait_records(parking, 1), "key"))

    kafka.configure(app.out, { ["max.message.bytes"] = MB })
    assert.same({ "plain", "noisy" }, events.ids(kafka.wait_records(app.out, 2)))
    assert.equal("", list.where(kafka.wait_records(app.history, 3), "key", "noisy")[1].value)
  end)
end)

describe("neap publish", function()
  it("writes 2 MB of noise to a topic that it has just created", function()
    local topic, value = scratch.name("new"), uv.random(2 * MB)
    local file = scratch.folder { noise = value } .. "/noise"
    command("publish", topic, "--format=raw", "--file", file):wait_exit(0)
    assert_values({ value }, topic)
  end)
end)
