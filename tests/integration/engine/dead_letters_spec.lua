-- What a dead letter holds, and that it is never lost on its way.

local App = require("support.app")
local events = require("support.events")
local json = require("dkjson")
local kafka = require("support.kafka")
local list = require("support.list")
local scratch = require("support.scratch")
local tablex = require("pl.tablex")

local REJECT_ALL = [[
  neap.subscribe { group = $group, topics = { $topic } }:on("*", function()
    return neap.reject("not wanted")
  end)
]]

-- A record's headers without those that neap adds.
local function own_headers(record)
  return tablex.filter(record.headers, function(header)
    return not header[1]:find("^neap%-") and not header[1]:find("^protoutil%-pubsub%-")
  end)
end

describe("a dead letter", function()
  it("lands in a topic with fewer partitions, with its origin in headers", function()
    local app = App.new { partitions = 12 }
    app:add_topic("dead_letter_topic", 1)
    app:send {
      { id = "first", partition = 11, key = "first" },
      { id = "second", partition = 11, key = "second" },
    }
    app:run(REJECT_ALL)
    local dead = app:wait_dead_letter("second")
    for name, value in pairs({
      ["pp-disposition"] = "reject",
      ["pp-original-topic"] = app.topic,
      ["pp-original-partition"] = "11",
      ["pp-original-offset"] = "1",
      ["pp-attempt"] = "1",
      ["neap-group"] = app.group,
      ["neap-error"] = "not wanted",
    }) do
      assert.equal(value, kafka.header(dead, name), name)
    end
  end)

  it("has the original's exact key, value and headers, after retries too", function()
    local app = App.new()
    app:run [[
      local sub = neap.subscribe { group = $group, topics = { $topic }, max_attempts = 3 }
      sub:on("*", function(event)
        event.subject = "changed by the handler"
        return neap.retry { delay = 0 }
      end)
    ]]
    local headers = {
      { "twice", "1" },
      { "ce_specversion", "1.0" },
      { "null" },
      { "ce_id", "exact" },
      { "empty", "" },
      { "ce_source", "spec" },
      { "twice", "\0\255" },
      { "ce_type", "test" },
    }
    local originals = {
      { headers = headers },
      { headers = headers, key = "", value = "" },
      { headers = headers, key = "\0\255key", value = "\0\255value" },
    }
    kafka.produce(app.topic, originals)
    local copies = {}
    for _, dead in ipairs(app:wait_dead_letters(3)) do
      assert.equal(app.topic, kafka.header(dead, "pp-original-topic"))
      assert.equal("3", kafka.header(dead, "pp-attempt"))
      copies[kafka.header(dead, "pp-original-offset") + 1] =
        { headers = own_headers(dead), key = dead.key, value = dead.value }
    end
    assert.same(originals, copies)
  end)

  it("holds the commit, visibly, until its missing topic is created", function()
    local app = App.new()
    app:add_topic("retry_topic")
    app:add_topic("schedules", 1, { ["cleanup.policy"] = "compact" })
    app:add_topic("history")
    app:send { { id = "held" } }
    local host = app:start(REJECT_ALL, { flags = { ["no-create-topics"] = true } })
    host:wait_partition(app.topic, 0, "is held", function(entry)
      return entry.held_by
    end)
    host:wait_for("an error names the topic", function()
      return json.encode(host:logs(nil, "error")):find(app.dead_letter_topic, 1, true)
    end)
    assert.equal(0, app:committed())
    assert.is_false(kafka.exists(app.dead_letter_topic))

    app:add_topic("dead_letter_topic")
    app:wait_caught_up()
    assert.same({ "held" }, events.ids(kafka.read(app.dead_letter_topic)))
  end)

  it("goes to the topic that the subscription names, or nowhere", function()
    local app = App.new()
    app.parked = scratch.name("parked")
    app:run [[
      for suffix, topic in pairs { named = $parked, none = false } do
        local sub = neap.subscribe {
          group = $group .. suffix, topics = { $topic }, dead_letter_topic = topic,
        }
        sub:on("*", function() return neap.reject("not wanted") end)
      end
    ]]
    app:send { { id = "unwanted" } }
    for _, suffix in ipairs({ "named", "none" }) do
      kafka.wait_caught_up(app.group .. suffix, app.topic)
      assert.is_false(kafka.exists(app.group .. suffix .. ".__deadletter"))
    end
    assert.same({ "unwanted" }, events.ids(kafka.read(app.parked)))
  end)

  for _, case in ipairs({
    { limit = "the broker's default limit", bytes = 1024 * 1024, attempts = 50 },
    { limit = "neap's limit", bytes = 16 * 1024 * 1024, attempts = 2 },
  }) do
    it("is made of a record just under " .. case.limit .. ", however long its errors", function()
      local app = App.new { config = { ["max.message.bytes"] = case.bytes + 100 } }
      app.attempts = case.attempts
      local host = app:run [[
        local sub = neap.subscribe { group = $group, topics = { $topic }, max_attempts = $attempts }
        sub:on("*", function(_, ctx)
          report { attempt = ctx.attempt }
          return neap.retry { delay = 0, reason = "failure " .. ctx.attempt .. ("é"):rep(25000) }
        end)
      ]]
      local padding = case.bytes - 100 - #events.record({ id = "big", data = "" }).value
      local original = events.record { id = "big", data = ("x"):rep(padding) }
      kafka.produce(app.topic, { original })
      host:wait_report { attempt = case.attempts }

      local dead = app:wait_dead_letters(1)[1]
      assert.is_true(dead.value == original.value)
      local cause = kafka.header(dead, "neap-error")
      assert.matches("failure " .. case.attempts .. "é", cause)
      assert.is_true(#cause <= 2048)
      assert.is_nil(cause:gsub("é", ""):find("\195"), "a character was cut in half")
      for name, count in pairs(list.tally(list.pluck(dead.headers, 1))) do
        assert.equal(1, count, name)
      end
    end)
  end
end)
