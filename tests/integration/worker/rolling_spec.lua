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
    :on("*", function(event)
      if not event.id:find("^hold") then
        report { id = event.id, late = true }
      elseif os.getenv("SLOW") then
        report { holding = true }
        await("go")
      end
    end)
]]

local FLAGS = { role = "handlers" }
local UNCONFIRMED = "the last commit was not confirmed; events may be delivered again"

local function wait_member_count(app, count)
  wait.till(("the group has %d members"):format(count), function()
    return kafka.member_count(app.group) == count
  end)
end

describe("a stop during a slow rebalance", function()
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

  it("waits until it can commit, and so repeats nothing", function()
    hold_rebalance(FLAGS)
    leaving:send("sigterm")
    wait.spin(8, function() -- Longer than a commit is awaited at any other time.
      return not leaving:running()
    end)
    app:open("go")
    leaving:wait_exit(0)
    assert_nothing_repeats()
  end)

  it("commits and leaves even if the rebalance outlasts the drain", function()
    hold_rebalance { role = "handlers", ["drain-timeout"] = "2s" }
    leaving:send("sigterm")
    leaving:wait_exit(0)
    local member_count = kafka.member_count(app.group)
    app:open("go")
    assert_nothing_repeats()
    assert.equal(2, member_count)
    assert.same({}, leaving:logs(UNCONFIRMED))
  end)

  it("leaves a group that has not let it in yet", function()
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
    }
    kafka.use(broker:start().address)
  end)

  -- The API key of the request that joins, and what the broker logs when its sender has left.
  for protocol, case in pairs {
    classic = { api_key = 11, farewell = "has left group" },
    consumer = { api_key = 68, farewell = "left the consumer group" },
  } do
    it(
      "leaves the group that it has just asked to join, with group.protocol=" .. protocol,
      function()
        local app = App.new { partitions = 1 }
        local properties = { ["group.protocol"] = protocol }
        app:run(SCRIPT, { flags = FLAGS, properties = properties }) -- The coordinator is now ready.
        link:stall_after(function(bytes)
          return bytes:sub(5, 6) == string.char(0, case.api_key) and bytes:find(app.group, 1, true)
        end)
        local flags = { role = "handlers", brokers = link_address }
        local host = app:start(SCRIPT, { flags = flags, properties = properties })
        host:wait_for("it asks to join", function()
          return link.is_stalled
        end)
        host:send("sigterm")
        host:wait_log("draining; signal again to stop at once")
        wait.spin(0.5) -- The length of the fault.
        link:resume()
        host:wait_exit(0)
        wait.till("the broker logs that it has left", function()
          return broker:log():find(utils.escape(app.group) .. "%] [^\n]*" .. case.farewell)
        end)
      end
    )
  end

  it("warns that its last commit is in doubt", function()
    local app = App.new { partitions = 1 }
    local flags = { role = "handlers", brokers = link_address, ["drain-timeout"] = "1s" }
    local host = app:run(SCRIPT, { flags = flags, env = { SLOW = "1" } })
    app:send { { id = "hold" } }
    host:wait_reports(1, { holding = true })
    link:stall()
    app:open("go")
    host:send("sigterm")
    host:wait_exit(0)
    link:resume()
    assert.same({ app.group }, list.pluck(host:logs(UNCONFIRMED), "group"))
  end)
end)
