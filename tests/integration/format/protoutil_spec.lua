-- neap against the records that @protoutil/pubsub wrote, in tests/vectors/protoutil.jsonl.

local App = require("support.app")
local events = require("support.events")
local kafka = require("support.kafka")
local list = require("support.list")
local neap = require("support.neap")
local process = require("support.process")
local scratch = require("support.scratch")
local tablex = require("pl.tablex")
local utils = require("pl.utils")
local vectors = require("support.vectors")

local PP = "protoutil-pubsub-"
local PROTOBUF = { { "content-type", "application/cloudevents+protobuf" } }
local FILES = { ["billing.proto"] = assert(utils.readfile("tests/vectors/billing.proto")) }

local ALL = vectors.load("protoutil.jsonl")
local CASES = tablex.pairmap(function(_, vector)
  return vector, vector.case
end, ALL)

local function ending_in(pattern)
  return tablex.filter(ALL, function(vector)
    return vector.case:find(pattern)
  end)
end

local function new_app()
  local app = App.new()
  app.files = FILES
  return app
end

-- The headers whose names start with `prefix`, by name.
local function headers_of(record, prefix, changes)
  local found = {}
  for _, header in ipairs(record.headers) do
    found[header[1]] = header[1]:sub(1, #prefix) == prefix and header[2] or nil
  end
  for name, value in pairs(changes or {}) do
    found[prefix .. name] = value or nil
  end
  return found
end

-- The whole envelope as protoc reads it, which sorts maps and opens the payload.
local function by_protoc(value)
  local dir = scratch.folder({ value = value })
  local protoc = process.spawn({
    "sh",
    "-c",
    'protoc --decode "$0" -Iproto -Itests/vectors cloudevents.proto billing.proto <"$1"',
    "io.cloudevents.v1.CloudEvent",
    dir .. "/value",
  })
  assert.equal(0, protoc:wait(), protoc:transcript())
  local text = table.concat(protoc.stdout, "\n")
  local envelope, has_payload = text:gsub('\n  value: "[^\n]*', "")
  if has_payload == 0 then
    return envelope
  end
  scratch.write(dir .. "/value", events.decode({ value = value, headers = PROTOBUF }).raw)
  protoc = process.spawn({
    "sh",
    "-c",
    'protoc --decode "$0" -Itests/vectors billing.proto <"$1"',
    "billing.v1.InvoiceCreatedEvent",
    dir .. "/value",
  })
  assert.equal(0, protoc:wait(), protoc:transcript())
  return envelope .. "\n" .. table.concat(protoc.stdout, "\n")
end

local INVOICE = [[{
  invoice_id = "inv_123", amount_cents = 9007199254740993LL, status = "INVOICE_STATUS_OPEN",
  tags = { "new", "héllo ✓" }, labels = { region = "eu", plan = "pro" },
  customer = { id = "cus_1", name = "Zoë" }, issued_at = "2026-01-01T00:00:00.123456789Z",
  lines = { { sku = "A", quantity = 2 }, { sku = "B", quantity = -1 } },
  adjustments = { -5, 0, 300 },
}]]

describe("reading that library's records", function()
  it("gives each one's attributes and payload", function()
    local with_event = tablex.filter(ALL, function(vector)
      return vector.event
    end)
    assert.equal(40, #with_event)
    local topic = kafka.create_topic(scratch.name("vectors"))
    kafka.produce(topic, list.pluck(with_event, "record"))
    local tail =
      neap.command({ "tail", topic, "-b", kafka.BROKERS, "--proto", "tests/vectors", "--exit" })
    local lines = tail:reports()
    assert.equal(#with_event, #lines, tail.errors)

    for i, vector in ipairs(with_event) do
      local event = vector.event
      local expected = { data = event.payload }
      if event.data_case == "binaryData" then -- Its dataschema names the message.
        expected.data = CASES["immediate/publish"].event.payload
      end
      for name, typed in pairs(event.attributes) do
        expected[name] = select(2, next(typed))
      end
      for _, name in ipairs { "id", "source", "specversion", "type" } do
        expected[name] = event[name]
      end
      assert.same(expected, lines[i].event, vector.case)
      assert.is_nil(lines[i].error, vector.case)
    end
  end)

  it("gives a service's handler the payload, and the scheduler's attempt", function()
    local app = new_app()
    local host = app:run([[
      local expected = neap.json.encode(]] .. INVOICE .. [[)
      neap.subscribe { group = $group }:service("billing.v1.BillingEvents", {
        InvoiceCreated = function(event, ctx)
          local same = neap.json.encode(event.data) == expected
          report { id = event.id, attempt = ctx.attempt, same = same }
        end,
      }, { topic = $topic })
    ]])
    kafka.produce(app.topic, {
      CASES["immediate/publish"].record,
      CASES["retry_exhausted/delivered_2"].record,
    })
    assert.same({
      { id = "immediate", attempt = 1, same = true },
      { id = "retry_exhausted", attempt = 3, same = true },
    }, host:wait_reports(2))
  end)
end)

describe("that library's schedules", function()
  local function aimed_at(topic, vector)
    local record = tablex.deepcopy(vector.record)
    for _, header in ipairs(record.headers) do
      header[2] = header[1] == PP .. "target-topic" and topic or header[2]
    end
    return record
  end

  local function start_on(app, records)
    app:add_topic("schedules", 1, { ["cleanup.policy"] = "compact" })
    kafka.produce(app.schedules, records)
    return app:run("")
  end

  it("are delivered and recorded as it would", function()
    local app = new_app()
    local schedules = ending_in("/schedule")
    assert.equal(6, #schedules)
    start_on(app, {})
    for i, schedule in ipairs(schedules) do
      kafka.produce(app.schedules, { aimed_at(app.topic, schedule) })
      local ours = kafka.wait_records(app.topic, i)[i]
      local theirs = CASES[schedule.case:gsub("/schedule", "/delivered")].record
      assert.same({ theirs.key, theirs.value }, { ours.key, ours.value })
      assert.same(headers_of(theirs, PP), headers_of(ours, PP))
      assert.same(headers_of(theirs, "ce-"), headers_of(ours, "ce-"))

      theirs = CASES[schedule.case:gsub("/schedule", "/history")].record
      local history = list.where(kafka.wait_records(app.history, i), "key", theirs.key)
      ours = history[#history]
      assert.equal(theirs.value, ours.value)
      assert.truthy(kafka.header(ours, PP .. "delivered-at"))
      assert.same(
        headers_of(theirs, PP, { ["delivered-at"] = false, ["target-topic"] = app.topic }),
        headers_of(ours, PP, { ["delivered-at"] = false })
      )
    end
  end)

  it("stay finished after its tombstones", function()
    local app, log = new_app(), {}
    for _, vector in ipairs(list.where(ALL, "topic", "billing.schedules")) do
      table.insert(log, aimed_at(app.topic, vector))
    end
    assert.equal(12, #log)
    table.insert(log, events.schedule("last", app.topic, 2e9 - 3e8))
    local host = start_on(app, log)
    host:wait_status("nothing is pending", function(status)
      return status.workers[1].scheduler.pending == 0
    end)
    assert.same({ "last" }, list.pluck(kafka.read(app.topic), "key"))
  end)
end)

describe("given that library's inputs, neap writes", function()
  it("the same envelopes and schedules", function()
    local app = new_app()
    app:add_topic("schedules", 1, { ["cleanup.policy"] = "compact" })
    app:run("local invoice = " .. INVOICE .. [[
      local billing =
        neap.publisher("billing.v1.BillingEvents", { source = "billing-service", topic = $topic })
      neap.on_start(function()
        local function send(id, options, payload)
          options.id, options.time = id, options.time or "2026-01-02T03:04:05.678Z"
          assert(billing:InvoiceCreated(payload or invoice, options))
        end
        send("immediate", {})
        send("empty_payload", { time = "2026-01-02T03:04:05Z" }, {})
        send("metadata", { extensions = {
          tenantid = "t1", count = 42, negative = -7, zero = 0, yes = true, no = false,
          blob = "\0\1\254\255", ratio = 1.5, empty = "",
        } })
        send("delayed", { not_before = "2026-12-25T05:58:44.660Z" })
        send("delayed_past_nanos", { not_before = "2026-01-01T00:00:00.123456789Z" })
      end)
    ]], { flags = { role = "handlers" } })
    for i, case in ipairs { "immediate", "empty_payload", "metadata" } do
      local ours, theirs = kafka.wait_records(app.topic, i)[i], CASES[case .. "/publish"].record
      assert.equal(theirs.key, ours.key)
      assert.equal(by_protoc(theirs.value), by_protoc(ours.value))
      assert.same(headers_of(theirs, "ce-"), headers_of(ours, "ce-"))
      assert.same({}, headers_of(ours, PP))
    end
    -- That library rounds a due time down, which would let the event come early.
    local rounded_up = { [2] = "2026-01-01T00:00:00.124Z" }
    for i, case in ipairs { "delayed", "delayed_past_nanos" } do
      local ours, theirs =
        kafka.wait_records(app.schedules, i)[i], CASES[case .. "/schedule"].record
      assert.equal(theirs.key, ours.key)
      assert.equal(by_protoc(theirs.value), by_protoc(ours.value))
      assert.same(
        headers_of(theirs, PP, { ["target-topic"] = app.topic, ["not-before"] = rounded_up[i] }),
        headers_of(ours, PP)
      )
    end
  end)

  it("the same envelope when it forwards odd names and every type of attribute", function()
    local app = new_app()
    app:add_topic("out")
    app:run [[
      neap.subscribe { group = $group, topics = $topic }:on("*", function(event, ctx)
        local _ = event.data
        ctx:emit($out, event)
      end)
    ]]
    for i, case in ipairs { "metadata_odd_keys", "metadata_hand_built", "text_data" } do
      local theirs = CASES[case .. "/publish"].record
      kafka.produce(app.topic, { theirs })
      assert.equal(by_protoc(theirs.value), by_protoc(kafka.wait_records(app.out, i)[i].value))
    end
  end)

  it("the same dead letters and retries", function()
    local app = new_app()
    app:run [[
      neap.subscribe { group = $group, retry = "durable", max_attempts = 3 }
        :service("billing.v1.BillingEvents", {
        InvoiceCreated = function(event)
          if event.id == "retry_exhausted" then return neap.retry { delay = 0 } end
          return event.id == "dead_letter" and neap.dead_letter() or neap.reject()
        end,
      }, { topic = $topic })
    ]]
    local letters = ending_in("/dead_letter$")
    assert.equal(6, #letters)
    for i, letter in ipairs(letters) do
      kafka.produce(app.topic, { CASES[letter.case:gsub("/.*", "/publish")].record })
      local ours, theirs = app:wait_dead_letter(letter.key), letter.record
      assert.equal(theirs.value, ours.value)
      local here = { ["original-topic"] = app.topic, ["original-offset"] = tostring(i - 1) }
      assert.same(headers_of(theirs, PP, here), headers_of(ours, PP), letter.case)
      assert.same(headers_of(theirs, "c"), headers_of(ours, "c"))
    end

    local retries = tablex.filter(kafka.read(app.schedules), function(record)
      return record.value and kafka.header(record, PP .. "attempt") == "2"
    end)
    local theirs = CASES["retry_exhausted/schedule"].record
    assert.equal(theirs.value, retries[1].value)
    assert.same(
      headers_of(theirs, PP, { ["target-topic"] = app.retry_topic, ["not-before"] = false }),
      headers_of(retries[1], PP, { ["not-before"] = false })
    )
  end)
end)
