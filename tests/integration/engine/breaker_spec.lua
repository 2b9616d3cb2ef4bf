-- The breaker and the rate on a real broker. The rest is in tests/apps/outages, and a full-size
-- outage is in tests/long/downstream_outage_spec.lua.

local App = require("support.app")
local events = require("support.events")
local kafka = require("support.kafka")
local list = require("support.list")
local metrics = require("support.metrics")
local neap = require("support.neap")
local wait = require("support.wait")

local DOWNSTREAM = [[
  neap.subscribe { group = $group, topics = { $topic }, max_attempts = 3 }:on("*", function(event)
    assert(os.rename($gates .. "up", $gates .. "up"), "the downstream is down for " .. event.id)
    report { id = event.id }
  end)
]]

local function own_keys(n)
  return { key = tostring(n) }
end

describe("the breaker", function()
  it("passes its specs", function()
    -- These are bound by the processor, which they share with five other files.
    local result = neap.command(
      { "test", "tests/apps/outages", "--log-level", "error" },
      { seconds = 3 * wait.DEADLINE_SECONDS }
    )
    assert.equal(0, result.code, result.output)
  end)

  for _, options in ipairs { 'retry = "ordered"', "exactly_once = true" } do
    it("gets past replayed letters that are still bad, with " .. options, function()
      local app = App.new()
      local host = app:run(([[
        neap.subscribe {
          group = $group, topics = { $topic }, breaker = { after = 5 }, %s
        }:on("*", function(event)
          if not os.rename($gates .. "replay", $gates .. "replay") then
            return neap.reject("not yet")
          end
          assert(event.id == "20", "still bad")
          report { id = event.id }
        end)
      ]]):format(options))
      app:send(events.numbered(20, own_keys))
      app:wait_dead_letters(20)
      app:open("replay")
      app:succeed("dlq", "replay", app.dead_letter_topic)
      host:wait_report { id = "20" }
    end)
  end

  it(
    "says where an event is that keeps failing in silence, and logs each that is dropped",
    function()
      local app = App.new()
      local host = app:run([[
      neap.subscribe {
        group = $group, topics = { $topic }, backoff = { min = "10ms" }, dead_letter_topic = false,
      }:on("*", function(event)
        return event.id == "1" and neap.retry {} or neap.reject("no")
      end)
    ]])
      app:send(events.numbered(31, own_keys))
      local line = host:wait_log("an event keeps failing", "warn")
      assert.same({ app.topic, 0, 0 }, { line.topic, line.partition, line.offset })
      app:wait_caught_up()
      host:stop()
      assert.is_true(#host:logs("event dropped") >= 30)
    end
  )

  it("shows while it is open, folds the log, and lets the backlog go on afterwards", function()
    local app = App.new()
    app:send(events.numbered(1000, own_keys))
    local host = app:run(DOWNSTREAM)
    local open = ('neap_breaker_open{group="%s"}'):format(app.group)
    metrics.check(metrics.wait(host, { [open] = 1 }))
    assert.matches("is down", host:wait_log("breaker open", "error").reason)
    local subscription = host:status().workers[1].subscriptions[1]
    assert.equal("open", subscription.breaker.state)
    host:wait_partition(app.topic, 0, "shows what waits beside its lag", function(partition)
      return partition.waiting >= 50 and partition.lag > 500
    end)
    assert.equal(10, #host:logs("handler failed"))

    app:open("up")
    host:wait_reports(1000)
    host:wait_log("breaker closed")
    metrics.wait(host, { [open] = 0 })
    host:stop()
    local folded = host:logs("repeated lines were left out")[1]
    assert.same({ "handler failed", true }, { folded.line, folded.count >= 40 })
    assert.same({}, kafka.read(app.dead_letter_topic))
  end)
end)

describe("a rate", function()
  it("is shared by the hosts of a group", function()
    local app = App.new { partitions = 4 }
    local script = [[
      neap.subscribe { group = $group, topics = { $topic }, rate = "1200/m" }:on("*", function()
        report { at = neap.now() }
      end)
    ]]
    local hosts = { app:run(script), app:run(script) }
    kafka.wait_members(app.group, 2, app.topic)
    app:send(events.numbered(64, function(n)
      return { partition = n % 4 }
    end))
    for _, host in ipairs(hosts) do
      local times = list.pluck(host:wait_reports(32), "at")
      assert.is_true(times[32] - times[1] > 2.9, "32 events took " .. times[32] - times[1])
    end
  end)

  it("and a breaker are refused with the remedy if they are misspelt", function()
    for option, message in pairs {
      ["rate = 10"] = 'such as "10/s"',
      ['rate = "0/s"'] = 'such as "10/s"',
      ['rate = "10/fortnight"'] = 'such as "10/s"',
      ["breaker = 50"] = "{ after = 50 }",
      ["breaker = { afer = 5 }"] = 'did you mean "after"',
    } do
      local script = 'require("neap").subscribe { group = "g", topics = "t", %s }:on("*", print)'
      local result =
        neap.command { "check", App.new({ partitions = false }):folder(script:format(option)) }
      assert.matches(message, result.errors, 1, true)
    end
  end)
end)
