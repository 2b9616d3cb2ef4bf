-- Each way in which a handler can end, and what becomes of its event.

local App = require("support.app")
local events = require("support.events")
local kafka = require("support.kafka")
local list = require("support.list")
local tablex = require("pl.tablex")
local wait = require("support.wait")

describe("a handler", function()
  local app, host

  -- The event's type picks how its first attempt ends. A second attempt acks.
  lazy_setup(function()
    app = App.new()
    app:add_topic("out")
    host = app:run [[
      local endings = {
        ["nothing"] = function() end,
        ["true"] = function() return true end,
        ["a receipt"] = function() return neap.publish($out, { type = "note" }) end,
        ["ack"] = function() return neap.ack() end,
        ["raised ack"] = function() error(neap.ack()) end,
        ["retry"] = function() return neap.retry() end,
        ["raised retry"] = function() error(neap.retry { reason = "later" }) end,
        ["reject"] = function() return neap.reject("not wanted") end,
        ["raised reject"] = function() error(neap.reject "not wanted") end,
        ["dead_letter"] = function() return neap.dead_letter("not wanted") end,
        ["raised dead_letter"] = function() error(neap.dead_letter "not wanted") end,
        ["an error"] = function() error("out of cheese") end,
        ["a raised table"] = function() error { code = 7 } end,
        ["false"] = function() return false end,
        ["nil and an error"] = function() return nil, "ledger is away" end,
        ["a timeout"] = function() neap.sleep("1h") end,
        ["a string"] = function() return "done" end,
        ["a number"] = function() return 42 end,
        ["a table"] = function() return { ok = true } end,
        ["a bad payload"] = function(event) report { unreachable = event.data } end,
      }
      local sub = neap.subscribe {
        retry = "durable",
        group = $group, topics = { $topic }, timeout = "2s", backoff = { min = "10ms" },
      }
      for name, ending in pairs(endings) do
        sub:on(name, function(event, ctx)
          report { id = event.id, attempt = ctx.attempt }
          ctx:emit($out, { type = "emitted", key = event.id, subject = "attempt " .. ctx.attempt })
          if ctx.attempt == 1 then return ending(event) end
        end)
      end
    ]]
  end)

  local function deliver(ending)
    app:send { { id = ending, type = ending, key = ending } }
    app:wait_caught_up()
  end

  -- All that an event has caused.
  local function effects(key)
    local emitted = tablex.imap(events.decode, list.where(kafka.read(app.out), "key", key))
    local dead = list.where(kafka.read(app.dead_letter_topic), "key", key)
    return {
      attempts = list.pluck(host:reports({ id = key }), "attempt"),
      emitted = list.pluck(emitted, "subject"),
      dead = tablex.imap(kafka.header, dead, "pp-disposition"),
    }
  end

  local function cause(key)
    return kafka.header(app:wait_dead_letter(key), "neap-error")
  end

  local function logged(pattern)
    return host:wait_for("a log line that matches " .. pattern, function()
      return tablex.filter(host.stderr, string.find, pattern)[1]
    end)
  end

  for _, ending in ipairs({ "nothing", "true", "a receipt", "ack", "raised ack" }) do
    it(("that ends with %s has its emits sent before its commit"):format(ending), function()
      deliver(ending)
      assert.same({ attempts = { 1 }, emitted = { "attempt 1" }, dead = {} }, effects(ending))
    end)
  end

  for ending, log in
    tablex.sort({
      ["retry"] = false,
      ["raised retry"] = false,
      ["an error"] = "main%.lua:13: out of cheese",
      ["a raised table"] = "main%.lua:14",
      ["false"] = "main%.lua:%d+.*false",
      ["nil and an error"] = "ledger is away",
      ["a timeout"] = "timed out",
    })
  do
    it(
      ("that ends with %s is retried, and that attempt's emits are dropped"):format(ending),
      function()
        deliver(ending)
        host:wait_report { id = ending, attempt = 2 }
        kafka.wait_caught_up(app.retry_group, app.retry_topic)
        assert.same({ attempts = { 1, 2 }, emitted = { "attempt 2" }, dead = {} }, effects(ending))
        if log then
          assert.matches(ending, logged(log), 1, true)
        end
      end
    )
  end

  for ending, expected in
    tablex.sort({
      ["reject"] = { "reject", "not wanted" },
      ["raised reject"] = { "reject", "not wanted" },
      ["dead_letter"] = { "dead_letter", "not wanted" },
      ["raised dead_letter"] = { "dead_letter", "not wanted" },
      ["a string"] = { "dead_letter", "done" },
      ["a number"] = { "dead_letter", "42" },
      ["a table"] = { "dead_letter", "table" },
    })
  do
    it(("that ends with %s is dead-lettered before its commit"):format(ending), function()
      deliver(ending)
      assert.same({ attempts = { 1 }, emitted = {}, dead = { expected[1] } }, effects(ending))
      assert.matches(expected[2], cause(ending))
    end)
  end

  it("that reads a payload which does not decode has its event rejected", function()
    local headers = {
      { "ce_specversion", "1.0" },
      { "ce_id", "torn" },
      { "ce_source", "spec" },
      { "ce_type", "a bad payload" },
      { "content-type", "application/json" },
    }
    kafka.produce(app.topic, { { key = "torn", value = '{"total":', headers = headers } })
    app:wait_caught_up()
    assert.same({ attempts = { 1 }, emitted = {}, dead = { "reject" } }, effects("torn"))
    assert.matches("JSON", cause("torn"))
  end)

  it("is not reached by an event that has no route", function()
    deliver("unrouted")
    assert.same({ attempts = {}, emitted = {}, dead = { "dead_letter" } }, effects("unrouted"))
    assert.matches("unrouted", cause("unrouted"))
  end)

  it("is not reached by a record that is no event, and the partition goes on", function()
    kafka.produce(app.topic, { { key = "poison", value = "\255\254 not an event" } })
    app:send { { id = "next", type = "ack" } }
    app:wait_caught_up()
    assert.same({ attempts = {}, emitted = {}, dead = { "reject" } }, effects("poison"))
    assert.equal("\255\254 not an event", app:wait_dead_letter("poison").value)
    host:wait_report { id = "next" }
  end)
end)

