-- A short run of `make chaos`, and proof that its checker sees each kind of violation.

local App = require("support.app")
local Link = require("chaos.link")
local checker = require("chaos.checker")
local chaos = require("chaos.run")
local cluster = require("chaos.kafka_cluster")
local kafka = require("support.kafka")
local list = require("support.list")
local state_checker = require("chaos.state_checker")
local tablex = require("pl.tablex")
local wait = require("support.wait")

local function kinds_found(history)
  return list.sorted(tablex.keys(list.tally(list.pluck(checker.check(history), "kind"))))
end

describe("three hosts on three brokers", function()
  it("keep the guarantees under faults", function()
    local brokers = cluster.start(#chaos.WORKERS)
    local history = chaos.perform { cluster = brokers, seed = 1, seconds = 10 }
    assert.same({}, list.pluck(checker.check(history), "text"))
    assert.same({}, list.pluck(state_checker.check(history), "text"))

    -- The same history fails with a record lost or repeated, or with a key's records reversed.
    for _, topic in ipairs { "ordered.out", "relayed", "ledger.out" } do
      local sound = history.topics[topic]
      local harms = {
        lost = tablex.filter(sound, function(record)
          return record.id ~= sound[1].id
        end),
        repeated = topic ~= "ordered.out" and list.join(sound, { sound[1] }) or nil,
        reversed = tablex.imap(function(i)
          return sound[i]
        end, tablex.range(#sound, 1, -1)),
      }
      for harm, records in pairs(harms) do
        history.topics[topic] = records
        assert.is_true(#state_checker.check(history) > 0, harm .. " in " .. topic)
      end
      history.topics[topic] = sound
    end
  end)
end)

describe("a member whose heartbeats arrive too late to be answered", function()
  it("still hands partitions to one that joined meanwhile", function()
    local route = cluster.start(1).routes[1]
    local app = App.new { partitions = 2 }
    local script = 'neap.subscribe { group = $group, topics = { $topic } }:on("*", print)'
    local properties = { ["group.protocol"] = "consumer" } -- It sends each assignment only once.
    app:run(script, {
      flags = { brokers = route.brokers, role = "handlers" },
      properties = properties,
    })
    kafka.wait_members(app.group, 1)
    local joiner = app:start(script, { flags = { role = "handlers" }, properties = properties })
    tablex.foreachi(route.links, Link.stall)
    joiner:wait_log("scripts loaded")
    wait.spin(3) -- The length of the fault: above a heartbeat's timeout, and below a session's.
    tablex.foreachi(route.links, Link.resume)
    kafka.wait_members(app.group, 2)
    joiner:wait_log("partitions assigned")
  end)
end)

describe("the chaos checker", function()
  -- Two events of one key, and a timer that is put, cancelled in time, and put again.
  local function sound_history()
    local history = { is_clean = true, notes = {}, topics = {} }
    local function record(id, data)
      return { id = id, key = "k", partition = 0, at = 20, data = data }
    end
    for _, group in ipairs { "durable", "in_place", "hot" } do
      for _, id in ipairs { "1", "2" } do
        table.insert(history.notes, { kind = "begin", group = group, id = id, attempt = 1 })
        table.insert(history.notes, { kind = "end", group = group, id = id, attempt = 1 })
      end
      history.topics[group .. ".out"] =
        { record("1", { attempt = 1 }), record("2", { attempt = 1 }) }
      history.topics[group .. ".__deadletter"] = {}
    end
    for _, call in ipairs { { "put", "a", 10 }, { "cancel", "b" }, { "put", "c", 10 } } do
      table.insert(history.notes, { kind = call[1], call = call[2], due = call[3], timer = "k" })
      table.insert(history.notes, { kind = "ok", call = call[2], at = 5 })
    end
    history.topics["in"] =
      { record("1", { outcomes = { "ack" } }), record("2", { outcomes = { "ack" }, delay = 1 }) }
    history.topics.delayed = { record("2", { due = 10 }) }
    history.topics.fired = { record("c", { due = 10 }) }
    return history
  end

  it("passes a sound history", function()
    assert.same({}, kinds_found(sound_history()))
  end)

  local function finds(kind, what, spoil)
    it("finds " .. what, function()
      local history = sound_history()
      spoil(history.topics, history.notes)
      assert.same({ kind }, kinds_found(history))
    end)
  end

  for _, topic in ipairs { "durable.out", "delayed", "fired" } do
    finds("lost", "a record missing from " .. topic, function(topics)
      table.remove(topics[topic])
    end)
    finds("duplicate", "a record repeated in " .. topic, function(topics)
      table.insert(topics[topic], topics[topic][1])
    end)
  end
  finds("duplicate", "a handler that ran again", function(_, notes)
    table.insert(notes, notes[1])
  end)
  finds("wrong ending", "a dead letter of an acked event", function(topics)
    topics["durable.__deadletter"][1] = topics["in"][1]
  end)
  finds("early", "an early delivery", function(topics)
    topics.fired[1].at = 9.99
  end)
  finds("not cancelled", "a cancelled event that came", function(topics)
    table.insert(topics.fired, tablex.union(topics.fired[1], { id = "a" }))
  end)
  finds("disorder", "handlers of one key that overlap", function(_, notes)
    notes[2], notes[3] = notes[3], notes[2]
  end)
  finds("disorder", "handlers of one partition that overlap", function(topics, notes)
    topics["in"][2].key = "other"
    notes[6], notes[7] = notes[7], notes[6]
  end)
  finds("duplicate", "a repeat behind a hot key", function(_, notes)
    table.insert(notes, notes[11])
  end)
  finds("disorder", "emits out of order", function(topics)
    table.insert(topics["in_place.out"], table.remove(topics["in_place.out"], 1))
  end)
  finds("early", "an early retry", function(topics, notes)
    topics["in"][2].data.outcomes = { "retry_later", "ack" }
    for group, ending in pairs { durable = notes[4], in_place = notes[8], hot = notes[12] } do
      topics[group .. ".out"][2].data.attempt = 2
      ending.at, ending.delay = 1, 0.5
      table.insert(notes, { kind = "begin", group = group, id = "2", attempt = 2, at = 1.4 })
      table.insert(notes, { kind = "end", group = group, id = "2", attempt = 2 })
    end
  end)
  finds("unanswered", "a cancel that failed", function(_, notes)
    table.insert(notes, { kind = "cancel", call = "d", timer = "other" })
  end)
  finds("attempts", "an attempt too few", function(_, notes)
    table.remove(notes, 4)
  end)
  finds("attempts", "an attempt too many", function(_, notes)
    table.insert(notes, tablex.union(notes[1], { attempt = 2 }))
  end)
end)
