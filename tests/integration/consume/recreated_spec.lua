-- Topics that are deleted and made again under a running host.

local App = require("support.app")
local events = require("support.events")
local kafka = require("support.kafka")
local metrics = require("support.metrics")
local uv = require("luv")
local wait = require("support.wait")

local SCRIPT = [[
  neap.subscribe { group = $group, retry = "durable", topics = { $topic } }
    :on("*", function(event, ctx)
    report { id = event.id, type = event.type }
    ctx:emit($out, { type = "caused" })
  end)
]]

local function numbered(count, type, partition)
  return events.numbered(count, function()
    return { type = type, partition = partition }
  end)
end

local function caught_up_host(options)
  local app = App.new()
  app:add_topic("out")
  local host = app:run(SCRIPT, options)
  app:send(numbered(10, "old"))
  app:wait_caught_up()
  return app, host
end

-- Runs `change` while the host's worker can see none of it.
local function unseen(host, change)
  local worker = host:status().workers[1].pid
  assert(uv.kill(worker, "sigstop"))
  change()
  assert(uv.kill(worker, "sigcont"))
end

local function replace(app, topic, batch)
  local partitions = kafka.describe(topic).partitions
  kafka.delete_topic(topic)
  kafka.create_topic(topic, partitions)
  app:send(batch, topic)
end

-- Records past the old position may come early, and then come again in their place.
local function wait_each(host, batch)
  for _, event in ipairs(batch) do
    host:wait_report { id = event.id, type = event.type }
  end
end

