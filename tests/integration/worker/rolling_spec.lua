-- A host that stops at an awkward moment in the life of its group.

local App = require("support.app")
local Broker = require("support.broker")
local Link = require("chaos.link")
local events = require("support.events")
local kafka = require("support.kafka")
local list = require("support.list")
local scratch = require("support.scratch")
local utils = require("pl.utils")
local wait = require("support.wait")

local SCRIPT = [[
  neap.subscribe { group = $group, topics = { $topic }, retry = "in_place" }
    :on("*", function(event, ctx)
      if not event.id:find("^hold") then
        report { id = event.id, late = true }
      elseif os.getenv("SLOW") then
        report { holding = true, partition = ctx.partition }
        await("go")
        report { released = true }
      end
    end)
]]

local JOIN_GROUP, CONSUMER_GROUP_HEARTBEAT = 11, 68 -- Keys in Kafka's protocol.
local FLAGS = { role = "handlers" }
local UNCONFIRMED = "the last commit was not confirmed; events may be delivered again"

local function wait_member_count(app, count)
  wait.till(("the group has %d members"):format(count), function()
    return kafka.member_count(app.group) == count
  end)
end

describe("during a slow rebalance", function()
  local app, leaving, slow, newcomer

  local function send(prefix)
    app:send(events.numbered(6, function(n)
      return { id = prefix .. n, partition = n - 1 }
    end))
  end

  -- Until "go" opens, the group waits for `slow`, and `leaving` has work that is not committed.
  local function hold_rebalance(leaving_flags)
    app = App.new { partitions = 6 }
    leaving = app:run(SCRIPT, { flags = leaving_flags })
    slow = app:run(SCRIPT, { flags = FLAGS, env = { SLOW = "1" } })
    kafka.wait_members(app.group, 2, app.topic)
    send("hold")
    slow:wait_reports(3, { holding = true })

    -- Each must give the newcomer a partition, and the slow one cannot yet.
    local revoked = #leaving:logs("partitions revoked")
    newcomer = app:start(SCRIPT, { flags = FLAGS })
    slow:wait_log("partitions revoked")
    leaving:wait_for("the other rejoins", function()
      return #leaving:logs("partitions revoked") > revoked
    end)
    send("")
    leaving:wait_reports(1)
  end

  local function assert_nothing_repeats()
    app:wait_caught_up()
    local reports = list.join(leaving:reports(), slow:reports(), newcomer:reports())
    reports = list.where(reports, "late", true)
    assert.same(list.tally(list.numbers(6)), list.tally(list.pluck(reports, "id")))
  end

  it("a stop waits until it can commit, and so repeats nothing", function()
    hold_rebalance(FLAGS)
    leaving:send("sigterm")
    wait.spin(8, function() -- Longer than a commit is awaited at any other time.
      return not leaving:running()
    end)
    app:open("go")
    leaving:wait_exit(0)
    assert_nothing_repeats()
  end)

  it("a stop says what it waits for", function()
    hold_rebalance(FLAGS)
    leaving:send("sigterm")
    leaving:wait_log("the drain waits for a commit; the group may be rebalancing")
    app:open("go")
    leaving:wait_exit(0)
  end)

  it("the slow member's lag stays true, although it fetches nothing", function()
    hold_rebalance(FLAGS)
    for _, lag in ipairs { 3, 4 } do
      send("")
      for _, held in ipairs(slow:reports { holding = true }) do
        slow:wait_partition(app.topic, held.partition, "a lag of " .. lag, function(partition)
          return partition.lag == lag
        end)
      end
    end
    app:open("go")
  end)

  it("a stop commits and leaves even if the rebalance outlasts the drain", function()
    hold_rebalance { role = "handlers", ["drain-timeout"] = "2s" }
    leaving:send("sigterm")
    leaving:wait_exit(0)
    local member_count = kafka.member_count(app.group)
    app:open("go")
    assert_nothing_repeats()
    assert.equal(2, member_count)
    assert.same({}, leaving:logs(UNCONFIRMED))
  end)

  it("a stop leaves a group that has not let it in yet", function()
    hold_rebalance(FLAGS)
    local waiting = app:start(SCRIPT, { flags = FLAGS })
    wait_member_count(app, 4)
    waiting:send("sigterm")
    waiting:wait_exit(0)
    assert.equal(3, kafka.member_count(app.group))
    app:open("go")
    assert_nothing_repeats()
  end)
end)

