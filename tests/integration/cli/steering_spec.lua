-- neap pause, resume, skip and retry.

local App = require("support.app")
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

    assert.matches("will dead%-letter", app:succeed("skip", app.group, app.topic .. "/0/1"))
    assert.same({ "c" }, steering.ids(app:run(steering.script()), 1))
    app:wait_dead_letters(1)
  end)
end)
