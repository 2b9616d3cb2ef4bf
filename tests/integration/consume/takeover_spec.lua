-- Taking over the topics of @protoutil/pubsub's scheduler, filled with the records that it wrote.

local App = require("support.app")
local bit = require("bit")
local kafka = require("support.kafka")
local list = require("support.list")
local process = require("support.process")
local scratch = require("support.scratch")
local tablex = require("pl.tablex")
local vectors = require("support.vectors")
local wait = require("support.wait")

local PARTITIONS = 5
local FAR = "2100-01-01T00:00:00.000Z"

local RECORDS = {}
for _, vector in ipairs(vectors.load("protoutil.jsonl")) do
  RECORDS[vector.case] = vector.record
end

-- An event of the type "cancel" or "replace" does that to the schedule with its id.
local SCRIPT = [[
  local sub = neap.subscribe {
    group = $group, retry = "durable", topics = { $topic }, max_attempts = 3,
  }
  sub:on("*", function(event, ctx)
    report { id = event.id, attempt = ctx.attempt }
    if event.id == "retry_delayed" then return neap.retry { delay = 0 } end
  end)
  local orders = neap.subscribe { group = $group .. ".orders", topics = { $orders } }
  orders:on("cancel", function(event, ctx) ctx:cancel(event.id) end)
  orders:on("replace", function(event, ctx)
    ctx:emit($topic, { type = "new", id = event.id, delay = 0.1 })
  end)
]]

local function crc32_partition(key)
  local crc = -1
  for i = 1, #key do
    crc = bit.bxor(crc, key:byte(i))
    for _ = 1, 8 do
      crc = bit.bxor(bit.rshift(crc, 1), bit.band(0xEDB88320, -bit.band(crc, 1)))
    end
  end
  return bit.bnot(crc) % 2 ^ 32 % PARTITIONS
end

-- A captured record, aimed at the app and placed as that library would. It is overdue by default.
local function theirs(app, case, key, due)
  local record = tablex.deepcopy(RECORDS[case])
  local changes =
    { ["target-topic"] = app.topic, ["not-before"] = due or "2026-01-01T00:00:00.000Z" }
  for _, header in ipairs(record.headers) do
    header[2] = changes[header[1]:match("^protoutil%-pubsub%-(.*)")] or header[2]
  end
  record.key = key or record.key
  record.partition = crc32_partition(record.key)
  return record
end

-- An app with the two topics as that library creates them.
local function new_app()
  local app = App.new()
  app:add_topic("orders")
  app:add_topic("schedules", PARTITIONS, { ["cleanup.policy"] = "compact", ["retention.ms"] = -1 })
  app:add_topic("history", PARTITIONS)
  return app
end

local function wait_pending(host, count)
  host:wait_status(count .. " schedules are pending", function(status)
    return status.workers[1].scheduler.pending == count
  end)
end

describe("on that library's topics, neap", function()
  local app, host, settings_before

  local function settings()
    return { kafka.describe(app.schedules), kafka.describe(app.history) }
  end

  local function outcomes(key)
    return tablex.imap(function(record)
      return kafka.header(record, "neap-outcome") or "theirs"
    end, list.where(kafka.read(app.history), "key", key))
  end

  lazy_setup(function()
    app = new_app()
    kafka.produce(app.history, { theirs(app, "retry_zero_delay/history") })
    kafka.produce(app.schedules, {
      theirs(app, "delayed/schedule"),
      theirs(app, "retry_delayed/schedule"),
      theirs(app, "retry_zero_delay/schedule"),
      theirs(app, "retry_zero_delay/tombstone"),
      theirs(app, "retry_exhausted/schedule"),
      theirs(app, "retry_exhausted/tombstone"),
      theirs(app, "retry_exhausted/schedule_2"),
      theirs(app, "delayed/schedule", "withdrawn", FAR),
      theirs(app, "delayed/schedule", "superseded", FAR),
    })
    settings_before = settings()

    -- Offsets that its schedulers left in their group must not shorten the replay.
    local group = scratch.name("their-schedulers")
    local reset = "auto.offset.reset=earliest"
    process.output { "kcat", "-b", kafka.BROKERS, "-X", reset, "-e", "-G", group, app.schedules }
    assert.equal(0, kafka.lag(group, app.schedules))

    host = app:run(SCRIPT, {
      flags = { ["scheduler-group"] = group },
    })
    app:wait_dead_letter("retry_delayed")
    wait_pending(host, 2)
    app:wait_caught_up()
  end)

  local function attempts(id)
    return list.pluck(host:reports { id = id }, "attempt")
  end

  it("fires what was pending, and not what was tombstoned", function()
    local fired = list.sorted(list.pluck(kafka.read(app.topic), "key"))
    assert.same({ "delayed", "retry_delayed", "retry_exhausted" }, fired)
    assert.same({ 1 }, attempts("delayed"))
  end)

  it("returns a retry to its source topic, and goes on counting in the retry topic", function()
    assert.same({ 3 }, attempts("retry_exhausted"))
    assert.same({ 2, 3 }, attempts("retry_delayed"))
    assert.same({ "retry_delayed" }, list.pluck(kafka.read(app.retry_topic), "key"))
    assert.equal("3", kafka.header(app:wait_dead_letter("retry_delayed"), "pp-attempt"))
  end)

  it("adds to the history, and takes no old tombstone for a new cancel", function()
    assert.same({ "delivered" }, outcomes("delayed"))
    assert.same({ "theirs" }, outcomes("retry_zero_delay"))
    assert.same({ "delivered" }, outcomes("retry_exhausted"))
  end)

  it("alters no setting", function()
    assert.same(settings_before, settings())
  end)

  it("cancels and replaces its schedules, which it would have placed elsewhere", function()
    for _, id in ipairs { "withdrawn", "superseded" } do
      assert.not_equal(kafka.place({ id }, PARTITIONS)[1], crc32_partition(id))
    end
    app:send(
      { { type = "cancel", id = "withdrawn" }, { type = "replace", id = "superseded" } },
      app.orders
    )
    host:wait_report { id = "superseded" }
    wait_pending(host, 0)
    wait.till("the cancel is in the history", function()
      return outcomes("withdrawn")[1] == "cancelled"
    end)
    assert.same({ "delivered", "replaced" }, list.sorted(outcomes("superseded")))
    assert.same({ 1 }, attempts("delayed"))
  end)
end)
