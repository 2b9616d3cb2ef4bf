-- Batches. What needs no broker is in tests/apps/batches.

local App = require("support.app")
local events = require("support.events")
local kafka = require("support.kafka")
local list = require("support.list")
local metrics = require("support.metrics")
local neap = require("support.neap")
local scratch = require("support.scratch")
local utils = require("pl.utils")
local wait = require("support.wait")

-- Reports the ids of each batch before `body` and after it.
local function script(options, body)
  return ([[
    neap.subscribe { group = $group, topics = { $topic } }:batch({ %s }, function(events, ctx)
      local ids = {}
      for i, event in ipairs(events) do ids[i] = event.id end
      report { began = ids }
      %s
      report { ended = ids }
    end)
  ]]):format(options, body or "")
end

local function batches(host, field)
  local found = {}
  for _, report in ipairs(host:reports()) do
    found[#found + 1] = report[field]
  end
  return found
end

local function ids(host, field)
  return list.join(unpack(batches(host, field)))
end

local function wait_batches(host, field, count)
  host:wait_for(("%d batches have %s"):format(count, field), function()
    return #batches(host, field) >= count
  end)
end

local function in_two(n)
  return { partition = n % 2 }
end

describe("batches", function()
  it("keep the promises of their specs in memory", function()
    local result = neap.command({ "test", "tests/apps/batches", "--log-level", "error" })
    assert.equal(0, result.code, result.output .. result.errors)
    assert.matches("%d%d successes / 0 failures / 0 errors", result.output)
  end)

  it("are listed by neap check, which refuses them beside routes", function()
    local function check(calls)
      local source = 'require("neap").subscribe { group = "g", topics = "t" }' .. calls
      return neap.command({ "check", scratch.folder { ["main.lua"] = source } })
    end
    assert.matches(
      "batches of 10 or 1s +partition +in_place",
      check(":batch({ size = 10 }, print)").output
    )
    for _, calls in ipairs({
      ':batch({}, print):on("*", print)',
      ':on("*", print):batch({}, print)',
    }) do
      local result = check(calls)
      assert.equal(2, result.code)
      assert.matches("main.lua:1: .*another group", result.errors)
    end
  end)

  it("commit nothing that kill -9 or a stop finds unfinished, or with an unwritten emit", function()
    local app = App.new()
    app.out = scratch.name("out")
    local source = script(
      "size = 5, wait = '1h'",
      [[
      if ids[1] == "6" then ctx:emit($out, { type = "t" }) end
      if ids[1] == "11" then await("go") end
    ]]
    )
    app:send(events.numbered(17))
    local first = app:start(source, { properties = { ["session.timeout.ms"] = 2000 } })
    wait_batches(first, "began", 3)
    first:wait_partition(app.topic, 0, "the emit holds the commit", function(partition)
      return partition.committed == 5 and partition.held_by
    end)
    first:kill()

    app:add_topic("out")
    app:open("go")
    local second = app:start(source)
    wait_batches(second, "ended", 2)
    metrics.wait(second, { [('neap_batch_size_sum{group="%s"}'):format(app.group)] = 10 })
    second:stop()
    assert.same(
      { { "6", "7", "8", "9", "10" }, { "11", "12", "13", "14", "15" } },
      batches(second, "began")
    )
    assert.equal(15, app:committed())
    assert.equal(1, #kafka.read(app.out))
  end)

  it("send an event's own emits only if it acks, and hold only its commit for them", function()
    local app = App.new { partitions = 2 }
    app:add_topic("out")
    app.missing = scratch.name("missing")
    app:send(events.numbered(4, in_two))
    local host = app:run [[
      neap.subscribe { group = $group, topics = { $topic } }:batch({ size = 4, wait = "1h" },
        function(events, ctx)
          local verdicts = {}
          for i, event in ipairs(events) do
            ctx:emit(event.id == "3" and $missing or $out, event)
            verdicts[i] = event.id == "2" and neap.reject() or nil
          end
          return verdicts
        end)
    ]]
    host:wait_partition(app.topic, 0, "is committed", function(partition)
      return partition.committed == 2
    end)
    host:wait_partition(app.topic, 1, "is held by the emit", function(partition)
      return partition.committed == 1 and partition.held_by
    end)
    assert.same({ "1", "4" }, list.sorted(events.ids(kafka.read(app.out))))
    app:add_topic("missing")
    app:wait_caught_up()
  end)

  it("are cancelled when a rebalance takes one of their partitions, and lose nothing", function()
    local app = App.new { partitions = 2 }
    app:send(events.numbered(20, in_two))
    local first = app:start(
      script(
        "size = 20, wait = '2s'",
        [[
        assert(ctx.records[1].attempt == 1)
        if #events == 20 then await("never") end
      ]]
      ),
      { flags = { ["drain-timeout"] = "200ms" } }
    )
    wait_batches(first, "began", 1)
    local second = app:start(script("wait = '50ms'"))
    app:wait_caught_up()
    wait_batches(first, "ended", 1)
    wait_batches(second, "ended", 1)
    assert.same({ 20, 10 }, { #batches(first, "began")[1], #ids(first, "ended") })
    local all = list.join(ids(first, "ended"), ids(second, "ended"))
    assert.same(list.sorted(list.pluck(events.numbered(20), "id")), list.sorted(all))
    assert.same({}, first:logs("handler failed"))
    first:stop()
  end)

  it("keep their lanes through reloads to and from single events", function()
    local app = App.new()
    local dir = app:folder(script("size = 3, wait = '1h'", 'await("first")'))
    local flags = { ["no-watch"] = true, ["schedules-topic"] = app.schedules }
    local host = neap.run(dir, { flags = flags }):ready()
    local function reload(source)
      local before = host:status().workers[1].versions[1]
      scratch.write(dir .. "/main.lua", assert(utils.readfile(app:folder(source) .. "/main.lua")))
      host:send("sighup")
      host:wait_status("the worker has switched", function(status)
        return status.workers[1].versions[1] ~= before
      end)
    end
    app:send(events.numbered(7))
    wait_batches(host, "began", 1)
    reload [[
      local sub = neap.subscribe { group = $group, topics = { $topic }, retry = "in_place" }
      sub:on("*", function(event)
        report { began = { event.id } }
        if event.id == "5" then await("second") end
        report { ended = { event.id } }
      end)
    ]]
    assert.equal(1, #batches(host, "began"))
    app:open("first")
    wait_batches(host, "began", 3)
    reload(script("size = 2, wait = '1h'"))
    app:open("second")
    wait_batches(host, "ended", 4)
    assert.same({ { "1", "2", "3" }, { "4" }, { "5" }, { "6", "7" } }, batches(host, "ended"))
    host:stop()
    assert.equal(7, app:committed())
  end)

  it("cost only the event that crashes a worker, or that breaks a limit", function()
    local app = App.new { partitions = 2 }
    app:send(events.numbered(12, function(n)
      return { partition = n % 2, key = tostring(n) }
    end))
    local source = script(
      "size = 12, wait = '500ms'",
      [[
      for _, id in ipairs(ids) do
        if id == "7" then require("ffi").cast("int *", 8)[0] = 1 end
        if id == "hog" then local text = "x" while true do text = text .. text end end
      end
    ]]
    ):gsub("topics =", "max_attempts = 1, topics =")
    local host = app:start(source, {
      flags = { ["script-memory"] = "16MiB", ["script-stall"] = "1m" },
      properties = { ["session.timeout.ms"] = 2000 },
      env = { ASAN_OPTIONS = (os.getenv("ASAN_OPTIONS") or "") .. ":handle_segv=0" },
    })
    assert.matches("killed by signal 11", kafka.header(app:wait_dead_letter("7"), "neap-error"))
    app:wait_caught_up()

    app:send(events.numbered(5, function(n)
      return { id = n == 3 and "hog" or "good-" .. n, key = "second-" .. n, partition = 0 }
    end))
    assert.matches("script%-memory", kafka.header(app:wait_dead_letter("second-3"), "neap-error"))
    app:wait_caught_up()
    assert.equal(2, #kafka.read(app.dead_letter_topic))
    wait.till("every other event is reported as handled", function()
      local count = 0
      for _ in pairs(list.tally(ids(host, "ended"))) do
        count = count + 1
      end
      return count == 15
    end)
  end)
end)
