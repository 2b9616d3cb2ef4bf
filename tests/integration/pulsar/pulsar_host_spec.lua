-- Pulsar as the host's cluster: the schedule log, topics that are replaced, and the commands.

local App = require("support.app")
local events = require("support.events")
local kafka = require("support.kafka")
local list = require("support.list")
local neap = require("support.neap")
local pulsar = require("support.pulsar")
local tablex = require("pl.tablex")
local uv = require("luv")
local wait = require("support.wait")

local IDLE = "neap.on_start(function() end)"
local ONE_SHARD = { flags = { partitions = 1 } }

local function new_app(partitions)
  return App.new { broker = pulsar, partitions = partitions }
end

local function command(app, ...)
  local args = { ... }
  return pulsar.command(
    tablex.insertvalues(
      args,
      { "--schedules-topic", app.schedules, "--history-topic", app.history }
    )
  )
end

local function succeed(...)
  local result = command(...)
  assert.equal(0, result.code, result.errors)
  return result
end

describe("exactly once on Pulsar", function()
  it("is refused as the scripts load", function()
    local folder = App.new { partitions = false }:folder [[
      neap.subscribe { group = $group, topics = { $topic }, exactly_once = true }:on("*", print)
    ]]
    local result = pulsar.command { "check", folder }
    assert.equal(2, result.code, result.errors)
    assert.matches("no transactions on Pulsar; use Kafka", result.errors)
  end)
end)

local function replace(topic, config)
  pulsar.delete_topic(topic)
  pulsar.create_topic(topic, 1, config)
end

