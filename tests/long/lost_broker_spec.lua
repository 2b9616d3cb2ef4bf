-- One broker out of three is dead, or cannot be reached.

local App = require("support.app")
local Cluster = require("chaos.kafka_cluster")
local cleanup = require("support.cleanup")
local events = require("support.events")
local json = require("dkjson")
local kafka = require("support.kafka")
local list = require("support.list")
local neap = require("support.neap")
local scratch = require("support.scratch")
local tablex = require("pl.tablex")
local wait = require("support.wait")

local SCRIPT = [[
  neap.subscribe { group = $group, topics = { $topic }, retry = "in_place", timeout = "1h" }
    :on("*", function(event)
      if event.id ~= "quick" then await("go") end
    end)
]]

describe("on a cluster of three", function()
  local cluster, route

  setup(function()
    cluster = Cluster.start(1)
    route = cluster.routes[1]
  end)

  -- Each of these two lasts until the test ends, or until the function that it returns is called.
  local function refuse(id)
    local link = route.links[id]
    local port = link.target_port
    local function mend()
      link.target_port = port
    end
    link.target_port = scratch.port()
    link:cut()
    cleanup.defer(mend)
    return mend
  end

  local function stall(id)
    local link = route.links[id]
    local function mend()
      link:cut()
      link:resume()
    end
    link:stall()
    cleanup.defer(mend)
    return mend
  end

  local function kill(id)
    cluster.nodes[id]:kill()
    cleanup.defer(function()
      cluster.nodes[id]:start()
    end)
  end

  local function spawn(...)
    return neap.spawn(list.join({ ... }, { "--brokers", route.flags.brokers }))
  end

  local function send(app, partition, count, bytes)
    app:send(events.numbered(count, function()
      return { partition = partition, data = ("x"):rep(bytes or 1) }
    end))
  end

  -- A running group, and the broker that has partitions 1 and 2 of its topic and is not its
  -- coordinator. Partitions 0 and 1 are paused with a lag of 20, and partition 2 has no lag.
  local function run_behind()
    local app = App.new { partitions = false }
    kafka.create_topic(app.topic)
    kafka.commit(app.group, app.topic, 0)
    kafka.commit(app.retry_group, app.topic, 0)
    local sound = kafka.coordinator(app.group)
    local lost = tablex.filter({ 1, 2, 3 }, function(id)
      return id ~= sound and id ~= kafka.coordinator(app.retry_group)
    end)[1]
    kafka.delete_group(app.group)
    kafka.delete_group(app.retry_group)
    app.topic = kafka.create_topic_on(scratch.name("in"), { sound, lost, lost })
    local host = app:run(SCRIPT, { flags = route.flags })
    cleanup.defer(function()
      host:assert_no_crash()
      host:kill()
    end)
    for partition = 0, 2 do
      app:send { { id = "quick", partition = partition } }
    end
    app:wait_caught_up()
    for partition = 0, 1 do
      send(app, partition, 20, 900000)
      host:wait_partition(app.topic, partition, "is paused", function(entry)
        return entry.paused and entry.lag == 20
      end)
    end
    return app, host, lost
  end

  local function wait_lags(host, expected)
    host:wait_for("the lags are " .. json.encode(expected), function()
      local lags = {}
      for _, entry in ipairs(host:status().workers[1].subscriptions[1].partitions) do
        lags[entry.partition + 1] = entry.lag or "unknown"
      end
      return tablex.deepcompare(expected, lags), json.encode(lags)
    end)
  end

  local function assert_lag_command(app, lag)
    local command = spawn("lag", app.group, "--json")
    command:wait_exit(1)
    local rows = command:reports { topic = app.topic }
    assert.same({ 3, lag }, { #rows, rows[1] and rows[1].lag }, command:transcript())
    for i = 2, 3 do
      assert.same({ 1 }, { rows[i].committed, rows[i].lag, rows[i]["end"] })
    end
    local verdict = command.stderr[#command.stderr]
    assert.matches("lag is unknown in 2 partitions of " .. app.topic, verdict, 1, true)
    assert.matches("partition 1 .*[Ll]eader", verdict)
  end

  it("a host's lag is unknown only where there is no leader", function()
    local app, host, lost = run_behind()
    cluster.nodes[lost]:kill()
    local ok, err = pcall(function()
      send(app, 0, 10)
      wait_lags(host, { 30, "unknown", "unknown" })
      local lines = select(2, host:get("/metrics"))
      assert.equal(1, select(2, lines:gsub("\nneap_lag{", "")))
    end)
    cluster.nodes[lost]:start()
    assert(ok, err)
    wait_lags(host, { 30, 20, 0 })
  end)

  it("neap lag lists the partitions that have a leader, and fails for the rest", function()
    local app, _, lost = run_behind()
    kill(lost)
    assert_lag_command(app, 20)
  end)

  it("lag is unknown only where the leader is silent", function()
    local app, host, lost = run_behind()
    stall(lost)
    wait_lags(host, { 20, "unknown", "unknown" })
    send(app, 0, 10)
    wait_lags(host, { 30, "unknown", "unknown" })
    assert_lag_command(app, 30)
    assert.same({}, host:logs("cannot reach"))
  end)

  it("no lag is known during an outage, and what was behind is stalled", function()
    local _, host = run_behind()
    local mends = tablex.imap(refuse, { 1, 2, 3 })
    host:wait_log("cannot reach")
    wait_lags(host, { "unknown", "unknown", "unknown" })
    host:wait_status("two partitions are stalled", function(status)
      return #status.stalled == 2 and status.stalled[1].reason:find("no broker can be reached")
    end)
    for _, mend in ipairs(mends) do
      mend()
    end
    wait_lags(host, { 20, 20, 0 })
  end)

  it("there is no outage while one broker answers", function()
    local host = App.new({ partitions = 3 }):run(SCRIPT, { flags = route.flags })
    for sound = 1, 3 do
      local mends = { refuse(sound % 3 + 1), refuse((sound + 1) % 3 + 1) }
      wait.throughout(8, "no outage is reported", function()
        return #host:logs("cannot reach") == 0 and not host:status().workers[1].outage
      end)
      mends[1]()
      mends[2]()
    end
  end)

  for name, cut_off in pairs { refuses = refuse, ["is silent"] = stall } do
    it("commands follow a coordinator that " .. name .. ", and then moves", function()
      local app = App.new()
      local bookmark = app.dead_letter_topic .. ".__replay"
      kafka.commit(bookmark, app.topic, 0)
      local lost = kafka.coordinator(bookmark)
      kafka.create_topic_on(app.dead_letter_topic, { lost % 3 + 1 })
      app.out = kafka.create_topic_on(scratch.name("out"), { lost % 3 + 1 })
      app:send(events.numbered(3), app.dead_letter_topic)

      cut_off(lost)
      local lag = spawn("lag", bookmark, "--json")
      local replay = spawn("dlq", "replay", app.dead_letter_topic, "--to", app.out)
      wait.throughout(8, "the commands wait", function()
        return lag:running() and replay:running()
      end)
      kill(lost)
      lag:wait_exit(0)
      replay:wait_exit(0)
      assert.equal(0, lag:reports({ topic = app.topic })[1].committed)
      assert.equal(3, kafka.committed(bookmark, app.dead_letter_topic)[0])
    end)
  end
end)
