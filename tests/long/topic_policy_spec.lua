-- A cluster with ways of its own: a create-topic policy, a retention by size, and topics that are
-- made on first use.

local App = require("support.app")
local Broker = require("support.broker")
local events = require("support.events")
local kafka = require("support.kafka")
local list = require("support.list")
local neap = require("support.neap")
local process = require("support.process")
local scratch = require("support.scratch")
local uv = require("luv")
local wait = require("support.wait")

local MIB, HOUR_MS = 1024 * 1024, 3600 * 1000

local FAILING = [[
  neap.subscribe { group = $group, topics = $topic, max_attempts = 2, retry = "durable" }
  :on("*", function(_, ctx)
    report { attempt = ctx.attempt }
    return neap.retry { delay = 0, reason = "broken" }
  end)
]]

-- An application all of whose own topics fall under `rules`: see TopicPolicy.java.
local function app_under(rules, config)
  local app = App.new { config = config }
  app.group, app.schedules, app.history =
    scratch.name(rules), scratch.name(rules), scratch.name(rules)
  app.retry_topic, app.dead_letter_topic = app.group .. ".__retry", app.group .. ".__deadletter"
  app.parking, app.control = app.schedules .. ".__deadletter", app.schedules .. ".__control"
  return app
end

local function setting(topic, name)
  return tonumber(kafka.describe(topic).config[name])
end

local function assert_works(app)
  app:send { { id = "a", key = "a" } }
  assert.equal("2", kafka.header(app:wait_dead_letter("a"), "pp-attempt"))
end

local function replay(app, ...)
  local env = { NEAP_BROKERS = kafka.BROKERS, NEAP_SCHEDULES_TOPIC = app.schedules }
  neap.command({ "dlq", "replay", app.dead_letter_topic, ... }, { env = env }):wait_exit(0)
end

local function wait_warning(host, topic, text)
  return host:wait_for(("a warning about %s with %s"):format(topic, text), function()
    return list.where(host:logs(text, "warn"), "topic", topic)[1]
  end)
end