describe("a topic that is deleted and made again", function()
  it("is read from its start, when it is shorter and the host never saw it gone", function()
    local app, host = caught_up_host()
    unseen(host, function()
      replace(app, app.topic, numbered(3, "new"))
    end)
    host:wait_reports(3, { type = "new" })
    app:wait_caught_up()
  end)

  it("is reported and read from its start, when it has grown past the old position", function()
    local app = App.new()
    app:add_topic("other")
    local host = app:run [[
      neap.subscribe { group = $group, topics = { $topic, $other }, start = "latest" }
        :on("*", function(event) report { id = event.id, type = event.type } end)
    ]]
    app:send(numbered(10, "old"))
    app:send(numbered(2, "other"), app.other)
    host:wait_reports(12)
    app:wait_caught_up()
    local new = numbered(15, "new")
    unseen(host, function()
      replace(app, app.topic, new)
    end)
    wait_each(host, new)
    app:wait_caught_up()

    local line = host:wait_log("topic replaced", "error")
    assert.equal(app.topic, line.topic)
    assert.same({ 22, 22 }, { #line.old_id, #line.new_id })
    assert.not_equal(line.old_id, line.new_id)
    metrics.wait(host, { [('neap_topics_replaced_total{group="%s"}'):format(app.group)] = 1 })

    app:send(numbered(1, "last"), app.other)
    host:wait_report { type = "last" }
    assert.equal(2, #host:reports { type = "other" })
    assert.equal(0, host:status().workers[1].restarts)
  end)

  it("costs no worker, however often that happens", function()
    -- The sanitizer does not watch librdkafka's reads, so freed memory is overwritten instead.
    local app, host = caught_up_host {
      env = {
        ASAN_OPTIONS = (os.getenv("ASAN_OPTIONS") or "") .. ":max_free_fill_size=4096",
        GLIBC_TUNABLES = "glibc.malloc.perturb=165:glibc.malloc.tcache_count=0",
      },
    }
    for round = 1, 4 do
      local new = numbered(3, "round " .. round)
      unseen(host, function()
        replace(app, app.topic, new)
      end)
      wait_each(host, new)
      app:wait_caught_up()
      assert.equal(0, host:status().workers[1].restarts, host:transcript())
    end
  end)

  it("is noticed while its partition is paused, and the running handler finishes", function()
    local app = App.new()
    local host = app:run [[
      neap.subscribe { group = $group, topics = { $topic } }:on("*", function(event)
        await("go")
        report { id = event.id, type = event.type }
      end)
    ]]
    app:send(numbered(10001, "old"))
    host:wait_partition(app.topic, 0, "is paused", function(entry)
      return entry.paused
    end)
    unseen(host, function()
      replace(app, app.topic, numbered(3, "new"))
    end)
    host:wait_log("topic replaced", "error")
    app:open("go")
    host:wait_reports(3, { type = "new" })
    app:wait_caught_up()
    assert.equal(3, app:committed())
    assert.equal(1, #host:reports { type = "old" })
  end)

  it("does not inherit a late commit of the old topic across a restart", function()
    local script = [[
      neap.subscribe { group = $group, topics = { $topic }, start = "latest" }
        :on("*", function(event) report { id = event.id, type = event.type } end)
    ]]
    local app = App.new()
    local host = app:run(script)
    app:send(numbered(10, "old"))
    app:wait_caught_up()
    host:stop()
    local metadata = kafka.commit_metadata(app.group, app.topic)
    local new = numbered(15, "new")
    replace(app, app.topic, new)
    kafka.commit(app.group, app.topic, 10, metadata)

    host = app:run(script)
    wait_each(host, new)
    app:wait_caught_up()
    assert.equal(15, #host:reports())
    assert.equal(metadata, "neap.topic.id=" .. host:wait_log("topic replaced", "error").old_id)
    host:stop()

    -- Another client's commit says nothing about the topic, and is taken at its word.
    kafka.commit(app.group, app.topic, 13, "a note of its own")
    host = app:run(script)
    app:wait_caught_up()
    host:stop()
    assert.equal(2, #host:reports())
    assert.same({}, host:logs("topic replaced"))
  end)

  it("keeps apart the retries of two records that had the same place", function()
    local app = App.new()
    local host = app:run [[
      neap.subscribe { group = $group, retry = "durable", topics = { $topic } }:on("*", function()
        return neap.retry { delay = "1h" }
      end)
    ]]
    app:send(numbered(1, "old"))
    app:wait_caught_up()
    replace(app, app.topic, numbered(1, "new"))
    host:wait_log("topic replaced")
    local retries = kafka.wait_records(app.schedules, 2)
    assert.not_equal(retries[1].key, retries[#retries].key)
  end)

  it("is read from its start when it is a retry topic", function()
    local app, host = caught_up_host()
    app:send(numbered(4, "old retry", 0), app.retry_topic)
    kafka.wait_caught_up(app.retry_group, app.retry_topic)
    local new = numbered(6, "new retry", 0)
    unseen(host, function()
      replace(app, app.retry_topic, new)
    end)
    wait_each(host, new)
    assert.equal(app.retry_topic, host:wait_log("topic replaced", "error").topic)
  end)

  it("costs no worker when it goes during the drain for a rebalance", function()
    local script = [[
      neap.subscribe {
        group = $group, topics = { $topic, $doomed },
        properties = { ["topic.metadata.refresh.interval.ms"] = "200" },
      }:on("*", function(event)
        report { type = event.type }
        await("go")
      end)
    ]]
    local app = App.new { partitions = 2 }
    app:add_topic("doomed", 2)
    local function send_to_each(topic, type)
      for partition = 0, 1 do
        app:send({ { id = type, type = type, partition = partition } }, topic)
      end
    end
    local host = app:run(script)
    send_to_each(app.topic, "slow")
    send_to_each(app.doomed, "slow")
    host:wait_reports(4)
    local other = app:start(script)
    host:wait_log("partitions revoked")
    kafka.delete_topic(app.doomed)
    if os.getenv("TEST_GROUP_PROTOCOL") ~= "consumer" then -- There each change waits its turn.
      host:wait_log("changed during a rebalance")
    end
    app:open("go")
    send_to_each(app.topic, "later")
    app:wait_caught_up()
    kafka.wait_members(app.group, 2)
    other:ready()
    assert.equal(0, host:status().workers[1].restarts)
  end)

  it("is read and committed after the group has let it go", function()
    local app, host = caught_up_host()
    kafka.delete_topic(app.topic)
    wait.till("the partitions are lost, or revoked", function()
      return #host:logs("partitions lost") + #host:logs("partitions revoked") > 0
    end)
    kafka.create_topic(app.topic)
    app:send(numbered(3, "new"))
    host:wait_reports(3, { type = "new" })
    app:wait_caught_up()
  end)

  it("holds the commit of what is emitted to it, visibly, until it is back", function()
    local app, host = caught_up_host()
    kafka.delete_topic(app.out)
    app:send(numbered(3, "new"))
    host:wait_partition(app.topic, 0, "is held", function(entry)
      return entry.held_by
    end)
    kafka.create_topic(app.out)
    app:wait_caught_up()
    assert.equal(3, #kafka.read(app.out))
  end)
end)
