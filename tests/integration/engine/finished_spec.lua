-- Records that are settled behind one that is not: a commit lists them, so that none is repeated.

local App = require("support.app")
local events = require("support.events")
local kafka = require("support.kafka")
local list = require("support.list")
local metrics = require("support.metrics")
local neap = require("support.neap")
local scratch = require("support.scratch")

-- With this, a drain that waited for a record's retries would outlast the test's patience.
local PATIENT = { flags = { ["drain-timeout"] = "10m" } }

-- Events whose type has no open gate are retried in place, for ever.
local function script(options)
  return ([[
    local sub = neap.subscribe { group = $group, topics = { $topic }, retry = "in_place",
      max_attempts = false, backoff = { min = "20ms", max = "20ms" }, %s }
    sub:on("*", function(event)
      if event.type ~= "quick" and not os.rename($gates .. event.type, $gates .. event.type) then
        return neap.retry()
      end
      report { id = event.id }
    end)
  ]]):format(options or 'ordering = "key"')
end

local function stuck_first(count)
  return events.numbered(count, function(n)
    return { type = n == 1 and "stuck" or "quick", key = n == 1 and "stuck" or "k" .. n % 7 }
  end)
end

local function handled(...)
  local ids = {}
  for _, host in ipairs { ... } do
    ids = list.join(ids, list.pluck(host:reports(), "id"))
  end
  return list.tally(ids)
end

-- Lets the stuck events through, and returns the host that finishes the topic.
local function finish(app, source)
  app:open("stuck")
  local host = app:run(source or script())
  app:wait_caught_up()
  host:stop()
  return host
end

