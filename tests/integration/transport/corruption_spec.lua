-- Record batches that were damaged on the broker's disk.

local App = require("support.app")
local Broker = require("support.broker")
local events = require("support.events")
local kafka = require("support.kafka")
local list = require("support.list")
local metrics = require("support.metrics")
local neap = require("support.neap")
local segment = require("support.segment")
local tablex = require("pl.tablex")
local wait = require("support.wait")

local SCRIPT = [[
  neap.subscribe { group = $group, topics = { $topic } }:on("*", function(event)
    report { note = event.data.note }
  end)
]]

local CORRUPT = "the batch at offset 1 is corrupt"
local AMOUNTS = { "amount=100", "amount=200", "amount=300" }

describe("a corrupt batch", function()
  local broker

  lazy_setup(function()
    broker = Broker.new():start()
    kafka.use(broker.address)
  end)

  -- Partition 0 gets a batch for each amount.
  local function app_with_amounts()
    local app = App.new { partitions = 2 }
    for _, note in ipairs(AMOUNTS) do
      app:send { { id = "e", partition = 0, data = { note = note } } }
    end
    return app
  end

  local function change_amount(app)
    return segment.replace(broker, app.topic, 0, "amount=200", "amount=600")
  end

  local function notes(host)
    return list.pluck(host:reports(), "note")
  end

  local function stall_metric(group, topic)
    return ('neap_partition_stalled{group="%s",topic="%s",partition="0"}'):format(group, topic)
  end

  local function command(app, ...)
    local env = { NEAP_BROKERS = kafka.BROKERS, NEAP_SCHEDULES_TOPIC = app.schedules }
    env.NEAP_HISTORY_TOPIC = app.history
    return neap.command({ ... }, { env = env })
  end

  local function assert_fails_at_batch(result, topic)
    assert.equal(1, result.code, result.output)
    assert.matches(("partition 0 of %s: %s"):format(topic, CORRUPT), result.errors, 1, true)
  end

  for name, damage in
    tablex.sort {
      ["a changed payload"] = change_amount,
      ["a right checksum and a malformed record"] = function(app)
        local too_long = "\254\127"
        return segment.set_with_checksum(broker, app.topic, 0, 1, segment.FIRST_RECORD, too_long)
      end,
      ["an unknown format"] = function(app)
        return segment.set_in_batch(broker, app.topic, 0, 1, segment.MAGIC_BYTE, "\66")
      end,
      ["the format of an older Kafka"] = function(app)
        return segment.set_in_batch(broker, app.topic, 0, 1, segment.MAGIC_BYTE, "\0")
      end,
    }
  do
    it("with " .. name .. " holds its own partition, says so, and is read once intact", function()
      local app = app_with_amounts()
      local mend = damage(app)
      local host = app:run(SCRIPT)
      local stalled = host:wait_status("a stall, or a second event", function(status)
        return status.stalled[1] or host:reports()[2]
      end)
      assert.same({ "amount=100" }, notes(host))
      assert.same({ app.topic, 0 }, { stalled.topic, stalled.partition })
      assert.matches(CORRUPT, stalled.reason, 1, true)
      assert.equal(not name:find("malformed"), not stalled.reason:find("a record is malformed"))
      metrics.wait(host, { [stall_metric(app.group, app.topic)] = 1 })

      app:send { { id = "e", partition = 1, data = { note = "other" } } }
      wait.till("the other partition is committed", function()
        return app:committed(1) == 1
      end)
      assert.equal(1, app:committed(0))

      mend()
      app:wait_caught_up()
      metrics.wait(host, { [stall_metric(app.group, app.topic)] = 0 })
      host:stop()
      assert.same({ "amount=100", "other", "amount=200", "amount=300" }, notes(host))
      assert.equal(1, #host:logs("cannot be read", "error"))
    end)
  end

  it("is told from one that expands beyond receive.message.max.bytes", function()
    local app = App.new()
    local record = events.record { id = "e", data = { note = ("x"):rep(4e6) } }
    kafka.produce_compressed(app.topic, { record }, "zstd")
    local limits = { ["fetch.max.bytes"] = 1000000, ["receive.message.max.bytes"] = 2000000 }
    local stalled = app:run(SCRIPT, { properties = limits }):wait_status("a stall", function(status)
      return status.stalled[1]
    end)
    assert.matches("cannot be decompressed.*raise receive%.message%.max%.bytes", stalled.reason)
  end)

  it("is passed once an operator moves the group's offset", function()
    local app = app_with_amounts()
    change_amount(app)
    kafka.commit(app.group, app.topic, 2, "")
    local host = app:run(SCRIPT)
    app:wait_caught_up()
    host:stop()
    assert.same({ "amount=300" }, notes(host))
  end)

  it("ends neap tail, after the records before it", function()
    local app = app_with_amounts()
    change_amount(app)
    local result = command(app, "tail", app.topic, "--exit")
    assert_fails_at_batch(result, app.topic)
    assert.same({ 0 }, list.pluck(result:reports(), "offset"))
  end)

  it("ends neap dlq list and replay, and a later replay goes on from it", function()
    local app = app_with_amounts()
    app:add_topic("out")
    local mend = change_amount(app)
    assert_fails_at_batch(command(app, "dlq", "list", app.topic), app.topic)
    assert_fails_at_batch(command(app, "dlq", "replay", app.topic, "--to", app.out), app.topic)

    mend()
    assert.equal(0, command(app, "dlq", "replay", app.topic, "--to", app.out).code)
    local replayed = tablex.imap(function(record)
      return events.decode(record).data.note
    end, kafka.read(app.out))
    assert.same(AMOUNTS, list.sorted(tablex.keys(list.tally(replayed))))
  end)

  it("in the schedules topic holds that partition's schedules, which it may cancel", function()
    local app = App.new()
    app:add_topic("schedules", 2, { ["cleanup.policy"] = "compact" })
    app:add_topic("history")
    local function put(id, partition)
      local event = { id = id, data = { note = id } }
      local record = events.schedule(id, app.topic, os.time() - 1, event)
      kafka.produce(app.schedules, { tablex.union(record, { partition = partition }) })
    end
    put("cancelled", 0)
    kafka.produce(app.schedules, { { key = "cancelled", partition = 0, headers = { { "mark" } } } })
    put("behind", 0)
    put("elsewhere", 1)
    local mend = segment.replace(broker, app.schedules, 0, "mark", "dark")

    local host = app:start(SCRIPT)
    host:wait_report { note = "elsewhere" }
    local stalled = host:wait_status("a stall, or a second event", function(status)
      return status.stalled[1] or host:reports()[2]
    end)
    assert.same({ "elsewhere" }, notes(host))
    assert.same({ app.scheduler_group, app.schedules }, { stalled.group, stalled.topic })
    assert.matches(CORRUPT, stalled.reason, 1, true)
    metrics.wait(host, { [stall_metric(app.scheduler_group, app.schedules)] = 1 })
    assert_fails_at_batch(command(app, "schedules", "list"), app.schedules)

    mend()
    host:wait_report { note = "behind" }
    metrics.wait(host, { [stall_metric(app.scheduler_group, app.schedules)] = false })
    assert.same({ "elsewhere", "behind" }, notes(host))
  end)

  it("in the control topic is named, and the host runs without that topic", function()
    local app = App.new()
    app:run(SCRIPT):stop()
    segment.replace(broker, app.schedules .. ".__control", 0, '"format"', '"formal"')
    local host = app:run(SCRIPT)
    assert.matches("is corrupt", host:wait_log("without the control topic").cause)
  end)
end)
