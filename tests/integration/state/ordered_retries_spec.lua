-- Ordered retries on Kafka. What needs no broker is in tests/apps/state.
local App = require("support.app")
local events = require("support.events")
local json = require("dkjson")
local kafka = require("support.kafka")
local list = require("support.list")
local metrics = require("support.metrics")
local neap = require("support.neap")
local scratch = require("support.scratch")

-- An event of the type "bad" fails until the gate "mend" is open.
local function script(options)
  return ([[
    neap.subscribe {
      group = $group, topics = { $topic }, max_attempts = false,
      backoff = { min = 0.2, max = 0.2 }, %s
    }:on("*", function(event, ctx)
      if event.type == "bad" and not os.rename($gates .. "mend", $gates .. "mend") then
        report { failed = event.id, attempt = ctx.attempt }
        return neap.retry()
      end
      report {
        done = true, id = event.id, key = ctx.key, attempt = ctx.attempt, offset = ctx.offset,
      }
    end)
  ]]):format(options or "")
end

local function done(host, key)
  return list.pluck(host:reports { done = true, key = key }, "id")
end

local function wait_done(host, count)
  host:wait_for(count .. " events", function()
    return #done(host) >= count
  end)
end

local ONE_BAD_KEY = {
  { id = "a1", key = "a", type = "bad" },
  { id = "b1", key = "b" },
  { id = "a2", key = "a" },
  { id = "b2", key = "b" },
  { id = "a3", key = "a" },
}

