-- A broker that takes less metadata with a commit than Kafka does by default.

local App = require("support.app")
local Broker = require("support.broker")
local events = require("support.events")
local kafka = require("support.kafka")
local list = require("support.list")
local tablex = require("pl.tablex")

describe("a broker with a low offset.metadata.max.bytes", function()
  setup(function()
    kafka.use(Broker.new({ "offset.metadata.max.bytes=600" }):start().address)
  end)

  it("still takes commits when the keys that wait do not fit", function()
    local app = App.new()
    local host = app:run [[
      neap.subscribe { group = $group, topics = { $topic } }:on("*", function()
        return neap.retry { delay = "1h" }
      end)
    ]]
    app:send(events.numbered(120, function(n)
      return { key = "k" .. n }
    end))
    app:wait_caught_up()
    host:wait_for("a commit that counts them", function()
      return kafka.commit_metadata(app.group, app.topic):find("waiting=120$")
    end)
  end)

  it("still takes commits, with as many finished records as fit, and none is lost", function()
    local COUNT = 10000
    local app = App.new()
    local script = [[
      neap.subscribe { group = $group, topics = { $topic }, ordering = "key", retry = "in_place",
        max_attempts = false }:on("*", function(event, ctx)
          if ctx.key == "hot" and not os.rename($gates .. "go", $gates .. "go") then
            return neap.retry { delay = "20ms" }
          end
          report { id = event.id }
        end)
    ]]
    app:send(events.numbered(COUNT, function(n)
      return { key = n % 2 == 0 and "hot" or "k" .. n }
    end))
    local first = app:run(script)
    first:wait_log("offset.metadata.max.bytes", "warn")
    first:wait_for("a commit lists some", function()
      return (kafka.commit_metadata(app.group, app.topic) or ""):find("finished=")
    end)
    first:stop()
    app:open("go")
    local second = app:run(script)
    app:wait_caught_up()
    second:stop()
    local times = list.tally(list.pluck(list.join(first:reports(), second:reports()), "id"))
    assert.equal(COUNT, tablex.size(times))
    assert.equal(1, times["501"])
  end)
end)
