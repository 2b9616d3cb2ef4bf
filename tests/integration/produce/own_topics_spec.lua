-- What neap's topics of failures keep, and for how long.

local App = require("support.app")
local events = require("support.events")
local kafka = require("support.kafka")
local list = require("support.list")
local neap = require("support.neap")
local scratch = require("support.scratch")
local wait = require("support.wait")

local IDLE = [[ neap.subscribe { group = $group, retry = "durable", topics = $topic }
  :on("*", function() end) ]]
local WEEK_MS = 7 * 24 * 3600 * 1000

-- As earlier releases created them, with the broker's retention.
local RELEASED = { ["max.message.bytes"] = 16842752, ["cleanup.policy"] = "delete" }

local function retention(topic)
  return kafka.exists(topic) and tonumber(kafka.describe(topic).config["retention.ms"])
end

local function wait_kept(topic)
  wait.till(topic .. " has no retention", function()
    local found = retention(topic)
    return found == -1, tostring(found)
  end)
end

local function warnings(host, topic)
  return list.where(host:logs("would lose data", "warn"), "topic", topic)
end

describe("a topic of retries, dead letters or parked schedules", function()
  it("has no retention, whoever creates it", function()
    local app = App.new()
    app.watched, app.written = scratch.name("a.__deadletter"), scratch.name("b.__deadletter")
    local typed = scratch.name("c.__retry")
    local host = app:run [[
      neap.subscribe { group = $group, retry = "durable", topics = { $topic, $watched } }
        :on("*", function() end)
      neap.on_start(function() neap.publish($written, { type = "t" }) end)
    ]]
    neap.command({ "publish", typed, "--type=t", "--brokers", kafka.BROKERS }):wait_exit(0)
    local parking = app.schedules .. ".__deadletter"
    for _, topic in ipairs { app.retry_topic, app.dead_letter_topic, parking } do
      wait_kept(topic)
    end
    for _, topic in ipairs { app.watched, app.written, typed } do
      wait_kept(topic)
    end
    assert.same({}, host:logs("retention"))
  end)

  it("that an earlier release created loses its retention, and keeps its records", function()
    local app = App.new()
    app.dead_letter_topic = scratch.name("own-name")
    local topics = { app.retry_topic, app.dead_letter_topic, app.schedules .. ".__deadletter" }
    app.sunk, app.unused = scratch.name("sunk"), scratch.name("unused")
    table.insert(topics, app.sunk .. ".__deadletter")
    for _, topic in ipairs(topics) do
      kafka.create_topic(topic, 1, RELEASED)
    end
    app:send({ { id = "old" } }, app.dead_letter_topic)
    local script = IDLE:gsub("topics =", "dead_letter_topic = $dead_letter_topic, %0")
      .. [[
        neap.sink { topic = $sunk, store_and_forward = {} }
        neap.sink { topic = $unused, store_and_forward = {} }
      ]]
    local host = app:run(script, { flags = { ["state-dir"] = scratch.folder() } })
    for _, topic in ipairs(topics) do
      wait_kept(topic)
      assert.equal("16842752", kafka.describe(topic).config["max.message.bytes"])
    end
    assert.is_false(kafka.exists(app.unused .. ".__deadletter"))
    assert.same({ "old" }, events.ids(kafka.read(app.dead_letter_topic)))
    assert.same({}, host:logs("would lose data"))
  end)

  it("keeps a retention that someone chose, with a warning unless the script did", function()
    local app = App.new()
    app.declared = scratch.name("declared")
    app:add_topic("dead_letter_topic", 1, { ["retention.ms"] = 2 * WEEK_MS })
    app:add_topic("theirs")
    local host = app:run(IDLE .. [[
      neap.topic { name = $declared, config = { ["retention.ms"] = 86400000 } }
      for suffix, topic in pairs { a = $declared, b = $theirs } do
        neap.subscribe { group = $group .. suffix, topics = $topic, dead_letter_topic = topic }
          :on("*", function() return neap.reject("no") end)
      end
    ]])
    app:send { { id = "a" } }
    kafka.wait_records(app.declared, 1)
    for topic, kept in pairs { [app.dead_letter_topic] = 2 * WEEK_MS, [app.theirs] = WEEK_MS } do
      local warning = host:wait_for("a warning about " .. topic, function()
        return warnings(host, topic)[1]
      end)
      assert.matches("%-%-add%-config retention.ms=%-1$", warning.message)
      assert.equal(kept, retention(topic))
    end
    host:stop()
    assert.equal(86400000, retention(app.declared))
    assert.equal(2, #host:logs("would lose data"))
  end)

  it("is not altered under --no-create-topics, but warned of", function()
    local app = App.new()
    app:add_topic("retry_topic", 1, RELEASED)
    app:add_topic("dead_letter_topic", 1, RELEASED)
    local host = app:start(IDLE, { flags = { ["no-create-topics"] = true, role = "handlers" } })
    host:wait_for("two warnings", function()
      return warnings(host, app.retry_topic)[1] and warnings(host, app.dead_letter_topic)[1]
    end)
    assert.equal(WEEK_MS, retention(app.dead_letter_topic))
  end)
end)

describe("a retry", function()
  it("waits for its group however old it is, and is deleted once it has been handled", function()
    local app = App.new()
    app:run(IDLE, { flags = { partitions = 1 } }):stop()
    local long_ago = math.floor(wait.now() * 1000) - 2 * WEEK_MS
    app:send(
      { { id = "handled", timestamp = long_ago }, { id = "slow", timestamp = long_ago } },
      app.retry_topic
    )

    -- The broker applies retention to all its topics in one pass, and the second is a whole one.
    for _ = 1, 2 do
      local clock = kafka.create_topic(scratch.name("clock"))
      app:send({ { id = "expired", timestamp = long_ago } }, clock)
      wait.till("retention has run", function()
        return #kafka.read(clock) == 0
      end)
    end
    assert.same({ "handled", "slow" }, events.ids(kafka.read(app.retry_topic)))

    app.keeper = scratch.name("keeper")
    local kept = kafka.create_topic(app.keeper .. ".__retry", 1, { ["retention.ms"] = -1 })
    app:send({ { id = "kept", timestamp = long_ago } }, kept)
    app:run [[
      neap.subscribe { group = $group, retry = "durable", topics = $topic }:on("*", function(event)
        await(event.id)
      end)
      neap.topic { name = $keeper .. ".__retry", config = { ["retention.ms"] = -1 } }
      neap.subscribe { group = $keeper, retry = "durable", topics = $topic }:on("*", function() end)
    ]]
    kafka.wait_caught_up(kept, kept)
    app:open("handled")
    wait.till("only the handled retry is deleted", function()
      local ids = table.concat(events.ids(kafka.read(app.retry_topic)), " ")
      return ids == "slow", ids
    end)
    app:open("slow")
    assert.same({ "kept" }, events.ids(kafka.read(kept)), "its script chose to keep everything")
  end)
end)
