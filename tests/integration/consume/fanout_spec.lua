-- Broadcasts, listed partitions, placement, and the moderation example.

local App = require("support.app")
local events = require("support.events")
local json = require("dkjson")
local kafka = require("support.kafka")
local list = require("support.list")
local neap = require("support.neap")
local scratch = require("support.scratch")
local tablex = require("pl.tablex")
local utils = require("pl.utils")

local HEAD = 'local neap = require "neap"\n'

-- Returns a ready host, and a function that gives it another script and waits for the switch.
local function run(app, script, flags)
  local dir = app:folder(script)
  flags = tablex.union({ ["no-watch"] = true, role = "handlers" }, flags or {})
  local host = neap.run(dir, { flags = flags }):ready()
  return host,
    function(new_script)
      local before = host:status().scripts.version
      local source = assert(utils.readfile(app:folder(new_script) .. "/main.lua"))
      scratch.write(dir .. "/main.lua", source)
      host:send("sighup")
      host:wait_status("every worker has switched", function(status)
        return #tablex.filter(status.workers, function(worker)
          return worker.versions[1] == before
        end) == 0
      end)
    end
end

local function ids(reports)
  return list.sorted(list.pluck(reports, "id"))
end

describe("with no broker", function()
  it("refuses options that contradict each other, at their line", function()
    for options, message in pairs {
      ['broadcast = true, group = "g"'] = "a broadcast has no group",
      ["broadcast = true, partitions = { 0 }"] = "a broadcast reads every partition",
      ['broadcast = true, start = "earliest"'] = 'a broadcast starts at "latest"',
      ['broadcast = true, retry = "durable"'] = "with broadcast, events are retried only in place",
      ['broadcast = "yes"'] = "broadcast must be a boolean",
      ['group = "g", name = "n"'] = "name is for broadcasts",
      ["partitions = { 0 }"] = "a subscription needs a group",
      ['group = "g", partitions = {}'] = "partitions must list at least one",
      ['group = "g", partitions = { -1 }'] = "each of partitions must be a whole number",
      ['group = "g", partitions = { 0 }, retry_topic = "r"'] = "with partitions, events are",
    } do
      local script = ('%sneap.subscribe { topics = "t", %s }'):format(HEAD, options)
      local result = neap.command({ "check", scratch.folder { ["a.lua"] = script } })
      assert.equal(2, result.code, options)
      assert.matches("a.lua:2: " .. message, result.errors, 1, true)
    end
  end)

  it("refuses two broadcasts that a reload could take for each other", function()
    local line = 'neap.subscribe { broadcast = true, topics = "t" }:on("*", print)\n'
    local result = neap.command({ "check", scratch.folder { ["a.lua"] = HEAD .. line:rep(2) } })
    assert.equal(2, result.code)
    assert.matches("a.lua:3: the broadcast at .*a.lua:2 .* give this one a name", result.errors)
  end)

  it("lists both kinds, and runs them in specs", function()
    local dir = scratch.folder {
      ["a.lua"] = HEAD .. [[
        local function note(event, ctx)
          if event.type == "fail" then error("broken") end
          ctx:emit("out", { type = ctx.group })
        end
        neap.subscribe { broadcast = true, topics = "a", max_attempts = 2 }:on("*", note)
        neap.subscribe { broadcast = true, name = "n", topics = "a", max_attempts = 2 }
          :on("*", note)
        neap.subscribe { group = "g", topics = "b", partitions = { 3, 0, 3 } }:on("*", note)
      ]],
      ["a_spec.lua"] = [[
        it("holds", function()
          local app = require("neap.testing").load()
          assert.same({ { kind = "ack" }, { kind = "ack" } }, { app:deliver("a", { type = "t" }) })
          assert.equal("ack", app:deliver("b", { type = "t", partition = 3 }).kind)
          assert.is_nil(app:deliver("b", { type = "t", partition = 1 }))
          assert.equal("retry", app:deliver("a", { type = "fail" }).kind)
          assert.same({}, app:scheduled())
          app:advance("1h")
          assert.same({}, app:dead_letters())
          assert.equal(3, #app:published("out"))
        end)
      ]],
    }
    local result = neap.command({ "test", dir })
    assert.equal(0, result.code, result.output .. result.errors)
    assert.matches("event dropped", result.errors)

    local listed = tablex.imap(json.decode, neap.command({ "check", dir, "--json" }).stdout)
    assert.same({ "broadcast:a", "n", "g" }, list.pluck(listed, "group"))
    assert.is_true(listed[1].broadcast)
    assert.same({ 0, 3 }, listed[3].partitions)
  end)

  it("finds a key's partition as the Java client does", function()
    local keys = { "", "é", "日本語", "12345678901234" }
    for n = 1, 200 do
      keys[#keys + 1] = ("k"):rep(n % 9) .. n
    end
    local script = ([[
      local keys = neap.json.decode(%q)
      keys[4] = 12345678901234
      for i, key in ipairs(keys) do keys[i] = neap.partition_for(key, 50) end
      print(neap.json.encode(keys))
    ]]):format(json.encode(keys))
    local result = neap.command({ "check", scratch.folder { ["a.lua"] = HEAD .. script } })
    assert.same(kafka.place(keys, 50), (json.decode(result.stdout[1])))
  end)

  it("passes the moderation example's specs", function()
    local result = neap.command({ "test", "scripts/moderation" })
    assert.equal(0, result.code, result.output .. result.errors)
  end)
end)

describe("key = false", function()
  it("deals a burst out exactly evenly in each topic, under any partitioner", function()
    local app = App.new { partitions = 4 }
    app:add_topic("other", 2)
    app
      :run(
        [[
        neap.on_start(function()
          for _ = 1, 12 do
            assert(neap.publish($topic, { type = "t", key = false }))
            assert(neap.publish($other, { type = "t", key = false }))
          end
          report { done = true }
        end)
      ]],
        { flags = { role = "handlers" }, properties = { partitioner = "consistent" } }
      )
      :wait_report { done = true }
    assert.same({ [0] = 3, 3, 3, 3 }, kafka.end_offsets(app.topic))
    assert.same({ [0] = 6, 6 }, kafka.end_offsets(app.other))
  end)
end)

describe("a broadcast", function()
  it("keeps its place through reloads, new partitions and a replaced topic", function()
    local app = App.new()
    app:add_topic("second")
    local function script(topics)
      return ([[
        neap.subscribe { broadcast = true, topics = { %s } }:on("*", function(event)
          report { id = event.id }
          if event.subject then await(event.subject) end
        end)
      ]]):format(topics)
    end
    app:send { { id = "before" } }
    local host, reload = run(app, script("$topic"))
    app:send { { id = "a", subject = "go" }, { id = "b" } }
    host:wait_report { id = "a" }
    reload(script("$topic --[[ changed ]]"))
    reload(script("$topic, $second"))
    app:send { { id = "c" } }
    app:open("go")
    host:wait_report { id = "c" }

    kafka.add_partitions(app.topic, 2)
    kafka.delete_topic(app.second)
    app:add_topic("second", 2)
    app:send { { id = "added", partition = 1 } }
    app:send({ { id = "replaced", partition = 1 } }, app.second)
    host:wait_reports(5)
    host:wait_log("topic replaced", "error")
    assert.is_true(host:status().workers[1].subscriptions[1].broadcast)
    host:stop()
    assert.same({ "a", "added", "b", "c", "replaced" }, ids(host:reports()))
    assert.same({}, kafka.committed("broadcast:" .. app.topic, app.topic))
  end)

  it("is fixed before the handlers of the version that adds it, and drains after them", function()
    local app = App.new()
    app:add_topic("answers")
    local host, reload = run(
      app,
      [[
        neap.subscribe { group = $group, topics = { $topic }, retry = "in_place" }
          :on("*", function()
            report { old = true }
            return neap.retry { delay = "1ms", count = false }
          end)
      ]]
    )
    app:send { { id = "question" } }
    host:wait_report { old = true }
    reload([[
      neap.subscribe { broadcast = true, topics = { $answers } }:on("*", function(event)
        neap.bus.publish("answer", event.id)
      end)
      neap.subscribe { group = $group, topics = { $topic } }:on("*", function()
        local answers = neap.bus.subscribe("answer")
        assert(neap.publish($answers, { type = "t", id = "at once" }))
        for _ = 1, 3 do report { id = answers:wait() } end
      end)
    ]])
    host:wait_report { id = "at once" }
    reload([[neap.subscribe { group = $group, topics = { $topic } }:on("*", neap.ack)]])
    app:send({ { id = "once removed" } }, app.answers)
    host:wait_report { id = "once removed" }
    host:send("sigterm")
    host:wait_status("the group is draining", function(status)
      return status.workers[1].subscriptions[1].state == "draining"
    end)
    app:send({ { id = "while draining" } }, app.answers)
    host:wait_exit(0)
    host:wait_report { id = "while draining" }
    assert.equal(1, app:committed())
  end)
end)

describe("listed partitions", function()
  local function script(partitions)
    return ([[
      neap.subscribe { group = $group, topics = { $topic }, partitions = { %s } }
        :on("*", function(event)
          report { id = event.id }
          if event.subject then await(event.subject) end
        end)
    ]]):format(partitions)
  end

  local function wait_shares(host, expected)
    host:wait_status("the workers read " .. json.encode(expected), function(status)
      local shares = tablex.imap(function(worker)
        local subscription = worker.subscriptions[1] or { partitions = {} }
        return list.sorted(list.pluck(subscription.partitions, "partition"))
      end, status.workers)
      return tablex.deepcompare(expected, shares)
    end)
  end

  it("are split among workers, move without overlap, and are waited for if missing", function()
    local app = App.new { partitions = 3 }
    local host, reload = run(app, script("2"), { workers = 2 })
    wait_shares(host, { { 2 }, {} })
    app:send {
      { id = "0", partition = 0 },
      { id = "1", partition = 1 },
      { id = "2a", partition = 2, subject = "go" },
      { id = "2b", partition = 2 },
    }
    host:wait_report { id = "2a" }
    reload(script("0, 2, 3"))
    host:wait_log("partition 3 of " .. app.topic .. " does not exist", "error")
    app:open("go")
    wait_shares(host, { { 0 }, { 2 } })
    assert.matches("it, or correct", host:status().workers[1].subscriptions[1].error, 1, true)

    kafka.add_partitions(app.topic, 4)
    app:send { { id = "3", partition = 3 } }
    host:wait_reports(4)
    assert.same({}, kafka.members(app.group))
    host:stop()
    assert.same({ "0", "2a", "2b", "3" }, ids(host:reports()))
    assert.same({ [0] = 1, [2] = 2, [3] = 1 }, kafka.committed(app.group, app.topic))
  end)

  it("say why they cannot commit while the group has members, and do once it has none", function()
    local app = App.new()
    app:add_topic("other")
    local member =
      run(app, [[neap.subscribe { group = $group, topics = $other }:on("*", neap.ack)]])
    local host = run(app, script("0"))
    app:send { { id = "a" } }
    host:wait_log("commits are refused while the group has ordinary members", "warn")
    member:stop()
    app:wait_caught_up()
    assert.same({ "a" }, ids(host:reports()))
  end)
end)

describe("the moderation example", function()
  it("completes the requests of two workers, wherever the answers land", function()
    local prefix = scratch.name("moderation")
    local commands = prefix .. ".commands"
    local results = prefix .. ".results"
    local host = neap.run("scripts/moderation", {
      flags = { workers = 2, role = "handlers" },
      env = { MODERATION_PREFIX = prefix, MODERATION_WAIT_SECONDS = "300" },
    })
    host:ready()
    kafka.wait_members(prefix, 2)
    local function produce(topic, type, count, fields)
      local batch = events.numbered(count, function(n)
        return tablex.union({ type = type }, fields(n))
      end)
      kafka.produce(prefix .. topic, tablex.imap(events.record, batch))
    end

    produce(".requests", "moderation_requested", 4, function(n)
      return { partition = n % 2, key = "k" .. n, data = { item_ids = { "i" .. n, "i" .. n + 4 } } }
    end)
    kafka.wait_records(commands, 8)
    produce(".deletions", "item_deleted", 8, function(n)
      return { partition = 0, data = { item_id = "i" .. n } }
    end)
    local decoded = tablex.imap(events.decode, kafka.wait_records(results, 4))
    assert.same({ moderation_completed = 4 }, list.tally(list.pluck(decoded, "type")))
    host:wait_status("each worker has heard every deletion", function(status)
      return #tablex.filter(status.workers, function(worker)
        return list.where(worker.subscriptions, "group", "deletions")[1].handled.ack == 8
      end) == 2
    end)
  end)
end)