describe("a timeout", function()
  it("frees the lane, and the abandoned attempt has no later effect", function()
    local app = App.new()
    app:add_topic("out")
    local host = app:run [[
      local sub = neap.subscribe {
        group = $group, topics = { $topic }, timeout = "300ms", max_attempts = 1,
      }
      sub:on("*", function(event, ctx)
        if event.id == "stuck" then await("go") end
        ctx:emit($out, { type = "finished", id = event.id })
      end)
    ]]
    app:send { { id = "stuck", key = "stuck" }, { id = "next" } }
    app:wait_caught_up()
    assert.matches("timed out", kafka.header(app:wait_dead_letter("stuck"), "neap-error"))
    app:open("go")
    wait.throughout(0.5, "only the second event emits", function()
      return tablex.deepcompare({ "next" }, events.ids(kafka.read(app.out)))
    end)
    host:stop()
  end)
end)

describe("/status", function()
  it("counts each disposition", function()
    local app = App.new()
    local host = app:run [[
      neap.subscribe { group = $group, topics = { $topic } }:on("*", function(event)
        if event.type == "retry" then return neap.retry { delay = "1h" } end
        if event.type ~= "ack" then return neap[event.type]("as asked") end
      end)
    ]]
    local counts = { ack = 4, retry = 3, reject = 2, dead_letter = 1 }
    for kind, count in pairs(counts) do
      app:send(events.numbered(count, function()
        return { type = kind }
      end))
    end
    host:wait_partition(app.topic, 0, "is committed", function(entry)
      return entry.committed == 10 and entry.open == 0
    end)
    local subscription = host:status().workers[1].subscriptions[1]
    assert.same(counts, subscription.handled)
    assert.same(
      { app.group, "running", 0 },
      { subscription.group, subscription.state, subscription.in_flight }
    )
  end)
end)