describe("behind a record that is retried in place", function()
  for _, ordering in ipairs { "key", "none" } do
    it("a stop neither waits nor repeats, when ordering is " .. ordering, function()
      local app, source = App.new(), script(("ordering = %q"):format(ordering))
      app:send(stuck_first(201))
      local first = app:run(source, PATIENT)
      first:wait_reports(200)
      first:stop()
      assert.equal(0, app:committed())
      assert.same(list.tally(list.numbers(201)), handled(first, finish(app, source)))
    end)
  end

  it("a rebalance neither waits nor repeats", function()
    local app = App.new { partitions = 2 }
    app:send(events.numbered(202, function(n)
      return { partition = n % 2, type = n <= 2 and "stuck" or "quick", key = "k" .. n }
    end))
    local first = app:run(script(), PATIENT)
    first:wait_reports(200)
    local second = app:run(script(), PATIENT)
    kafka.wait_members(app.group, 2, app.topic)
    app:open("stuck")
    app:wait_caught_up()
    first:stop()
    second:stop()
    assert.equal(1, #second:reports())
    assert.same(list.tally(list.numbers(202)), handled(first, second))
  end)

  it("a crash repeats nothing that a commit has listed", function()
    local app = App.new()
    app:send(stuck_first(201))
    local first = app:run(script(), App.MORTAL)
    first:wait_for("a commit lists all 200", function()
      return (kafka.commit_metadata(app.group, app.topic) or ""):find("finished=1:0:201:")
    end)
    first:kill()
    assert.same({ ["1"] = 1 }, handled(finish(app)))
  end)

  it("an owner passes on what it has inherited, with what it has done", function()
    local app = App.new()
    app:send(events.numbered(300, function(n)
      return { type = n == 1 and "stuck" or n % 3 == 0 and "later" or "quick", key = "k" .. n }
    end))
    local first = app:run(script(), PATIENT)
    first:wait_reports(199)
    first:stop()
    app:open("later")
    local second = app:run(script(), PATIENT)
    second:wait_reports(100)
    second:stop()
    assert.same(list.tally(list.numbers(300)), handled(first, second, finish(app)))
  end)

  it("batches repeat nothing either", function()
    local app = App.new()
    local source = [[
      neap.subscribe { group = $group, topics = { $topic }, ordering = "key", retry = "in_place",
        max_attempts = false }:batch({ wait = 0 }, function(batch)
        local verdicts = {}
        for index, event in ipairs(batch) do
          if event.type == "stuck" and not os.rename($gates .. "stuck", $gates .. "stuck") then
            verdicts[index] = neap.retry { delay = "20ms" }
          else
            report { id = event.id }
          end
        end
        return verdicts
      end)
    ]]
    app:send(stuck_first(201))
    local first = app:run(source, PATIENT)
    first:wait_reports(200)
    first:stop()
    assert.same(list.tally(list.numbers(201)), handled(first, finish(app, source)))
  end)

  it("each record gets its committed notice once", function()
    local app = App.new()
    local source = script()
      .. [[
      neap.intercept({ "committed" }, function(next)
        return function(ctx) report { committed = ctx.event.id } return next(ctx) end
      end)
    ]]
    app:send(stuck_first(21))
    local first = app:run(source, PATIENT)
    first:wait_reports(20)
    first:stop()
    local reports = list.join(first:reports(), finish(app, source):reports())
    local noticed = {}
    for _, report in ipairs(reports) do
      noticed[#noticed + 1] = report.committed
    end
    assert.same(list.tally(list.numbers(21)), list.tally(noticed))
  end)

  it("an operator who moves the group gets every record from there", function()
    local app = App.new()
    app:send(stuck_first(21))
    local first = app:run(script(), PATIENT)
    first:wait_reports(20)
    first:stop()
    kafka.commit(app.group, app.topic, 1, kafka.commit_metadata(app.group, app.topic))
    assert.equal(20, #finish(app):reports())
  end)
end)

describe("a record whose emit is not yet written", function()
  -- The scripts order by partition while the gate "key" is shut, and their sink has no broker
  -- while "reach" is. A missing topic would not do, since a reload reads its events again.
  local SOURCE = [[
    local ordering = os.rename($gates .. "key", $gates .. "key") and "key" or "partition"
    local can_reach = os.rename($gates .. "reach", $gates .. "reach")
    local out = neap.sink { topic = $out, brokers = not can_reach and $nowhere or nil }
    neap.subscribe { group = $group, topics = { $topic }, ordering = ordering }
      :on("*", function(event, ctx)
        if event.id == "a1" then ctx:emit(out, { type = "t" }) end
        report { id = event.id }
      end)
  ]]

  for _, is_reloaded in ipairs { false, true } do
    local when = is_reloaded and ", after a reload has changed the ordering" or ""
    it("is repeated with the later ones of its key, in order, and no others" .. when, function()
      local app = App.new()
      app:add_topic("out")
      app.nowhere = "127.0.0.1:" .. scratch.port()
      app:send { { id = "a1", key = "a" }, { id = "a2", key = "a" }, { id = "b1", key = "b" } }
      if not is_reloaded then
        app:open("key")
      end
      local folder = app:folder(SOURCE)
      local flags = { ["drain-timeout"] = "300ms", ["schedules-topic"] = app.schedules }
      local first = neap.run(folder, { flags = flags }):ready()
      first:wait_reports(3)
      if is_reloaded then
        local before = first:status().workers[1].versions[1]
        app:open("key")
        scratch.write(folder .. "/more.lua", "")
        first:wait_status("the worker has switched", function(status)
          return status.workers[1].versions[1] ~= before
        end)
      end
      first:stop()
      app:open("reach")
      assert.same({ "a1", "a2" }, list.pluck(finish(app, SOURCE):reports(), "id"))
    end)
  end
end)

describe("a hot key", function()
  it("leaves the room that it makes to the other keys, long before it is half done", function()
    local app = App.new()
    app:send(events.numbered(10020, function(n)
      return { key = n == 10010 and "other" or "hot" }
    end))
    app
      :run([[
        neap.subscribe { group = $group, topics = { $topic }, ordering = "key" }
          :on("*", function(event, ctx)
            if ctx.offset == 10009 then report { id = "other" } else neap.sleep(0.2) end
          end)
      ]])
      :wait_report { id = "other" }
  end)

  it("is named in /status and the metrics, and a stop repeats nothing", function()
    local COUNT = 40000 -- More than one commit can describe.
    local app = App.new()
    app:send(events.numbered(COUNT, function(n)
      local is_hot = n * 7919 % 101 < 30
      return { type = is_hot and "stuck" or "quick", key = is_hot and "hot" or "k" .. n % 500 }
    end))
    local first = app:run(script(), PATIENT)
    local held = first:wait_partition(app.topic, 0, "has a hot key", function(partition)
      return partition.hot_key and partition.hot_key.events > 7000
    end)
    assert.equal("hot", held.hot_key.key)
    local gauge = 'neap_partition_hot_key_events{group="%s",topic="%s",partition="0"}'
    gauge = gauge:format(app.group, app.topic)
    assert.is_true(metrics.read(first).values[gauge] > 7000)
    first:stop()
    assert.is_true(#first:reports() > 1000)

    app:open("stuck")
    local second = app:run(script())
    app:wait_caught_up()
    metrics.wait(second, { [gauge] = 0 })
    second:stop()
    assert.same(list.tally(list.numbers(COUNT)), handled(first, second))
  end)
end)
