-- An idle consumer's fetches wait longer, but never while a partition may have to join one.

local App = require("support.app")
local scratch = require("support.scratch")
local wait = require("support.wait")

describe("a fetch's wait", function()
  it("is long while the consumer is idle, and short while a partition is paused", function()
    local app = App.new()
    app.gate = scratch.folder() .. "/open"
    local host = app:run(
      [[
        local is_open
        neap.subscribe { group = $group, topics = { $topic } }:on("*", function()
          while not is_open do
            is_open = io.open($gate)
            neap.sleep(0.05)
          end
        end)
      ]],
      { flags = { ["log-level"] = "debug", role = "handlers" } }
    )
    local function waits()
      local last
      for _, change in ipairs(host:logs("fetch wait changed")) do
        last = change.group == app.group and change.wait_ms or last
      end
      return last
    end
    local function wait_long()
      host:wait_for("its fetches wait long", function()
        return waits() == 1000
      end)
    end
    wait_long()

    local events = {}
    for i = 1, 10001 do
      events[i] = { id = tostring(i), partition = 0 }
    end
    app:send(events)
    host:wait_status("the partition is paused", function(status)
      return status.workers[1].subscriptions[1].partitions[1].paused
    end)
    wait.throughout(4, "its fetches stay short", function()
      return waits() == 200
    end)

    scratch.write(app.gate, "")
    app:wait_caught_up()
    wait_long()
  end)
end)
