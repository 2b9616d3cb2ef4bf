-- A reload that corrects the topic of an emit.

local App = require("support.app")
local events = require("support.events")
local kafka = require("support.kafka")
local list = require("support.list")

local SCRIPT = [[
  local target = %s
  neap.subscribe { group = $group, topics = { $topic }, %s }:on("*", function(event, ctx)
    ctx:emit(target, { type = "t", key = event.id })
  end)
]]

describe("events that have emitted to a missing topic", function()
  for name, case in pairs {
    ["by its name"] = { target = "TOPIC", options = "" },
    ["through a sink"] = { target = "neap.sink { topic = TOPIC }", options = "" },
    ["in a transaction"] = { target = "TOPIC", options = "exactly_once = true" },
  } do
    it("are handled again, in order, by the scripts that correct it: " .. name, function()
      local app = App.new()
      app:add_topic("out")
      local script = SCRIPT:format(case.target, case.options)
      local host =
        app:run((script:gsub("TOPIC", '$out .. "x"')), { flags = { ["drain-timeout"] = "1s" } })
      app:send(events.numbered(3))
      host:wait_partition(app.topic, 0, "is held", function(partition)
        return (partition.held_by or ""):find("does not exist")
      end)
      app:save(host, (script:gsub("TOPIC", "$out")))
      host:wait_log("subscription restarting")
      app:send { { id = "4" } }
      app:wait_caught_up()
      assert.same({ "1", "2", "3", "4" }, list.pluck(kafka.read(app.out), "key"))
    end)
  end
end)
