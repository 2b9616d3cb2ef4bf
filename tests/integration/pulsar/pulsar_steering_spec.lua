-- Operators' commands on Pulsar.

local App = require("support.app")
local list = require("support.list")
local pulsar = require("support.pulsar")
local steering = require("support.steering")

local function new_app()
  return App.new { partitions = 2, broker = pulsar }
end

describe("an operator, on Pulsar,", function()
  local busted = { it = it, assert = assert }
  steering.declare_pause(busted, new_app)
  steering.declare_retries(busted, new_app, 'retry = "ordered"')
  steering.declare_skips(busted, new_app, 'retry = "ordered"')
  steering.declare_durable_skips(busted, new_app)

  it("tails and tries records, and is told how to move a group", function()
    local app = new_app()
    app:send { { id = "a", key = "k" } }
    app:send { { id = "b", key = "k" } }
    local all = app:command("tail", app.topic, "--from", "1h", "--exit"):reports()
    local partition = "--partition=" .. all[2].partition
    local rest = app:command("tail", app.topic, partition, "--offset", all[2].offset, "--exit")
    assert.same({ "b" }, list.pluck(list.pluck(rest:reports(), "event"), "id"), rest:transcript())
    assert.matches("tried 2 records", app:succeed("try", app:folder(steering.script())))
    local result = app:command("offsets", app.group, "--to", "earliest")
    assert.equal(1, result.code)
    assert.matches("pulsar-admin topics reset-cursor", result.errors, 1, true)
  end)
end)
