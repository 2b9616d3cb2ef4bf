-- neap schedules. Most cases stage the topics by hand, so that each race has one possible result.

local App = require("support.app")
local events = require("support.events")
local kafka = require("support.kafka")
local list = require("support.list")
local neap = require("support.neap")
local scratch = require("support.scratch")
local tablex = require("pl.tablex")

local DELIVERED, CANCELLED, PARKED, TOO_LATE, UNKNOWN, PENDING = 3, 4, 5, 6, 7, 8
local NOW = os.time()
local PAST, FUTURE, LATER = NOW - 3600, NOW + 3600, NOW + 7200
local PP = "protoutil-pubsub-"

local topics

local function new_topics()
  topics = {
    schedules = kafka.create_topic(scratch.name("schedules"), 3, {
      ["cleanup.policy"] = "compact",
      ["min.compaction.lag.ms"] = 6 * 3600 * 1000,
    }),
    history = kafka.create_topic(scratch.name("history"), 2),
  }
end

local function words(verb, ...)
  return {
    "schedules",
    verb,
    "--brokers=" .. kafka.BROKERS,
    "--schedules-topic=" .. topics.schedules,
    "--history-topic=" .. topics.history,
    "-X",
    "fetch.wait.max.ms=10",
    ...,
  }
end

local function run(...)
  return neap.command(words(...))
end

-- The rows of a command that must end with `code`.
local function rows(code, verb, ...)
  local result = run(verb, "--json", ...)
  assert.equal(code, result.code, result.errors)
  return result:reports()
end

local function assert_state(code, state, ...)
  local found = rows(code, ...)
  assert.same({ state }, list.pluck(found, "state"))
  return found[1]
end

local function with(record, fields, ...)
  record = tablex.union(record, fields)
  record.headers = list.join(record.headers or {}, { ... })
  return record
end

local function put(id, due, event, ...)
  return with(
    events.schedule(id, "out", due, event),
    { partition = 0, timestamp = PAST * 1000 },
    ...
  )
end

local function cancel(id)
  return { key = id, partition = 0 }
end

local function version(position)
  return { "neap-version", tostring(position.offset) }
end

local function write(...)
  return unpack(kafka.produce(topics.schedules, { ... }))
end

local function record_outcome(schedule, outcome, at)
  local at_header = { PP .. "delivered-at", events.time(at or NOW) }
  local record = with(schedule, {}, { PP .. "kind", "history" }, at_header)
  table.insert(record.headers, outcome and { "neap-outcome", outcome } or { "other", "" })
  kafka.produce(topics.history, { record })
end

local function log_of(id)
  return list.where(kafka.read(topics.schedules), "key", id)
end

-- Runs a command whose write is held back until `meanwhile` has run.
local function race(meanwhile, verb, ...)
  local command =
    neap.spawn(words(verb, "--json", "--log-level", "debug", "-X", "linger.ms=1000", ...))
  command:wait_log("writing to the schedules topic")
  command:send("sigstop")
  meanwhile()
  command:send("sigcont")
  command:wait()
  command:assert_no_crash()
  return command.code, command:reports()[1]
end

