-- The replicas of the topics that neap creates, whatever the cluster's defaults are.

local App = require("support.app")
local Broker = require("support.broker")
local kafka = require("support.kafka")
local scratch = require("support.scratch")
local wait = require("support.wait")

-- One group has durable retries, and the other a state log.
local SCRIPT = [[
  neap.subscribe { group = $group, topics = $topic, retry = "durable" }:on("*", function() end)
  neap.subscribe { group = $group .. ".ordered", topics = $topic }:on("*", function()
    return neap.retry { delay = "1h" }
  end)
]]

local function run(app, flags)
  app.state = app.group .. ".ordered.__state"
  local host = app:run(SCRIPT, { flags = flags })
  app:send { { id = "1", key = "k" } }
  kafka.wait_caught_up(app.group .. ".ordered", app.topic)
  return host
end

describe("--replication-factor 1", function()
  it("lowers min.insync.replicas for the topics that neap creates", function()
    local broker = Broker.new({ "min.insync.replicas=2" }):start()
    kafka.use(broker.address)

    local app = App.new { partitions = false }
    run(app, { ["replication-factor"] = 1 })
    local function minimum(topic)
      return kafka.describe(topic).config["min.insync.replicas"]
    end
    assert.equal("2", minimum(app:add_topic("theirs")))
    for _, name in ipairs { "topic", "retry_topic", "state", "schedules", "history" } do
      assert.equal("1", minimum(app[name]), name)
    end
  end)
end)

describe("on a cluster whose default is one replica, neap's own topics", function()
  local function assert_replicas(replicas, in_sync, flags)
    local app = App.new()
    app.parking, app.control = app.schedules .. ".__deadletter", app.schedules .. ".__control"
    local host = run(app, flags)
    for _, name in ipairs {
      "retry_topic",
      "state",
      "dead_letter_topic",
      "schedules",
      "history",
      "parking",
      "control",
    } do
      wait.till(name .. " exists", function()
        return kafka.exists(app[name])
      end)
      local topic = kafka.describe(app[name])
      assert.equal(replicas, topic.replicas, name)
      assert.equal(tostring(in_sync), topic.config["min.insync.replicas"], name)
    end
    host:stop()
    assert.same({}, host:logs("the cluster refuses"))
  end

  it("get one for each broker, up to three", function()
    local controller = "127.0.0.1:" .. scratch.port()
    local function start(id)
      local node = Broker.new()
      node.settings = {
        "node.id=" .. id,
        "process.roles=" .. (id == 1 and "broker,controller" or "broker"),
        "controller.quorum.voters=1@" .. controller,
        "listeners=PLAINTEXT://"
          .. node.address
          .. (id == 1 and ",CONTROLLER://" .. controller or ""),
      }
      return node:start()
    end
    kafka.use(start(1).address)
    start(2)
    assert_replicas(2, 1)
    start(3)
    assert_replicas(3, 2)
    assert_replicas(1, 1, { ["replication-factor"] = 1 })
  end)
end)
