-- Subscriptions on Pulsar.

local App = require("support.app")
local events = require("support.events")
local kafka = require("support.kafka")
local list = require("support.list")
local pulsar = require("support.pulsar")
local scratch = require("support.scratch")
local tablex = require("pl.tablex")
local wait = require("support.wait")

local REPORTING = [[
  neap.subscribe({ group = $group, topics = { $topic } }):on("*", function(event)
    report { id = event.id }
  end)
]]

local function new_app(partitions)
  return App.new { broker = pulsar, partitions = partitions }
end

local function ids(reports)
  return list.pluck(reports, "id")
end

local function owned_count(host)
  local worker = host:status().workers[1]
  local partitions = worker and worker.subscriptions[1] and worker.subscriptions[1].partitions or {}
  return #tablex.filter(partitions, function(partition)
    return not partition.topic:find("__retry")
  end)
end

describe("a subscription on Pulsar", function()
  it("repeats nothing and keeps order, as hosts come and go in the middle of batches", function()
    local app = new_app(4)
    app:add_topic("out", 4)
    local script = [[
      neap.subscribe({ group = $group, topics = { $topic } }):on("*", function(event, ctx)
        if not os.rename($gates .. "hurry", $gates .. "hurry") then neap.sleep(0.1) end
        report { id = event.id }
        ctx:emit($out, event)
      end)
    ]]
    local count = 4000
    app:send(events.numbered(count, function(n)
      return { key = "k" .. n % 40 }
    end))
    local first = app:run(script)
    first:wait_reports(10)
    local second = app:run(script)
    second:wait_reports(10)
    assert.same(
      { 2, 2 },
      wait.till("the partitions are shared", function()
        local counts = { owned_count(first), owned_count(second) }
        return counts[1] + counts[2] == 4 and counts[1] == counts[2] and counts
      end)
    )
    first:stop()
    assert.is_true(#first:reports() + #second:reports() < count)
    app:open("hurry")
    app:wait_caught_up()
    second:stop()
    assert.equal(count, #first:reports() + #second:reports())
    local last, records = {}, pulsar.read(app.out)
    assert.equal(count, #records)
    for _, record in ipairs(records) do
      local n = tonumber(events.decode(record).id)
      assert.is_true(n > (last[record.key] or 0))
      last[record.key] = n
    end
  end)

  for ordering, passing in pairs { partition = {}, key = { "3" }, none = { "2", "3" } } do
    it(
      ("with ordering by %s, resumes with what a stop left unfinished"):format(ordering),
      function()
        local app = new_app()
        app.ordering = ordering
        local script = [[
        local sub = neap.subscribe { group = $group, topics = { $topic }, ordering = $ordering }
        sub:on("*", function(event)
          if event.id == "1" then
            report { is_waiting = true }
            await("go")
          end
          report { id = event.id, is_done = true }
        end)
      ]]
        app:send {
          { id = "0", key = "a" },
          { id = "1", key = "a" },
          { id = "2", key = "a" },
          { id = "3", key = "b" },
        }
        local first = app:run(script, { flags = { ["drain-timeout"] = "200ms" } })
        first:wait_report { is_waiting = true }
        first:wait_reports(1 + #passing, { is_done = true })
        first:stop()
        local before = ids(first:reports { is_done = true })
        table.sort(before)
        assert.same({ "0", unpack(passing) }, before)

        app:open("go")
        local second = app:run(script)
        app:wait_caught_up()
        second:stop()
        local all = tablex.insertvalues(before, ids(second:reports { is_done = true }))
        table.sort(all)
        assert.same({ "0", "1", "2", "3" }, all)
      end
    )
  end

  it("hands batches over, and dead-letters with the original's place", function()
    local app = new_app(2)
    local places = app:send(events.numbered(50))
    local host = app:run [[
      local sub = neap.subscribe { group = $group, topics = { $topic } }
      sub:batch({ size = 25, wait = "30s" }, function(batch)
        local verdicts = {}
        for i, event in ipairs(batch) do
          verdicts[i] = event.id == "7" and neap.reject("seven") or nil
        end
        report { size = #batch }
        return verdicts
      end)
    ]]
    assert.same({ { size = 25 }, { size = 25 } }, host:wait_reports(2))
    local letter = app:wait_dead_letters(1)[1]
    assert.equal("7", events.decode(letter).id)
    assert.equal(places[7].offset, kafka.header(letter, "protoutil-pubsub-original-offset"))
    app:wait_caught_up()
  end)

  it("broadcasts to every worker, and starts at the latest when asked", function()
    local app = new_app(2)
    app:send { { id = "old" } }
    local host = app:run(
      [[
      local kinds = { all = { broadcast = true }, one = { group = $group, start = "latest" } }
      for kind, options in pairs(kinds) do
        options.topics = { $topic }
        neap.subscribe(options):on("*", function(event) report { id = event.id, kind = kind } end)
      end
    ]],
      { flags = { workers = 2 } }
    )
    app:send { { id = "new" } }
    host:wait_reports(3)
    host:stop()
    assert.same({ "new", "new" }, ids(host:reports { kind = "all" }))
    assert.same({ "new" }, ids(host:reports { kind = "one" }))
  end)

  it("reads a topic with no partitions, by its full name, across an unload", function()
    local app = new_app(0)
    local short = app.topic
    app.topic = pulsar.full_name(short)
    local host = app:run(REPORTING)
    app:send({ { id = "a" } }, short)
    pulsar.wait_caught_up(app.group, short)
    pulsar.admin("PUT", pulsar.path(short) .. "/unload")
    app:send({ { id = "b" } }, short)
    assert.same({ "a", "b" }, ids(host:wait_reports(2)))
  end)

  it("finds partitions that are added", function()
    local app = new_app(1)
    local host = app:run(REPORTING)
    pulsar.admin("POST", pulsar.path(app.topic) .. "/partitions", 3)
    pulsar.produce(app.topic .. "-partition-2", { events.record { id = "a" } })
    host:wait_report { id = "a" }
  end)

  it("shows its lag in records, to /status and to neap lag", function()
    local app = new_app()
    pulsar.produce(app.topic, tablex.imap(events.record, events.numbered(95)), { per_batch = 10 })
    local host = app:run [[
      neap.subscribe({ group = $group, topics = { $topic } }):on("*", function(event)
        if event.id == "14" then await("go") end
      end)
    ]]
    host:wait_partition(app.topic, 0, "has a lag of 82", function(partition)
      return partition.lag == 82
    end)
    wait.till("neap lag agrees", function()
      local result = pulsar.command { "lag", app.group, "--json" }
      return result:reports({ topic = app.topic, lag = 82 })[1], result.output .. result.errors
    end)
    app:open("go")
    app:wait_caught_up()
    assert.equal(0, pulsar.command({ "lag", app.group, "--max", "0" }).code)
  end)

  it("says so, and is not ready, while another kind of client has its subscription", function()
    local app = new_app()
    app.group = "java"
    pulsar.subscribe(app.topic, "Shared")
    local host = app:start(REPORTING)
    host:wait_log("another kind of client", "error")
    assert.equal(503, (host:get("/readyz")))
  end)

  it("is listed by neap lag beside a topic that only other clients may read", function()
    local app = new_app()
    app:add_topic("foreign")
    pulsar.admin("POST", pulsar.path(app.foreign) .. "/subscriptionTypesEnabled", { "Shared" })
    wait.till("the policy applies", function()
      return pulsar.command({ "tail", app.foreign, "--exit" }).errors:find("does not enable both")
    end)
    local result = pulsar.command { "lag", "--json" }
    assert.equal(0, result.code, result.errors)
    assert.matches("leaving out " .. app.foreign, result.errors, 1, true)
    assert.equal(1, #result:reports { topic = app.topic })
  end)

  it("does not handle a delayed message early, nor spend an attempt on it", function()
    local app = new_app()
    local host = app:run [[
      neap.subscribe({ group = $group, topics = { $topic } }):on("*", function(event, ctx)
        report { id = event.id, attempt = ctx.attempt, at = neap.now() }
      end)
    ]]
    app:send { { id = "first" } }
    local delayed = events.record { id = "delayed" }
    delayed.deliver_at = math.ceil(wait.now() * 1000) + 2000
    pulsar.produce(app.topic, { delayed })
    local seen = host:wait_report { id = "delayed" }
    assert.equal(1, seen.attempt)
    assert.is_true(seen.at * 1000 >= delayed.deliver_at)
  end)

  it("feeds a host on Kafka, and dead-letters on its own cluster", function()
    local app, flags = App.new { partitions = false }, pulsar.flags()
    app:add_topic("out")
    local topic = pulsar.create_topic(scratch.name("far"), 2)
    app.far, app.url, app.admin = pulsar.full_name(topic), flags.brokers, flags["pulsar-admin"]
    app.letters = pulsar.full_name(app.dead_letter_topic)
    app:run [[
      neap.subscribe({
        group = $group, topics = { $far }, brokers = $url, admin = $admin,
        dead_letter_topic = $letters,
      }):on("good", function(event, ctx) ctx:emit($out, event) end)
    ]]
    pulsar.produce(topic, { events.record { id = "a", type = "good" }, events.record { id = "b" } })
    assert.same({ "a" }, events.ids(kafka.wait_records(app.out, 1)))
    assert.same({ "b" }, events.ids(pulsar.wait_records(app.dead_letter_topic, 1)))
  end)
end)

describe("what Pulsar cannot do", function()
  local cases = {
    ['neap.subscribe { group = "g", topics = { "non-persistent://a/b/t" } }'] = "keeps no",
    ['neap.subscribe { group = "neap.keep", topics = { "t" } }'] = "neap.keep",
    ['neap.subscribe { group = "g", topics = { "t" }, properties = { debug = 1 } }'] = "on Pulsar",
    ['neap.topic { name = "t", config = { ["cleanup.policy"] = "compact" } }'] = "cleanup.policy",
    ['neap.sink { topic = "t", properties = { acks = 1 } }'] = "means nothing on Pulsar",
    ['neap.sink { topic = "t", brokers = "pulsar://127.0.0.1:1" }'] = "admin = ",
    ['neap.sink { topic = "t", brokers = "127.0.0.1:1", delay = "handoff" }'] = "Kafka cannot hold",
    ['neap.sink { topic = "t", lead = "1m" }'] = "lead is for",
  }
  for script, message in tablex.sort(cases) do
    it("is refused at load: " .. script, function()
      local folder = scratch.folder { ["main.lua"] = 'local neap = require "neap"\n' .. script }
      local result = pulsar.command { "check", folder }
      assert.equal(2, result.code)
      assert.matches("main.lua:2: ", result.errors, 1, true)
      assert.matches(message, result.errors, 1, true)
    end)
  end
end)
