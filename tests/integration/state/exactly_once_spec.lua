-- Transactions, state and timers on Kafka. What needs no broker is in tests/apps/state.
local App = require("support.app")
local events = require("support.events")
local json = require("dkjson")
local kafka = require("support.kafka")
local list = require("support.list")
local neap = require("support.neap")
local scratch = require("support.scratch")
local tablex = require("pl.tablex")
local utils = require("pl.utils")
local wait = require("support.wait")

-- Counts each key's events, and emits each count under the event's id.
local function counter(options)
  return ([[
    neap.subscribe {
      group = $group, topics = { $topic }, ordering = "key", state = true,
      backoff = { min = 0.1, max = 0.1 }, %s
    }:on("*", function(event, ctx)
      report { ran = event.id }
      ctx.state.count = (ctx.state.count or 0) + 1
      if event.type == "slow" then
        await("go")
      elseif event.type == "bad" and not os.rename($gates .. "mend", $gates .. "mend") then
        return neap.reject("bad")
      elseif event.type == "large" then
        ctx:emit($out, { type = "large", data = ("x"):rep(5000) })
      elseif event.type == "timer" then
        ctx:set_timer(event.subject, { delay = 0.2 })
      end
      ctx:emit($out, {
        type = "count", id = event.id, key = ctx.key, data = ctx.state, format = "ce_json",
      })
    end)
  ]]):format(options or "")
end

local function new_app(partitions)
  local app = App.new { partitions = partitions }
  app:add_topic("out", 1, { ["max.message.bytes"] = "4000" })
  app.state_topic = app.group .. ".__state"
  return app
end

-- As "id=count", in the order that they were committed.
local function counts(app, count)
  local found = {}
  for i, record in ipairs(kafka.wait_records(app.out, count)) do
    local event = json.decode(record.value)
    found[i] = event.id .. "=" .. event.data.count
  end
  return table.concat(found, " ")
end

local function of_key(key, ...)
  local batch = {}
  for i, id in ipairs { ... } do
    batch[i] = { id = id, key = key, type = id:match("^%a%a+") }
  end
  return batch
end

local function state_command(...)
  return neap.command(list.join({ "state", ... }, { "--brokers", kafka.BROKERS }))
end

