-- What takes probation's whole minute.

local App = require("support.app")
local kafka = require("support.kafka")
local wait = require("support.wait")

local SCRIPT = [[
  neap.subscribe { group = $group, topics = { $topic } }:on("*", function(event, ctx)
    if event.type == "slow" then %s end
    report { id = event.id, attempt = ctx.attempt }
  end)
]]

describe("probation", function()
  it("waits for a handler that began in its minute, and times out after it", function()
    local app = App.new()
    local host = app:run(SCRIPT:format(""))
    app:save(host, SCRIPT:format('await("never")'))
    host:wait_log("scripts reloaded")
    app:send { { id = "a" } }
    host:wait_report { id = "a" }
    wait.spin(3) -- So that the timeout of 60 s falls after the minute.
    app:send { { id = "b", type = "slow" } }
    app:wait_caught_up(120)
    assert.equal(1, host:wait_report({ id = "b" }).attempt)
    assert.equal(1, host:status().scripts.rollbacks)
    assert.same({}, kafka.read(app.dead_letter_topic))
  end)
end)