describe("on a cluster", function()
  setup(function()
    local classes = scratch.folder()
    local javac = process.spawn_unmanaged {
      "javac",
      "-J-XX:TieredStopAtLevel=1",
      "-proc:none",
      "-cp",
      ".deps/kafka/lib/*",
      "-d",
      classes,
      "tests/support/TopicPolicy.java",
    }
    assert(javac:wait() == 0, javac:transcript())
    local broker = Broker.new {
      "--classes",
      classes,
      "create.topic.policy.class.name=TopicPolicy",
      "auto.create.topics.enable=true",
      "log.retention.bytes=1000000000",
    }
    kafka.use(broker:start().address)
  end)

  for cap, limit in pairs { [8 * MIB] = 8 * MIB, [2000000] = 2000000, [MIB] = MIB + 12 } do
    it(
      ("that caps records at %d bytes, neap takes that, says so once and works"):format(cap),
      function()
        local app = app_under(("max_max.message.bytes_%d_"):format(cap))
        local host = app:run(FAILING)
        assert_works(app)
        for _, name in ipairs {
          "retry_topic",
          "dead_letter_topic",
          "schedules",
          "history",
          "parking",
          "control",
        } do
          wait.till(name .. " exists", function()
            return kafka.exists(app[name])
          end)
          assert.equal(limit, setting(app[name], "max.message.bytes"), name)
        end
        assert.equal(-1, setting(app.dead_letter_topic, "retention.ms"))
        assert.equal(6 * HOUR_MS, setting(app.schedules, "min.compaction.lag.ms"))
        host:stop()
        assert.same({ "max.message.bytes" }, list.pluck(host:logs(nil, "warn"), "setting"))
        assert.same({}, host:logs(nil, "error"))
      end
    )
  end

  it("with such a cap, a record that fills it is dead-lettered, and can be replayed", function()
    local app = app_under("max_max.message.bytes_1200000_", { ["max.message.bytes"] = 1200000 })
    local value = uv.random(1200000 - 100)
    kafka.produce(app.topic, { { value = value } })
    app:run((FAILING:gsub("max_attempts", 'format = "raw", %0')))
    app:wait_caught_up()
    local cause = kafka.header(app:wait_dead_letters(1)[1], "neap-error")
    assert.matches("^the retry was refused: .*large.*broken$", cause)

    app:add_topic("out", 1, { ["max.message.bytes"] = 1200000 })
    replay(app, "--to", app.out)
    assert.is_true(value == kafka.read(app.out)[1].value)
  end)

  it("that limits retention, failures get the longest, and every start warns", function()
    local longest = 30 * 24 * HOUR_MS
    local app = app_under(("need_retention.ms_max_retention.ms_%d_"):format(longest))
    local first = app:run(FAILING)
    assert_works(app)
    assert.equal(longest, setting(app.dead_letter_topic, "retention.ms"))
    assert.equal(7 * 24 * HOUR_MS, setting(app.history, "retention.ms"))
    assert.equal("compact", kafka.describe(app.schedules).config["cleanup.policy"])
    for _, host in ipairs { first, app:start(FAILING) } do
      for _, name in ipairs { "retry_topic", "dead_letter_topic", "parking" } do
        wait_warning(host, app[name], "would lose data: retention.ms=2592000000")
      end
    end
  end)

  it("that limits compaction's settings, schedules get what they can, with a warning", function()
    local app = app_under("no_min.compaction.lag.ms_max_delete.retention.ms_7200000_")
    local host = app:run(FAILING)
    assert_works(app)
    assert.equal(2 * HOUR_MS, setting(app.schedules, "delete.retention.ms"))
    wait_warning(host, app.schedules, "min.compaction.lag.ms=0 can lose a replacement")
  end)

  it("that refuses compaction or a script's own setting, no lesser topic is made", function()
    local app = app_under("no_cleanup.policy_")
    app.out = scratch.name("max_retention.ms_1000_")
    local host =
      app:start(FAILING .. [[ neap.topic { name = $out, config = { ["retention.ms"] = 5000 } } ]])
    for _, topic in ipairs { app.schedules, app.out } do
      host:wait_log(("cannot create the topic %s: Your plan"):format(topic), "error")
      assert.is_false(kafka.exists(topic))
    end
    kafka.wait_records(app.dead_letter_topic, 0) -- The broker's default does for that one.
  end)

  it("that deletes by size, neap's topics do not, even one that it made before", function()
    local app = App.new()
    app:add_topic("retry_topic", 1, { ["max.message.bytes"] = 16842752 })
    app:run(FAILING)
    assert_works(app)
    for _, name in ipairs { "retry_topic", "dead_letter_topic", "history" } do
      wait.till(name .. " has no limit", function()
        return setting(app[name], "retention.bytes") == -1
      end)
    end
  end)

  it("that makes topics on first use, neap's own come back as neap makes them", function()
    local app = App.new()
    app.retry_topic, app.out = scratch.name("own-retries"), scratch.name("out")
    app:run [[
      neap.subscribe {
        group = $group, topics = $topic, max_attempts = 2, retry_topic = $retry_topic,
      }:on("*", function(event)
        assert(neap.publish($out, { type = "t", id = event.id }))
        return neap.retry { delay = 0 }
      end)
    ]]
    assert_works(app)
    assert.same({ "a", "a" }, events.ids(kafka.read(app.out)))

    local own = { app.schedules, app.history, app.retry_topic, app.dead_letter_topic }
    for _, topic in ipairs { app.out, unpack(own) } do
      kafka.delete_topic(topic)
    end
    app:send { { id = "b", key = "b" } }
    kafka.wait_records(app.dead_letter_topic, 1)
    kafka.wait_records(app.history, 1)
    assert.equal("compact", kafka.describe(app.schedules).config["cleanup.policy"])
    for _, topic in ipairs(own) do
      assert.equal(16842752, setting(topic, "max.message.bytes"), topic)
    end
    assert.equal(-1, setting(app.dead_letter_topic, "retention.ms"))
    assert.equal("b", events.ids(kafka.read(app.out))[1])

    local control = app.schedules .. ".__control"
    kafka.delete_topic(control)
    replay(app)
    local made = kafka.describe(control)
    assert.same({ 1, "compact" }, { made.partitions, made.config["cleanup.policy"] })
  end)
end)