describe("exactly once", function()
  it("passes the ledger's specs", function()
    local result = neap.command({ "test", "scripts/ledger" })
    assert.equal(0, result.code, result.output)
  end)

  it("commits other keys past a slow one, and a crash repeats only that one", function()
    local app = new_app()
    local first = app:run(counter(), App.MORTAL)
    app:send(list.join(of_key("a", "slow1", "a2"), of_key("b", "b1", "b2")))
    assert.equal("b1=1 b2=2", counts(app, 2))
    first:kill()

    kafka.wait_members(app.group, 0)
    kafka.commit(app.group, app.topic, 0) -- The checkpoint alone must know the gaps.
    app:open("go")
    local second = app:run(counter())
    assert.equal("b1=1 b2=2 slow1=1 a2=2", counts(app, 4))
    assert.same({ "slow1", "a2" }, list.pluck(second:reports(), "ran"))
  end)

  it("fences a frozen worker that wakes with a finished attempt", function()
    local app = new_app()
    local frozen = app:run(counter(), App.MORTAL)
    app:send(of_key("a", "slow1"))
    frozen:wait_report { ran = "slow1" }
    frozen:freeze_workers()
    app:open("go")
    local heir = app:run(counter(), App.MORTAL)
    assert.equal("slow1=1", counts(app, 1))
    frozen:thaw_workers()
    frozen:wait_log("partitions lost")
    heir:stop()
    app:send(of_key("a", "a2"))
    assert.equal("slow1=1 a2=2", counts(app, 2))
  end)

  it("reads only the log's tail after a crash, and all of it with no local copy", function()
    local app = new_app()
    local options =
      { properties = App.MORTAL.properties, flags = { ["state-dir"] = scratch.folder() } }
    local first = app:run(counter(), options)
    app:send(events.numbered(500, function(n)
      return { key = "k" .. n }
    end))
    local sent = 500
    first:wait_for("a later transaction to be read back", function()
      sent = sent + 1
      app:send(of_key("a", "a" .. sent))
      return #kafka.wait_records(app.out, sent) > 505
    end)
    first:stop()

    local second = app:run(counter(), options)
    assert.is_true(second:wait_log("state restored").from > 500)
    second:stop()
    local third = app:run(counter())
    assert.equal(0, third:wait_log("state restored").from)
    third:wait_status("its keys", function(status)
      return status.workers[1].subscriptions[1].state_log[1].keys == 501
    end)
    app:send(of_key("k7", "again"))
    assert.matches(" again=2$", counts(app, sent + 1))
  end)

  for damage, harm in
    tablex.sort {
      ["is cut short"] = function(copy)
        assert(utils.writefile(copy .. ".mdb", utils.readfile(copy .. ".mdb"):sub(1, 8192)))
      end,
      ["is not a database"] = function(copy)
        assert(utils.writefile(copy .. ".mdb", ("x"):rep(50000)))
      end,
      ["has a damaged record"] = function(copy)
        local bytes = utils.readfile(copy .. ".mdb"):gsub("s/a\8\1", "s/a\255\255")
        assert(utils.writefile(copy .. ".mdb", bytes))
      end,
      ["was open when the machine went down"] = function(copy)
        assert(utils.writefile(copy .. ".lock", ("0"):rep(36)))
      end,
    }
  do
    it("rebuilds a local copy that " .. damage, function()
      local app, folder = new_app(), scratch.folder()
      local options = { flags = { ["state-dir"] = folder } }
      local first = app:run(counter(), options)
      app:send(of_key("a", "a1"))
      counts(app, 1)
      first:stop()
      app:run(counter(), options):stop() -- It reads the first one's writes back.
      local sound = app:run(counter(), options)
      assert.is_true(sound:wait_log("state restored").from > 0)
      sound:stop()

      harm(("%s/state/%s/0"):format(folder, app.state_topic))
      local host = app:run(counter(), options)
      app:send(of_key("a", "a2"))
      assert.equal("a1=1 a2=2", counts(app, 2))
      local restores = host:logs("state restored")
      assert.equal(0, restores[#restores].from)
    end)
  end

  it("goes on from the checkpoint when offsets expire, but from an operator's reset", function()
    local app = new_app()
    local first = app:run(counter())
    app:send(of_key("a", "a1", "a2"))
    counts(app, 2)
    first:stop()

    kafka.delete_group(app.group)
    local second = app:run(counter())
    second:wait_log("offset has expired")
    app:send(of_key("a", "a3"))
    assert.equal("a1=1 a2=2 a3=3", counts(app, 3))
    second:stop()

    kafka.commit(app.group, app.topic, 2)
    app:run(counter()):wait_log("offset was moved")
    assert.equal("a1=1 a2=2 a3=3 a3=4", counts(app, 4))
  end)

  it("dead-letters an event whose emit is refused, and undoes what built on it", function()
    local app = new_app()
    app:send(of_key("a", "a1", "large2", "a3"))
    app:run(counter())
    assert.equal("a1=1 a3=2", counts(app, 2))
    local letters = app:wait_dead_letters(1)
    assert.equal(1, #letters)
    assert.matches("emit was refused.*max.message.bytes", kafka.header(letters[1], "neap-error"))
  end)

  it("hands a replayed dead letter to its key's owner, once", function()
    local app = new_app(3)
    local hosts = { app:run(counter()), app:run(counter()) }
    app:send(of_key("a", "a1", "bad2", "a3"))
    app:wait_dead_letters(1)
    app:open("mend")
    local replay = neap.command {
      "dlq",
      "replay",
      app.dead_letter_topic,
      "--brokers",
      kafka.BROKERS,
      "--schedules-topic",
      app.schedules,
    }
    assert.equal(0, replay.code, replay.errors)
    assert.equal("a1=1 a3=2 bad2=3", counts(app, 3))
    kafka.wait_caught_up(app.retry_group, app.retry_topic)
    hosts[1]:stop()
    hosts[2]:stop()

    -- As if the worker that forwarded it had died before it committed.
    local forwarded = list.where(
      kafka.read(app.state_topic),
      "key",
      wait.till("the forward", function()
        for _, record in ipairs(kafka.read(app.state_topic)) do
          if record.key:find("^w/") then
            return record.key
          end
        end
      end)
    )[1]
    kafka.produce(
      app.state_topic,
      { { key = forwarded.key, value = forwarded.value, partition = forwarded.partition } }
    )
    app:run(counter()):wait_for("the repeat to be removed", function()
      local records = list.where(kafka.read(app.state_topic), "key", forwarded.key)
      return records[#records].value == nil
    end)
    assert.equal("a1=1 a3=2 bad2=3", counts(app, 3))
  end)

  it("keeps a due timer until a reload gives it a handler", function()
    local app = new_app()
    local folder = app:folder(counter())
    local host = neap.run(folder):ready()
    app:send { { id = "t", key = "a", type = "timer", subject = "ring" } }
    assert.equal("ring", host:wait_log("has no handler").timer)
    local found = json.decode(state_command("get", app.group, "a", "--json").output)
    assert.same({ { count = 1 }, "ring" }, { found.state, found.timers[1].name })

    local handled = counter()
      .. [[:on_timer("ring", function(timer, ctx)
      ctx:emit($out, { type = "count", id = timer.name, data = ctx.state, format = "ce_json" })
    end)]]
    assert(os.rename(app:folder(handled) .. "/main.lua", folder .. "/main.lua"))
    assert.equal("t=1 ring=1", counts(app, 2))
    assert.same({}, host:logs("partitions revoked"))
  end)

  it("counts a new ttl from when it is added", function()
    local app = new_app()
    local first = app:run(counter())
    app:send(of_key("a", "a1"))
    counts(app, 1)
    first:stop()
    local function saves()
      return list.where(kafka.read(app.state_topic), "key", "s/a")
    end
    app:run((counter():gsub("state = true", 'state = { ttl = "1ms" }')))
    wait.till("the state is deleted", function()
      local records = saves()
      return records[#records].value == nil
    end)
    assert.equal(3, #saves()) -- It was saved again, with the ttl, before that.
  end)

  it("commits nothing while a handler that has set a timer only waits", function()
    local app = new_app()
    local host =
      app:run((counter():gsub('await%("go"%)', 'ctx:set_timer("t", { delay = "1d" }) %0')))
    app:send(list.join(of_key("a", "slow1"), of_key("b", "b1")))
    counts(app, 1)
    for n = 2, 4 do
      host:status()
      app:send(of_key("b", "b" .. n))
      counts(app, n)
    end
    app:open("go")
    counts(app, 5)
    -- The first position, each event, and at most as many for the ends of the partition.
    assert.is_true(#list.where(kafka.read(app.state_topic), "key", "c/" .. app.topic) <= 7)
  end)

  it("shows state with neap state", function()
    local app = new_app(2)
    app:run(counter())
    app:send(list.join(of_key("a", "a1", "a2"), of_key("b\n", "b1")))
    counts(app, 3)
    assert.equal('{"count":2}', state_command("get", app.group, "a").output)
    assert.matches('\nb\\n +%d +%S+ +0 +{"count":1}', state_command("list", app.group).output)
    assert.matches("the first 1 key", state_command("list", app.group, "--limit", "1").errors)
    local missing = state_command("get", app.group, "z")
    assert.same({ 1, "" }, { missing.code, missing.output })
    local nobody = state_command("list", "nobody")
    assert.matches("no topic nobody.__state", nobody.errors)
    assert.equal(2, nobody.code)
    assert.equal(2, state_command("get", app.group).code)
  end)

  it("shows a key that is not text, and both halves of one that is split", function()
    local app = new_app(2)
    app:run(counter())
    app:send {
      { id = "0", key = "a", partition = 0 },
      { id = "1", key = "a", partition = 1 },
      { id = "2", key = "\255" },
    }
    counts(app, 3)
    local split = state_command("get", app.group, "a", "--json")
    assert.same({ 1, 2 }, { split.code, #split:reports() })
    assert.matches("split between 2 partitions", split.errors)
    assert.equal(1, #state_command("list", app.group, "--json"):reports { key_base64 = "/w==" })
  end)

  it("has neap lag fail for a group that is stuck before its first commit", function()
    local app = new_app()
    app.out = scratch.name("missing")
    app:send(of_key("a", "a1"))
    local host = app:start(counter())
    host:wait_report { ran = "a1" }
    local lag = neap.command { "lag", app.group, "--max", "0", "--brokers", kafka.BROKERS }
    assert.equal(1, lag.code, lag.output)
    host:kill()
  end)

  it("puts a batch's emits, delayed emits and cancels in its transaction", function()
    local app = new_app(2)
    app:run [[
      local out = neap.sink { topic = $out }
      neap.subscribe({ group = $group, topics = { $topic }, exactly_once = true })
        :batch({ size = 4, wait = "1m" }, function(batch, ctx)
          for i, event in ipairs(batch) do
            ctx.records[i]:emit($out, { type = "t", id = event.id, delay = 0.3 })
          end
          ctx:cancel("2")
          ctx:emit(out, { type = "t", id = "whole" })
        end)
    ]]
    app:send(events.numbered(4, function(n)
      return { partition = n % 2 }
    end))
    assert.same({ "1", "3", "4", "whole" }, list.sorted(events.ids(kafka.wait_records(app.out, 4))))
    -- Each of the schedules topic's partitions ends in a transaction's marker.
    assert.is_true(kafka.end_offsets(app.out)[0] > 4)
  end)

  it("waits for members without it to leave a running group", function()
    local app = new_app(2)
    local plain = app:run [[
      neap.subscribe { group = $group, topics = { $topic } }:on("*", function(event)
        report { ran = event.id }
      end)
    ]]
    local new = app:run(counter())
    new:wait_log("members without exactly_once")
    app:send(list.join(of_key("a", "a1"), of_key("b", "b1")))
    app:wait_caught_up()
    plain:stop()
    app:send(of_key("a", "a2"))
    assert.equal("a2=1", counts(app, 1))
    assert.same({ "a2" }, list.pluck(new:reports(), "ran"))
  end)

  for name, properties in pairs {
    ["an eager assignor"] = { ["partition.assignment.strategy"] = "roundrobin" },
    ["the consumer protocol"] = { ["group.protocol"] = "consumer" },
  } do
    it("keeps two topics together, and repeats nothing in a rebalance, with " .. name, function()
      local app = new_app(3)
      app:add_topic("other", 3)
      local both = counter():gsub("{ $topic }", "{ $topic, $other }")
      local function send(prefix)
        for _, topic in ipairs { app.topic, app.other } do
          app:send(
            events.numbered(300, function(n)
              return { id = prefix .. topic .. n, key = "k" .. n % 10 }
            end),
            topic
          )
        end
      end
      local first = app:run(both, { properties = properties })
      send("a")
      local second = app:start(both, { properties = properties })
      send("b")
      second:wait_log("partitions assigned")
      send("c")
      first:stop()
      assert.equal(10, select(2, counts(app, 1800):gsub("=180", "")))
      second:stop()
      assert.equal(1800, #first:reports() + #second:reports())
    end)
  end

  describe("stops, and says why,", function()
    local function wait_fault(host, pattern)
      assert.matches(pattern, host:wait_log("computes nothing wrong").cause)
      host:wait_status("the fault", function(status)
        local subscription = status.workers[1] and status.workers[1].subscriptions[1]
        return not status.ready and subscription and subscription.error
      end)
    end

    it("while its topics have unequal partition counts", function()
      local app = new_app(2)
      app:add_topic("other", 3)
      local host = app:start((counter():gsub("{ $topic }", "{ $topic, $other }")))
      wait_fault(host, "has 2 partitions and .* has 3.*add partitions")
      kafka.add_partitions(app.topic, 3)
      host:ready()
    end)

    it("when a source gains partitions, and after a restart too", function()
      local app = new_app(2)
      local host = app:run(counter())
      app:send(of_key("a", "a1"))
      counts(app, 1)
      kafka.add_partitions(app.topic, 3)
      app:send { { id = "moved", key = "a", partition = 1 - kafka.place({ "a" }, 2)[1] } }
      wait_fault(host, "kept for 2 partitions and the topics have 3")
      host:stop()
      wait_fault(app:start(counter()), "keys have moved")
      assert.equal("a1=1", counts(app, 1))
    end)

    it("when its state topic is deleted, until the group is too", function()
      local app = new_app()
      local host = app:run(counter())
      app:send(of_key("a", "a1"))
      counts(app, 1)
      kafka.delete_topic(app.state_topic)
      wait_fault(host, "was deleted with the group's state")
      host:stop()
      kafka.delete_group(app.group)
      app:run(counter())
      assert.equal("a1=1 a1=1", counts(app, 2))
    end)

    it("when a new state topic has only what was written last, but not when it has all", function()
      local app = new_app()
      local host = app:run(counter())
      app:send(of_key("a", "a1"))
      counts(app, 1)
      host:stop()
      local records = tablex.imap(function(record)
        return { key = record.key, value = record.value }
      end, kafka.read(app.state_topic))
      kafka.delete_topic(app.state_topic)
      kafka.create_topic(app.state_topic, 1, { ["cleanup.policy"] = "compact" })
      kafka.produce(app.state_topic, list.where(records, "key", "c/" .. app.topic))
      host = app:start(counter())
      wait_fault(host, "was deleted with the group's state")
      host:stop()

      kafka.produce(app.state_topic, records)
      app:run(counter())
      app:send(of_key("a", "a2"))
      assert.equal("a1=1 a2=2", counts(app, 2))
    end)

    it("when its state topic would delete state by age", function()
      local app = new_app()
      app:add_topic("state_topic", 1)
      wait_fault(app:start(counter()), "would lose data.*cleanup.policy=compact")
    end)

    it("at a record in the log that is not neap's, until that is removed", function()
      local app = new_app()
      app:run(counter()):stop()
      kafka.produce(app.state_topic, { { key = "s/a", value = "foreign" } })
      local host = app:start(counter())
      assert.matches("offset %d+ cannot be read", host:wait_log("cannot be restored").cause)
      kafka.produce(app.state_topic, { { key = "s/a" } })
      host:ready()
    end)
  end)
end)
