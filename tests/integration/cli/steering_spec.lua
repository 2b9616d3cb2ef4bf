-- neap pause, resume, skip and retry.

local App = require("support.app")
local events = require("support.events")
local kafka = require("support.kafka")
local neap = require("support.neap")
local steering = require("support.steering")

local function new_app()
  return App.new { partitions = 2 }
end

local function assert_fails(code, text, result)
  assert.equal(code, result.code, result.errors)
  assert.matches(text, result.errors, 1, true)
end

describe("an operator", function()
  local busted = { it = it, assert = assert }
  steering.declare_pause(busted, new_app)
  for _, options in ipairs { 'retry = "ordered"', 'retry = "in_place"', "state = true" } do
    steering.declare_retries(busted, new_app, options)
    steering.declare_skips(busted, new_app, options)
  end
  steering.declare_retries(busted, new_app, 'retry = "durable"')
  steering.declare_durable_skips(busted, new_app)

  it("runs each durable retry once, though two ask at once", function()
    local app = new_app()
    local host = app:run(steering.script('retry = "durable", breaker = false'))
    app:send(events.numbered(200, function()
      return { type = "sick" }
    end))
    app:wait_caught_up()
    kafka.wait_members(app.retry_group, 1)
    app:open("cure")
    local args = { "retry", app.group, "-b", kafka.BROKERS, "--schedules-topic", app.schedules }
    for _, command in ipairs { neap.spawn(args), neap.spawn(args) } do
      command:wait_exit(0)
    end
    host:wait_reports(200, { ok = true })
    local puts = 0
    for _, record in ipairs(kafka.read(app.schedules)) do
      puts = puts + (record.value and 1 or 0)
    end
    assert.equal(400, puts)
  end)

  it("skips a waiting event behind the backlog of a paused group", function()
    local app = App.new()
    local host = app:run(steering.script())
    app:send { { id = "a", key = "k", type = "sick" } }
    app:wait_waiting(host, 1)
    app:succeed("pause", app.group)
    app:send { { id = "b", key = "other" }, { id = "c", key = "k" } }
    host:wait_partition(app.topic, 0, "has the backlog", function(partition)
      return partition.open == 2
    end)
    app:succeed("skip", app.group, app.topic .. "/0/0")
    app:wait_dead_letters(1)
    app:succeed("resume", app.group)
    assert.same({ "b", "c" }, steering.ids(host, 2))
  end)

  it("skips a record whose handler hangs, even while the group is paused", function()
    local app = new_app()
    local host = app:run(steering.script())
    app:send { { id = "a", type = "stuck", partition = 1 }, { id = "b", partition = 1 } }
    host:wait_report { stuck = "a" }
    assert_fails(
      1,
      "is paused, but handlers are still running in 1 worker",
      app:command("pause", app.group, "--wait", "4s")
    )
    app:succeed("skip", app.group, app.topic .. "/1/0")
    app:wait_dead_letters(1)
    assert.same({}, host:reports { ok = true })
    app:succeed("resume", app.group)
    assert.same({ "b" }, steering.ids(host, 1))
  end)

  for _, options in ipairs { 'retry = "ordered"', "exactly_once = true" } do
    it("skips a record that emits to a missing topic, with " .. options, function()
      local app = App.new()
      app:add_topic("out")
      local host = app:run(([[
        neap.subscribe { group = $group, topics = { $topic }, %s }:on("*", function(event, ctx)
          ctx:emit(event.id == "a" and $out .. "-missing" or $out, { type = "t", id = event.id })
        end)
      ]]):format(options))
      app:send { { id = "a" }, { id = "b" } }
      host:wait_partition(app.topic, 0, "is held", function(partition)
        return (partition.held_by or ""):find("does not exist")
      end)
      app:succeed("skip", app.group, app.topic .. "/0/0")
      app:wait_caught_up()
      local letters = kafka.read(app.dead_letter_topic)
      assert.equal(1, #letters)
      assert.equal("an operator skipped it", kafka.header(letters[1], "neap-error"))
      assert.equal(1, #kafka.read(app.out))
    end)
  end

  it("skips a record again when its replay fails too", function()
    local app = App.new()
    local host = app:run(steering.script('retry = "in_place"'))
    app:send { { id = "a", type = "sick" } }
    for count = 1, 2 do
      host:wait_reports(count, { failed = "a" })
      app:succeed("skip", app.group, app.topic .. "/0/0")
      app:wait_dead_letters(count)
      app:succeed("dlq", "replay", app.dead_letter_topic)
    end
  end)

  it("is told that an open breaker holds retries back", function()
    local app = App.new()
    local host = app:run(steering.script("breaker = { after = 5 }"))
    app:send(events.numbered(6, function(n)
      return { type = "sick", key = tostring(n) }
    end))
    host:wait_log("breaker open")
    assert.matches("as probes, since its breaker is open", app:succeed("retry", app.group))
  end)

  it("skips a record while no host runs, and is told what cannot be done", function()
    local app = new_app()
    local host = app:run(steering.script())
    app:send { { id = "a", partition = 0 } }
    app:wait_caught_up()
    host:stop()
    app:send { { id = "b", partition = 0 }, { id = "c", partition = 0 } }
    assert_fails(1, "is done with", app:command("skip", app.group, app.topic .. "/0/0"))
    assert_fails(1, "there is no record", app:command("skip", app.group, app.topic .. "/0/3"))
    assert_fails(1, "there is no record", app:command("skip", app.group, app.topic .. "/9/0"))
    assert_fails(1, "does not read", app:command("skip", app.group, app.history .. "/0/0"))
    assert_fails(2, "as in: neap skip", app:command("skip", app.group, app.topic .. "/0"))
    assert_fails(1, "those that it knows are " .. app.group, app:command("pause", "nobody"))
    assert_fails(
      1,
      "give --app",
      neap.command { "pause", app.group, "-b", kafka.BROKERS, "--app", "other" }
    )
    assert_fails(1, "no host is running", app:command("retry", app.group))

    assert_fails(1, "has no skip", app:command("skip", app.group, app.topic .. "/0/2", "--undo"))
    app:succeed("skip", app.group, app.topic .. "/0/2")
    app:succeed("skip", app.group, app.topic .. "/0/2", "--undo")
    assert.matches("will dead%-letter", app:succeed("skip", app.group, app.topic .. "/0/1"))
    host = app:run(steering.script())
    assert.same({ "c" }, steering.ids(host, 1))
    app:wait_dead_letters(1)
    app:succeed("offsets", app.group, "--to", "earliest")
    assert.same({ "c", "a", "b", "c" }, steering.ids(host, 4))
  end)
end)