describe("a host that has no partitions", function()
  it("leaves its group as it stops", function()
    local app = App.new { partitions = 1 }
    app:run(SCRIPT, { flags = FLAGS })
    local idle = app:run(SCRIPT, { flags = FLAGS })
    assert.equal(2, kafka.member_count(app.group))
    idle:send("sigterm")
    idle:wait_exit(0)
    assert.equal(1, kafka.member_count(app.group))
  end)
end)

describe("a stop while the broker does not answer", function()
  local broker, link, link_address

  setup(function()
    local near, far, voter = scratch.port(), scratch.port(), scratch.port()
    broker, link, link_address = Broker.new(), Link.new(near, far), "127.0.0.1:" .. near
    local both = "PLAINTEXT://" .. broker.address .. ",LINK://127.0.0.1:%d"
    broker.settings = {
      "listeners=" .. both:format(far) .. ",CONTROLLER://127.0.0.1:" .. voter,
      "advertised.listeners=" .. both:format(near),
      "listener.security.protocol.map=PLAINTEXT:PLAINTEXT,LINK:PLAINTEXT,CONTROLLER:PLAINTEXT",
      "controller.quorum.voters=1@127.0.0.1:" .. voter,
      "group.consumer.heartbeat.interval.ms=5000", -- Kafka's default. Heartbeats time out after it.
    }
    kafka.use(broker:start().address)
  end)

  after_each(function()
    link:resume()
  end)

  local function start_behind_link(app, options)
    options.flags = { role = "handlers", brokers = link_address, ["drain-timeout"] = "5s" }
    return app:start(SCRIPT, options)
  end

  local function stall_after_request(app, api_key)
    link:stall_after(function(bytes)
      return bytes:sub(5, 6) == string.char(0, api_key) and bytes:find(app.group, 1, true)
    end)
  end

  local function wait_broker_log(pattern)
    wait.till("the broker logs " .. pattern, function()
      return broker:log():find(pattern)
    end)
  end

  local function wait_left(app)
    wait_broker_log(utils.escape(app.group) .. "%] [^\n]* left [%a ]*group")
  end

  for protocol, join_key in pairs { classic = JOIN_GROUP, consumer = CONSUMER_GROUP_HEARTBEAT } do
    local properties = { ["group.protocol"] = protocol }

    it("leaves a group that it has just asked to join, with group.protocol=" .. protocol, function()
      local app = App.new { partitions = 1 }
      app:run(SCRIPT, { flags = FLAGS, properties = properties }) -- The coordinator is now ready.
      stall_after_request(app, join_key)
      local host = start_behind_link(app, { properties = properties })
      host:wait_for("it asks to join", function()
        return link.is_stalled
      end)
      host:send("sigterm")
      host:wait_log("draining; signal again to stop at once")
      wait.spin(0.5) -- The length of the fault.
      link:resume()
      host:wait_exit(0)
      wait_left(app)
    end)
  end

  it("leaves a group whose leader has not sent the assignment", function()
    local app = App.new { partitions = 1 }
    start_behind_link(app, {}):ready()
    stall_after_request(app, JOIN_GROUP)
    local newcomer = app:start(SCRIPT, { flags = FLAGS })
    wait_broker_log("Stabilized group " .. utils.escape(app.group) .. " [^\n]* with 2 members")
    newcomer:send("sigterm")
    newcomer:wait_exit(0)
    wait_left(app)
  end)

  for _, is_revoked in ipairs { false, true } do
    it("warns of a commit in doubt" .. (is_revoked and ", in a revoked partition" or ""), function()
      local app = App.new { partitions = 1 }
      local properties = { ["partition.assignment.strategy"] = "range" } -- It revokes everything.
      local host = start_behind_link(app, { properties = properties, env = { SLOW = "1" } }):ready()
      app:send { { id = "hold" } }
      host:wait_reports(1, { holding = true })
      if is_revoked then
        app:start(SCRIPT, { flags = FLAGS, properties = properties })
        host:wait_log("partitions revoked")
      end
      link:stall()
      app:open("go")
      host:wait_reports(1, { released = true })
      host:send("sigterm")
      host:wait_exit(0)
      assert.same({ app.group }, list.pluck(host:logs(UNCONFIRMED), "group"))
    end)
  end
end)