describe("a host on Pulsar", function()
  it("runs the billing example as it is", function()
    local flags =
      tablex.union(pulsar.flags(), { ["schedules-topic"] = false, ["history-topic"] = false })
    local host = neap.run("scripts/billing", { flags = flags, env = { BILLING_DEMO = "1" } })
    for _, message in ipairs { "invoice booked", "retrying", "reminder sent", "dead letter" } do
      host:wait_log(message)
    end
  end)

  it("keeps delays, cancels and retries over a crash", function()
    local app = new_app()
    app:add_topic("out")
    local script = [[
      neap.subscribe({ group = $group, retry = "durable", topics = { $topic } })
        :on("*", function(event, ctx)
        if event.type == "cancel" then
          ctx:cancel(event.id)
        elseif event.type ~= "retry" then
          ctx:emit($out, { type = "t", id = event.id, schedule_id = event.id, delay = event.type })
        elseif ctx.attempt == 1 then
          return neap.retry { delay = "3s" }
        else
          ctx:emit($out, event)
        end
      end)
    ]]
    local first = app:run(script)
    app:send {
      { id = "kept", type = "3s" },
      { id = "cancelled", type = "1h" },
      { id = "cancelled", type = "cancel" },
      { id = "moved", type = "1h" },
      { id = "moved", type = "3s" },
      { id = "retried", type = "retry" },
      { id = "waiting", type = "1h" },
    }
    app:wait_caught_up()
    first:kill()
    app:run(script)
    wait.till("only one is pending", function()
      local pending = list.pluck(succeed(app, "schedules", "list", "--json"):reports(), "id")
      return tablex.deepcompare({ "waiting" }, pending), table.concat(pending, " ")
    end)
    pulsar.wait_caught_up(app.retry_group, app.retry_topic)
    local delivered = tablex.makeset(events.ids(pulsar.read(app.out)))
    assert.same({ "kept", "moved", "retried" }, list.sorted(tablex.keys(delivered)))
  end)

  it("trims the old part of its schedule log, and keeps what was pending there", function()
    local app = new_app(false)
    app:add_topic("out")
    app:run(IDLE, ONE_SHARD):stop()
    local records, long_ago = {}, (os.time() - 7 * 3600) * 1000
    for n = 1, 100 do
      local put = events.schedule("s" .. n, app.out, os.time() + 3600)
      put.timestamp = long_ago
      table.insert(records, put)
      records[#records + 1] = n > 3 and { key = put.key, timestamp = long_ago } or nil
    end
    pulsar.produce(app.schedules, records, { batching = false })
    local host = app:run(IDLE)
    wait.till("the log is trimmed", function()
      local left = pulsar.lag("neap.keep", app.schedules)
      return left < 100, tostring(left)
    end)
    host:stop()
    local pending = list.pluck(succeed(app, "schedules", "list", "--json"):reports(), "id")
    assert.same({ "s1", "s2", "s3" }, list.sorted(pending))
    succeed(app, "schedules", "cancel", "s1")
    succeed(app, "schedules", "reschedule", "s2", "--delay", "0s")
    app:run(IDLE):wait_status("one is pending", function(status)
      return status.workers[1].scheduler.pending == 1
    end)
    assert.same({ "s2" }, events.ids(pulsar.read(app.out)))
  end)

  it("refuses a schedules topic whose messages expire, and gives the remedy", function()
    local app = new_app(false)
    app:add_topic("schedules")
    pulsar.admin("POST", pulsar.path(app.schedules) .. "/messageTTL?messageTTL=60")
    wait.till("the policy applies", function()
      return pulsar.admin("GET", pulsar.path(app.schedules) .. "/messageTTL?applied=true") == 60
    end)
    local host = app:start(IDLE)
    host:wait_exit(2)
    assert.matches("a message TTL; run: pulsar-admin", table.concat(host.stderr), 1, true)
  end)

  it("has the commands publish, tail, schedules and dlq", function()
    local app = new_app()
    local host = app:run [[
      neap.subscribe({ group = $group, topics = { $topic } }):on("*", function(event)
        report { id = event.id }
        return os.rename($gates .. "mended", $gates .. "mended") or neap.reject("not yet")
      end)
    ]]
    local receipt = succeed(app, "publish", app.topic, "--type", "t", "--id", "now"):reports()[1]
    assert.equal(pulsar.read(app.topic)[1].offset, receipt.offset)
    succeed(app, "publish", app.topic, "--type", "t", "--id", "later", "--delay", "1h")
    succeed(app, "schedules", "show", "later")
    local by_full_name = { "--json", "--topic", pulsar.full_name(app.topic) }
    assert.equal(1, #succeed(app, "schedules", "list", unpack(by_full_name)):reports())
    succeed(app, "schedules", "reschedule", "later", "--delay", "1s")
    app:wait_dead_letters(2)
    local lines = succeed(app, "tail", app.topic, "--exit"):reports()
    assert.same({ "now", "later" }, list.pluck(list.pluck(lines, "event"), "id"))
    wait.till("it has ended", function()
      return command(app, "schedules", "show", "later").code == 3
    end)

    assert.equal(1, #succeed(app, "schedules", "history", unpack(by_full_name)):reports {
      outcome = "delivered",
    })
    assert.equal(2, #succeed(app, "dlq", "list", app.dead_letter_topic, "--json"):reports())
    app:open("mended")
    for _ = 1, 2 do
      succeed(app, "dlq", "replay", app.dead_letter_topic)
    end
    host:wait_reports(4)
    assert.equal(2, #pulsar.read(app.retry_topic))
  end)
end)

describe("a topic of Pulsar that is replaced", function()
  for name, config in pairs {
    ["with an id"] = { properties = { ["neap.id"] = "one" } },
    ["with none"] = {},
  } do
    it("gets no delayed event that was meant for the old one, " .. name, function()
      local app = new_app(false)
      app:add_topic("out", 1, config)
      local host = app:run(IDLE)
      succeed(app, "publish", app.out, "--type", "t", "--id", "warm", "--delay", "1ms")
      pulsar.wait_records(app.out, 1)
      succeed(app, "publish", app.out, "--type", "t", "--id", "old", "--delay", "1h")
      replace(app.out)
      succeed(app, "schedules", "reschedule", "old", "--delay", "0s")
      local parked = pulsar.wait_records(app.schedules .. ".__deadletter", 1)[1]
      assert.matches("replaced", kafka.header(parked, "neap-error"))
      succeed(app, "publish", app.out, "--type", "t", "--id", "new", "--delay", "1ms")
      pulsar.wait_records(app.out, 1)
      host:stop()
      assert.same({ "new" }, events.ids(pulsar.read(app.out)))
    end)
  end

  it("gets no write that was under way to the old one", function()
    local app = new_app()
    app:add_topic("out")
    local host = app:run [[
      local properties = { ["linger.ms"] = 5000, ["batch.num.messages"] = 2 }
      local sink = neap.sink { topic = $out, properties = properties }
      neap.subscribe({ group = $group, topics = { $topic } }):on("*", function(event, ctx)
        ctx:emit(sink, event)
        report { id = event.id }
      end)
    ]]
    app:send { { id = "a" }, { id = "b" } }
    pulsar.wait_records(app.out, 2)
    app:send { { id = "old" } }
    host:wait_report { id = "old" }
    host:wait_status("the write is under way", function(status)
      return status.workers[1].sinks[1].pending == 1
    end)
    local worker = host:children()[1]
    uv.kill(worker, "sigstop")
    replace(app.out)
    uv.kill(worker, "sigcont")
    local letter = app:wait_dead_letters(1)[1]
    assert.equal("old", events.decode(letter).id)
    assert.matches("replaced", kafka.header(letter, "neap-error"))
    app:send { { id = "c" }, { id = "d" } }
    assert.same({ "c", "d" }, events.ids(pulsar.wait_records(app.out, 2)))
  end)

  it("gets no commit that was meant for the old one", function()
    local app = new_app()
    local host = app:run [[
      neap.subscribe({ group = $group, topics = { $topic } }):on("*", function(event)
        report { id = event.id }
        if event.id == "old" then await("go") end
      end)
    ]]
    app:send { { id = "old" } }
    host:wait_report { id = "old" }
    replace(app.topic)
    app:send { { id = "new" } }
    app:open("go")
    host:wait_report { id = "new" }
    app:wait_caught_up()
  end)
end)