describe("neap schedules list", function()
  it("lists what the scheduler's rules leave pending, soonest first", function()
    new_topics()
    local retry = "neap.retry/a/b/in/0/7"
    local done, replaced, dropped =
      write(put("done", PAST), put("moved", PAST), put("dropped", FUTURE))
    write(
      with(cancel("done"), {}, version(done)),
      put("moved", LATER),
      with(cancel("moved"), {}, version(replaced)),
      cancel("dropped"),
      put("dropped", FUTURE, nil, version(dropped)),
      with(put("late\n\27[2J", PAST), { partition = 2 }),
      { key = "junk", value = "?", partition = 1 },
      with(
        events.schedule(retry, "again", FUTURE),
        { partition = 1 },
        { PP .. "kind", "retry" },
        { PP .. "attempt", "3" }
      )
    )
    local found = rows(0, "list")
    assert.same({ "junk", "late\n\27[2J", retry, "moved" }, list.pluck(found, "id"))
    assert.same({ "unreadable", "delay", "retry", "delay" }, list.pluck(found, "kind"))
    assert.same({ true, false }, { found[2].overdue, found[3].overdue })
    assert.same({ "a/b", 3, "test" }, { found[3].group, found[3].attempt, found[3].type })
    assert.equal(events.time(LATER), found[4].due)

    assert.same(
      { { count = 1 } },
      rows(0, "list", "--count", "--topic", "out", "--due-before", "90m")
    )
    local table = run("list", "--limit", "2")
    assert.equal(3, #table.stdout)
    assert.matches("late\\n\\u001b[2J", table.stdout[3], 1, true)
    assert.matches("the soonest 2 of 4 pending schedules", table.errors, 1, true)
  end)
end)

describe("neap schedules", function()
  before_each(new_topics)

  it("refuses bad usage and a missing topic, naming the option", function()
    for _, case in ipairs {
      { 2, "--due-before", "list", "--due-before", "soon" },
      { 2, "--delay DURATION or --at TIME", "reschedule", "a" },
      { 2, "--at", "reschedule", "a", "--at", "noon" },
      { 1, "--schedules-topic", "cancel", "a", "--schedules-topic", scratch.name("none") },
    } do
      local result = run(unpack(case, 3))
      assert.equal(case[1], result.code, result.errors)
      assert.matches(case[2], result.errors, 1, true)
    end
  end)

  it("never takes an id's earlier delivery for the fate of its last schedule", function()
    local first = write(put("a", PAST))
    record_outcome(put("a", PAST), "delivered", PAST + 1)
    assert_state(DELIVERED, "delivered", "show", "a") -- Only its tombstone is missing.

    local again = with(put("a", PAST), { timestamp = NOW * 1000 })
    write(with(cancel("a"), {}, version(first)), again)
    assert.is_true(assert_state(0, "pending", "show", "a").overdue)
    write(put("a", FUTURE), cancel("a"))
    assert_state(CANCELLED, "cancelled", "reschedule", "a", "--delay", "1h") -- No scheduler saw it.
    assert.equal(5, #log_of("a"))
  end)

  it("says no more than it knows when the history is gone or foreign", function()
    write(with(cancel("expired"), {}, version(write(put("expired", PAST)))))
    assert.matches(
      "delivered or parked",
      assert_state(UNKNOWN, "unknown", "show", "expired").detail
    )
    assert_state(UNKNOWN, "unknown", "cancel", "never")
    assert.same({}, log_of("never"))

    write(put("foreign", PAST), cancel("foreign"), cancel("compacted"))
    record_outcome(put("foreign", PAST))
    assert_state(DELIVERED, "delivered", "cancel", "foreign")
    record_outcome(put("compacted", PAST), "delivered", PAST)
    assert_state(UNKNOWN, "unknown", "show", "compacted")
    assert.same({ "delivered", "delivered" }, list.pluck(rows(0, "history"), "outcome"))
    assert.same({}, rows(UNKNOWN, "history", "never"))
  end)

  it("cancels in each partition that holds the id, and will not move such an id", function()
    write(with(put("a", FUTURE), { partition = 1 }), with(put("a", LATER), { partition = 2 }))
    assert.same({}, rows(1, "reschedule", "a", "--delay", "1h"))
    assert.same({ "cancelled", "cancelled" }, list.pluck(rows(0, "cancel", "a"), "state"))
    assert.same({ [0] = 0, 2, 2 }, kafka.end_offsets(topics.schedules))
    assert.same({}, rows(0, "list"))
  end)

  it("is not sure about an overdue schedule while no scheduler answers", function()
    write(put("a", PAST))
    assert_state(TOO_LATE, "too late", "reschedule", "a", "--delay", "1h", "--wait", "0s")
    assert.equal(1, #log_of("a"))
    local at = events.time(PAST + 1)
    assert_state(TOO_LATE, "too late", "reschedule", "a", "--at", at, "--wait", "0s", "--force")
    assert_state(TOO_LATE, "too late", "cancel", "a", "--wait", "0s")
    assert.equal(at, assert_state(TOO_LATE, "too late", "show", "a").due)
    assert.is_nil(log_of("a")[3].value)
  end)

  it("changes only the due time and notbefore, in every format", function()
    local old, new = events.time(FUTURE), events.time(LATER)
    local data = ('{"notbefore":  "%s"}'):format(old)
    for _, format in ipairs { "ce_protobuf", "ce_json", "ce_binary" } do
      local options = { env = { NEAP_SCHEDULES_TOPIC = topics.schedules } }
      local args = { "publish", "out", "-b", kafka.BROKERS, "--type", "t", "--id", format }
      tablex.insertvalues(args, { "--at", old, "--format", format, "--data", data })
      table.insert(args, "--no-create-topics")
      assert.equal(0, neap.command(args, options).code)
      assert.equal(new, assert_state(0, "pending", "reschedule", format, "--at", new).due)

      local before, after = unpack(tablex.filter(log_of(format), function(record)
        return record.value
      end))
      local event = events.decode(before)
      assert.equal(old, event.extensions.notbefore)
      event.extensions.notbefore = new
      assert.same(event, events.decode(after))
      for _, header in ipairs(before.headers) do
        header[2] = header[2] == old and new or header[2]
      end
      assert.same({ before.partition, before.headers }, { after.partition, after.headers })
    end
  end)

  it("moves a repaired retry as a client, and leaves its event alone", function()
    local event = { id = "e", notbefore = events.time(PAST) }
    local own = { { PP .. "kind", "retry" }, { "x", "1" }, { "x" } }
    write(cancel("other"), put("a", FUTURE, event, version { offset = 0 }, unpack(own)))
    assert_state(0, "pending", "reschedule", "a", "--at", events.time(LATER))
    local before, after = unpack(log_of("a"))
    assert.equal(before.value, after.value)
    assert.same(put("a", LATER, event, unpack(own)).headers, after.headers)
  end)
end)

describe("a reschedule that loses a race", function()
  before_each(new_topics)

  it("does not revive what was cancelled", function()
    write(put("a", FUTURE))
    local code, row = race(function()
      write(cancel("a"))
    end, "reschedule", "a", "--delay", "5h")
    assert.same({ CANCELLED, "cancelled" }, { code, row.state })
    assert.matches("taken back", row.detail)
    assert.same({}, rows(0, "list"))
  end)

  it("puts a newer schedule back", function()
    write(put("a", FUTURE))
    local newer = put("a", LATER, { id = "newer" })
    local code, row = race(function()
      write(newer)
    end, "reschedule", "a", "--delay", "5h")
    assert.same({ PENDING, "newer" }, { code, row.event_id })
    local last = log_of("a")[4]
    assert.same({ newer.value, newer.headers }, { last.value, last.headers })
  end)

  it("does not deliver again what was on its way", function()
    write(put("a", PAST))
    local code, row = race(function()
      record_outcome(put("a", PAST), "delivered")
    end, "reschedule", "a", "--delay", "5h", "--force")
    assert.same({ DELIVERED, "delivered" }, { code, row.state })
    assert.same({}, rows(0, "list"))
  end)
end)

describe("neap schedules, beside a scheduler,", function()
  it("steers it, and reports what it did", function()
    local app = App.new()
    local out = app:add_topic("out")
    topics = app
    local host = app:run [[
      neap.subscribe { group = $group, retry = "durable", topics = { $topic } }:on("*", function()
        return neap.retry { delay = "1h" }
      end)
    ]]
    app:send { { id = "failing" } }
    write(
      events.schedule("sooner", out, FUTURE),
      events.schedule("unwanted", out, FUTURE),
      events.schedule("stuck", scratch.name("missing"), PAST),
      { key = "junk", value = "?" }
    )
    app:wait_caught_up()
    host:wait_log("schedules are waiting for a topic")

    assert_state(0, "cancelled", "cancel", "unwanted")
    assert_state(0, "cancelled", "cancel", "stuck", "--wait", "60s") -- By the scheduler's word.
    assert_state(0, "pending", "reschedule", "sooner", "--delay", "0s")
    kafka.wait_records(app.history, 4)
    assert.same({ "sooner" }, events.ids(kafka.read(out)))
    assert_state(DELIVERED, "delivered", "cancel", "sooner")
    assert_state(PARKED, "parked", "show", "junk")
    assert.same({ "cancelled" }, list.pluck(rows(0, "history", "unwanted"), "outcome"))

    local retry = rows(0, "list", "--topic", app.retry_topic)[1]
    assert.same({ "retry", app.group, 2 }, { retry.kind, retry.group, retry.attempt })
  end)
end)