describe("ordered retries", function()
  it("pass their specs", function()
    local result = neap.command({ "test", "tests/apps/state" })
    assert.equal(0, result.code, result.output)
  end)

  for _, ordering in ipairs { "partition", "key" } do
    it("hold one key by default, while others and the commit go on, by " .. ordering, function()
      local app = App.new()
      local host = app:run(script(("ordering = %q"):format(ordering)))
      app:send(ONE_BAD_KEY)
      app:wait_caught_up()
      assert.same({ "b1", "b2" }, done(host))

      local labels = ('{group="%s",topic="%s",partition="0"}'):format(app.group, app.topic)
      metrics.wait(host, { ["neap_waiting_events" .. labels] = 3 })
      host:wait_for("neap lag to show them", function()
        local lag = neap.command { "lag", app.group, "--json", "--brokers", kafka.BROKERS }
        return json.decode(lag.output).waiting == 3
      end)

      app:open("mend")
      wait_done(host, 5)
      assert.same({ "a1", "a2", "a3" }, done(host, "a"))
      assert.same({ 0, 2, 4 }, list.pluck(host:reports { done = true, key = "a" }, "offset"))
      app:wait_waiting(host, 0)
      assert.equal("compact", kafka.describe(app.group .. ".__state").config["cleanup.policy"])
    end)
  end

  it("share a lane with the records that follow, and both are committed", function()
    local app = App.new()
    local host = app:run [[
      neap.subscribe {
        group = $group, topics = { $topic }, max_attempts = false,
        backoff = { min = 0.2, max = 0.2 },
      }:on("*", function(event)
        if event.type == "bad" then
          if not os.rename($gates .. "mend", $gates .. "mend") then return neap.retry() end
          report { running = event.id }
          await("go")
        end
        report { done = true, id = event.id }
      end)
    ]]
    app:send { { id = "a1", key = "a", type = "bad" } }
    -- Until the group's first failure has made the state log, attempts are made in place.
    app:wait_waiting(host, 1)
    app:open("mend")
    host:wait_report { running = "a1" }
    app:send { { id = "b1", key = "b" } }
    host:wait_partition(app.topic, 0, "b1 has come", function(partition)
      return partition.open == 1 and partition.lag == 1
    end)
    app:open("go")
    wait_done(host, 2)
    assert.same({ "a1", "b1" }, done(host))
    app:wait_caught_up()
    host:wait_partition(app.topic, 0, "nothing is left", function(partition)
      return partition.open == 0 and partition.waiting == 0
    end)
  end)

  it("cost a group that never fails no topic", function()
    local app = App.new()
    local host = app:run(script())
    app:send(events.numbered(3))
    app:wait_caught_up()
    assert.is_nil(host:status().workers[1].subscriptions[1].state_log)
    assert.is_false(kafka.exists(app.group .. ".__state"))
    assert.is_false(kafka.exists(app.retry_topic))
  end)

  it("keep their attempts and order across a crash, with or without the local copy", function()
    local app = App.new()
    local options =
      { properties = App.MORTAL.properties, flags = { ["state-dir"] = scratch.folder() } }
    local first = app:run(script(), options)
    app:send(ONE_BAD_KEY)
    first:wait_report { failed = "a1", attempt = 4 }
    first:stop()

    local second = app:run(script(), options)
    assert.same({}, second:logs("restoring state"))
    app:send { { id = "a4", key = "a" } }
    app:wait_caught_up()
    assert.is_true(second:wait_report({ failed = "a1" }).attempt > 4)
    second:kill()

    app:open("mend")
    local third = app:run(script(), App.MORTAL)
    wait_done(third, 4)
    assert.same({ "a1", "a2", "a3", "a4" }, done(third))
    assert.equal(0, third:logs("restoring state")[1].from)
  end)

  it("end a key in the right state when its records come again", function()
    local app = App.new()
    local first = app:run(script())
    app:send { { id = "a0", key = "a" } }
    app:send(ONE_BAD_KEY)
    app:wait_caught_up()
    first:stop()

    kafka.commit(app.group, app.topic, 0) -- As a crash before the commit would leave it.
    local second = app:run(script())
    app:wait_caught_up()
    app:open("mend")
    wait_done(second, 6)
    app:wait_waiting(second, 0)
    assert.same({ "a0", "a1", "a2", "a3" }, done(second, "a"))
  end)

  it("do not overtake earlier records that come again, however late those come", function()
    local app = App.new()
    local busy = script():gsub('if event.type == "bad"', 'if ctx.key == "x" then return end %0')
    local first = app:run(busy)
    app:send(events.numbered(15000, function()
      return { key = "x" }
    end))
    app:send { { id = "a0", key = "a" } }
    app:send(ONE_BAD_KEY)
    app:wait_caught_up()
    first:stop()

    kafka.commit(app.group, app.topic, 0)
    app:open("mend")
    local second = app:run(busy)
    app:wait_caught_up()
    app:wait_waiting(second, 0)
    assert.same({ "a0", "a1", "a2", "a3" }, done(second, "a"))
  end)

  it("wait for a record that is being written between two that are in the log", function()
    local app = App.new()
    local once = [[
      neap.subscribe { group = $group, topics = { $topic } }:on("*", function(event, ctx)
        if event.type == "bad" and ctx.attempt == 1 then return neap.retry { delay = 5 } end
        report { done = true, id = event.id, key = ctx.key }
      end)
    ]]
    local first = app:run(once)
    app:send(ONE_BAD_KEY)
    app:wait_caught_up()
    first:stop()

    -- As a crash can leave it: a2 is neither in the log nor committed. Its write is then slow.
    local log = app.group .. ".__state"
    kafka.produce(log, { { key = kafka.read(log)[2].key, partition = 0 } })
    kafka.commit(app.group, app.topic, 0)
    local second = app:run(once, { properties = { ["linger.ms"] = 5000 } })
    app:wait_caught_up()
    app:wait_waiting(second, 0)
    local ids = done(second, "a")
    assert.same({ "a2", "a3" }, { ids[#ids - 1], ids[#ids] })
  end)

  it("go on after the options have changed, and so do retries from before", function()
    local app = App.new()
    local durable = app:run(script('retry = "durable"'))
    app:send { { id = "old", key = "o", type = "bad" } }
    durable:wait_report { failed = "old" }
    durable:stop()

    local ordered = app:run(script())
    app:send(ONE_BAD_KEY)
    app:wait_caught_up()
    ordered:wait_report { failed = "old" }
    ordered:stop()

    app:open("mend")
    local in_place = app:run(script('retry = "in_place"'))
    in_place:wait_report { done = true, id = "old" }
    in_place:wait_report { done = true, id = "a3" }
    assert.same({ "a1", "a2", "a3" }, done(in_place, "a"))
  end)

  it("wait in place where the topic may not be created, and say so", function()
    local app = App.new()
    app:run(script()):stop()
    local host = app:run(script(), { flags = { ["no-create-topics"] = true } })
    app:send(ONE_BAD_KEY)
    host:wait_report { failed = "a1", attempt = 3 }
    assert.matches("__state does not exist; create it", host:wait_log("no state log").cause)
    assert.same({}, done(host))
    app:open("mend")
    wait_done(host, 5)
    assert.same({ "a1", "b1", "a2", "b2", "a3" }, done(host))
  end)

  it("are reported lost if their topic was deleted while no host ran", function()
    local app = App.new()
    local first = app:run(script())
    app:send(ONE_BAD_KEY)
    app:wait_waiting(first, 3)
    first:stop()
    kafka.delete_topic(app.group .. ".__state")
    assert.equal(3, app:run(script()):wait_log("waiting events were deleted", "error").events)
  end)

  it("grow their topic when a source has grown", function()
    local app = App.new()
    local host = app:run(script())
    app:send { { id = "first", key = "a", type = "bad" } }
    app:wait_caught_up()
    kafka.add_partitions(app.topic, 2)
    app:send {
      { id = "bad", key = "b", type = "bad", partition = 1 },
      { id = "good", key = "c", partition = 1 },
    }
    host:wait_report { done = true, id = "good" }
    assert.equal(2, kafka.describe(app.group .. ".__state").partitions)
  end)

  it("follow their partitions to another worker, each topic's apart", function()
    local app = App.new { partitions = 2 }
    app:add_topic("other", 1)
    local both = script():gsub("{ $topic }", "{ $topic, $other }")
    local first = app:run(both)
    for _, place in ipairs { { app.topic, 0 }, { app.topic, 1 }, { app.other, 0 } } do
      local key = table.concat(place, "/")
      app:send({
        { id = "1", key = key, type = "bad", partition = place[2] },
        { id = "2", key = key, partition = place[2] },
      }, place[1])
    end
    app:wait_caught_up()
    kafka.wait_caught_up(app.group, app.other)
    local second = app:run(both)
    second:wait_report { attempt = nil }
    app:open("mend")
    first:wait_for("every event", function()
      return #done(first) + #done(second) >= 6
    end)
    first:stop()
    second:stop()
    assert.same({ ["1"] = 3, ["2"] = 3 }, list.tally(list.join(done(first), done(second))))
  end)
end)
