-- Which events reach which handler, what the handler is told, and the topics behind a subscription.

local App = require("support.app")
local events = require("support.events")
local kafka = require("support.kafka")
local list = require("support.list")

describe("routing", function()
  local app, host

  lazy_setup(function()
    app = App.new { partitions = 2 }
    app:add_topic("second")
    host = app:run [[
      local sub = neap.subscribe { group = $group, topics = { $topic, $second } }
      for _, route in ipairs { "*", "order.*", "order.paid.*", "order.paid.late" } do
        sub:on(route, function(event, ctx)
          report {
            id = event.id, route = route, attempt = ctx.attempt, group = ctx.group,
            topic = ctx.topic, partition = ctx.partition, offset = ctx.offset, key = ctx.key,
            timestamp = ctx.timestamp, tenant = ctx.headers.tenant, same = ctx.event == event,
          }
        end)
      end
    ]]
  end)

  it("prefers the exact type, then the longest prefix, then the catch-all", function()
    for event_type, route in pairs({
      ["order.paid.late"] = "order.paid.late",
      ["order.paid.late.again"] = "order.paid.*",
      ["order.paid.early"] = "order.paid.*",
      ["order.paid"] = "order.*",
      ["orders.paid"] = "*",
      ["order"] = "*",
    }) do
      app:send { { id = event_type, type = event_type } }
      assert.equal(route, host:wait_report({ id = event_type }).route, event_type)
    end
  end)

  it("tells the handler where its record came from", function()
    local headers = { { "tenant", "first" }, { "tenant", "last" } }
    local sent = { id = "ctx", key = "k", partition = 1, headers = headers, timestamp = 1.7e12 }
    local position = app:send({ { id = "before", partition = 1 }, sent })[2]
    assert.same({
      id = "ctx",
      route = "*",
      attempt = 1,
      group = app.group,
      topic = app.topic,
      partition = 1,
      offset = position.offset,
      key = "k",
      timestamp = 1.7e9,
      tenant = "last",
      same = true,
    }, host:wait_report({ id = "ctx" }))
  end)

  it("reads and commits every topic of the subscription", function()
    app:send({ { id = "elsewhere" } }, app.second)
    assert.equal(app.second, host:wait_report({ id = "elsewhere" }).topic)
    kafka.wait_caught_up(app.group, app.second)
    app:wait_caught_up()
  end)
end)

describe("a subscription", function()
  it("begins a new group at the earliest record, or at the latest when asked", function()
    local app = App.new()
    app:send { { id = "old" } }
    local host = app:run [[
      for _, start in ipairs { "default", "latest" } do
        local options = { group = $group .. start, topics = { $topic } }
        options.start = start ~= "default" and start or nil
        neap.subscribe(options):on("*", function(event)
          report { start = start, id = event.id }
        end)
      end
    ]]
    app:send { { id = "new" } }
    assert.same({ "old", "new" }, list.pluck(host:wait_reports(2, { start = "default" }), "id"))
    assert.same({ "new" }, list.pluck(host:wait_reports(1, { start = "latest" }), "id"))
  end)

  it("repeats nothing after a clean stop by SIGTERM or SIGINT", function()
    local app = App.new { partitions = 2 }
    local script = [[
      neap.subscribe { group = $group, topics = { $topic } }:on("*", function(event)
        report { id = event.id }
      end)
    ]]
    for _, signal in ipairs({ "sigint", "sigterm" }) do
      local host = app:run(script)
      app:send(events.numbered(50))
      host:wait_reports(50)
      host:send(signal)
      host:wait_exit(0)
      assert.equal(50, #host:reports())
      assert.equal(0, kafka.lag(app.group, app.topic))
    end
  end)

  it("drains and leaves its group on unsubscribe, while the others go on", function()
    local app = App.new()
    local host = app:run [[
      local leaving = neap.subscribe { group = $group, topics = { $topic } }
      leaving:on("*", function(event)
        leaving:unsubscribe()
        neap.sleep(0.2)
        report { by = "leaving", id = event.id }
      end)
      neap.subscribe { group = $group .. "-staying", topics = { $topic } }:on("*", function(event)
        report { by = "staying", id = event.id }
      end)
    ]]
    app:send(events.numbered(2))
    host:wait_status("the subscription stops", function(status)
      return list.where(status.workers[1].subscriptions, "group", app.group)[1].state == "stopped"
    end)
    kafka.wait_members(app.group, 0)
    app:send { { id = "3" } }
    assert.same(list.numbers(3), list.pluck(host:wait_reports(3, { by = "staying" }), "id"))
    assert.same({ "1" }, list.pluck(host:reports({ by = "leaving" }), "id"))
    assert.equal(1, app:committed())
  end)

  it("hands its own properties to its consumer", function()
    local app = App.new()
    app:run [[
      neap.subscribe {
        group = $group, topics = { $topic }, properties = { ["client.id"] = "picked-by-script" },
      }:on("*", function() end)
    ]]
    assert.equal("picked-by-script", kafka.wait_members(app.group, 1)[1].client)
  end)
end)

describe("topic creation", function()
  local TOPICS = { "topic", "retry_topic", "dead_letter_topic", "schedules", "history" }
  local SCRIPT = [[
    neap.subscribe { group = $group, retry = "durable", topics = { $topic } }
      :on("*", function(event)
      report { id = event.id }
    end)
  ]]

  it("makes what a subscription and the scheduler need", function()
    local app = App.new { partitions = false }
    app:run(SCRIPT, { flags = { partitions = false } })
    for _, name in ipairs(TOPICS) do
      assert.equal(4, kafka.describe(app[name]).partitions, name)
    end
    local schedules = kafka.describe(app.schedules).config
    assert.equal("compact", schedules["cleanup.policy"])
    assert.equal("-1", schedules["retention.ms"])
    assert.equal(6 * 3600e3, tonumber(schedules["min.compaction.lag.ms"]))
    assert.equal(24 * 3600e3, tonumber(schedules["delete.retention.ms"]))
    assert.equal(7 * 24 * 3600e3, tonumber(kafka.describe(app.history).config["retention.ms"]))
  end)

  it("follows the options, and leaves an existing topic as it is", function()
    local app = App.new { partitions = 1 }
    app:run(SCRIPT, { flags = { partitions = 3, ["history-retention"] = "2h" } })
    assert.equal(1, kafka.describe(app.topic).partitions)
    assert.equal(3, kafka.describe(app.retry_topic).partitions)
    assert.equal(2 * 3600e3, tonumber(kafka.describe(app.history).config["retention.ms"]))
  end)

  it("makes nothing under --no-create-topics, and names the topic it waits for", function()
    local app = App.new { partitions = false }
    local host = app:start(SCRIPT, { flags = { ["no-create-topics"] = true } })
    host:wait_for("the log names the missing topic", function()
      return table.concat(host.stderr):find(app.topic, 1, true)
    end)
    for _, name in ipairs(TOPICS) do
      assert.is_false(kafka.exists(app[name]), name)
    end
    for _, name in ipairs(TOPICS) do
      app:add_topic(name, 1, name == "schedules" and { ["cleanup.policy"] = "compact" } or nil)
    end
    app:send { { id = "at last" } }
    host:wait_report { id = "at last" }
  end)
end)
