-- neap lag.

local App = require("support.app")
local events = require("support.events")
local kafka = require("support.kafka")
local list = require("support.list")
local neap = require("support.neap")
local scratch = require("support.scratch")
local tablex = require("pl.tablex")
local wait = require("support.wait")

local function lag(...)
  return neap.command { "lag", "--brokers", kafka.BROKERS, ... }
end

local function in_partition(partition, count)
  return events.numbered(count, function()
    return { partition = partition }
  end)
end

describe("neap lag", function()
  it("shows each partition of a running group and of its retries, and leaves it be", function()
    local app = App.new { partitions = 2 }
    app:add_topic("retry_topic")
    app:send(in_partition(1, 3))
    app:send(events.numbered(2), app.retry_topic)
    local host = app:run [[
      neap.subscribe { group = $group, topics = { $topic } }:on("*", function(event)
        if event.id ~= "quick" then await("go") end
      end)
    ]]
    app:send(list.join({ { id = "quick", partition = 0 } }, in_partition(0, 150)))
    host:wait_for("the first is committed", function()
      return app:committed() == 1
    end)
    local members = kafka.wait_members(app.group, 1)
    kafka.wait_members(app.retry_group, 1)

    local result = lag(app.group, "--json", "--max", "155")
    assert.equal(0, result.code, result.errors)
    local function row(topic, partition, last, behind)
      local reader = topic == app.topic and app.group or app.retry_group
      return {
        group = app.group,
        topic = topic,
        partition = partition,
        committed = kafka.committed(reader, topic)[partition],
        ["end"] = last,
        lag = behind,
        waiting = 0,
        retry = topic == app.retry_topic,
      }
    end
    local rows =
      { row(app.topic, 0, 151, 150), row(app.topic, 1, 3, 3), row(app.retry_topic, 0, 2, 2) }
    assert.same(rows, result:reports())

    local over = lag(app.group, app.scheduler_group, "--max", "154")
    assert.equal(1, over.code)
    assert.equal(("neap: %s has a lag of 155, above 154"):format(app.group), over.errors)
    assert.matches("^GROUP +TOPIC +PARTITION +COMMITTED +END +LAG +WAITING$", over.stdout[1])
    assert.matches(" 0 +1 +151 +150 +0$", over.stdout[2])
    assert.equal(4, #over.stdout)

    assert.same(members, kafka.members(app.group))
    assert.same({}, host:logs("partitions revoked"))
    app:open("go")
  end)

  it("counts neither transaction markers nor deleted records", function()
    local app = App.new { partitions = 3 }
    app:send { { id = "first", partition = 0 } }
    local host = app:run [[
      neap.subscribe { group = $group, topics = { $topic } }:on("*", function() end)
    ]]
    app:wait_caught_up()
    host:stop()
    kafka.produce(app.topic, tablex.imap(events.record, in_partition(0, 2)), "abort")
    app:send(in_partition(1, 5))
    kafka.delete_records(app.topic, 1, 3)
    app:send(in_partition(2, 1))
    wait.till("the marker is written", function()
      return kafka.end_offsets(app.topic)[0] == 4
    end)

    local rows = lag(app.group, "--json"):reports { topic = app.topic }
    assert.same({ 4, 5, 1 }, list.pluck(rows, "end"))
    assert.same({ 0, 2, 1 }, list.pluck(rows, "lag"))
  end)

  it("names a group that does not exist, and a limit that is no number", function()
    local name = scratch.name("nobody")
    local result = lag(name)
    assert.equal(1, result.code)
    assert.matches(('there is no group "%s"'):format(name), result.errors, 1, true)
    result = lag("--max", "many")
    assert.equal(2, result.code)
    assert.matches("--max must be a whole number", result.errors, 1, true)
  end)
end)
