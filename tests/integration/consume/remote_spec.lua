-- Subscriptions with `brokers`. What needs no broker is in tests/apps/remote, logins are in
-- security_spec.lua, and two real clusters are in tests/long.

local App = require("support.app")
local kafka = require("support.kafka")
local neap = require("support.neap")
local scratch = require("support.scratch")
local utils = require("pl.utils")

local function check(options)
  local script = 'local neap = require "neap"\n'
    .. 'neap.subscribe { group = "g", topics = "t", brokers = "127.0.0.1:1", %s }:on("*", print)'
  return neap.command { "check", scratch.folder { ["main.lua"] = script:format(options) } }
end

describe("a subscription with brokers", function()
  it("runs under neap test", function()
    local result = neap.command { "test", "tests/apps/remote", "--log-level", "error" }
    assert.equal(0, result.code, result.output .. result.errors)
  end)

  it("is shown by neap check, which refuses durable retries", function()
    assert.matches("in_place.*cluster: g reads from 127.0.0.1:1\n", check("").output)
    for _, option in ipairs { 'retry = "durable"', 'retry_topic = "r"' } do
      local result = check(option)
      assert.equal(2, result.code)
      assert.matches("main.lua:2: with brokers, events are retried only in place", result.errors)
    end
  end)

  it("holds nothing up while they are away, and follows reloads", function()
    local app = App.new()
    app:add_topic("news")
    app:add_topic("near")
    app.far, app.version = "127.0.0.1:" .. scratch.port(), 1
    app.near_group = scratch.name("near")
    local script = [[
      local function handle(event) report { id = event.id, version = $version } end
      neap.subscribe { group = $group, topics = $topic, brokers = $far }:on("*", handle)
      neap.subscribe { broadcast = true, topics = $news, brokers = $far }:on("*", handle)
      neap.subscribe { group = $near_group, topics = $near }:on("*", handle)
      neap.on_start(function() report { started = $version } end)
    ]]
    local host = app:run(script)
    local function save(text)
      app.version = app.version + 1
      scratch.write(host.argv[3] .. "/main.lua", utils.readfile(app:folder(text) .. "/main.lua"))
    end
    host:wait_report { started = 1 }
    app:send({ { id = "near" } }, app.near)
    host:wait_report { id = "near" }
    local away = host:status().workers[1].subscriptions[1]
    assert.same({ "starting", app.far }, { away.state, away.brokers })
    assert.matches(app.far, away.outage, 1, true)

    app.far = kafka.BROKERS
    save(script)
    host:wait_report { started = 2 }
    app:send { { id = "far" } }
    host:wait_report { id = "far", version = 2 }
    local member = kafka.wait_members(app.group, 1)[1].id

    save(script)
    host:wait_report { started = 3 }
    app:send({ { id = "news" } }, app.news)
    host:wait_report { id = "news", version = 3 }

    save(
      (
        script:gsub(
          "$far }",
          '$far, properties = { ["security.protocol"] = "SSL", ["ssl.ca.location"] = "/absent" } }'
        )
      )
    )
    host:wait_status("the reload is refused", function(status)
      return status.scripts.error
    end)
    app:send { { id = "still" } }
    host:wait_report { id = "still", version = 3 }
    assert.equal(member, kafka.wait_members(app.group, 1)[1].id)
    assert.equal(0, host:status().workers[1].restarts)
  end)
end)
