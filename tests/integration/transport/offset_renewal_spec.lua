-- A running worker commits its idle offsets again. tests/long/offset_retention_spec.lua waits for a
-- real expiry, for which deleting the group stands in here.

local App = require("support.app")
local kafka = require("support.kafka")

describe("the offsets of listed partitions", function()
  it("are renewed while they are idle, even one that this worker never moved", function()
    local app = App.new { partitions = 2 }
    app:send { { id = "done", partition = 0 }, { id = "a", partition = 1 } }
    kafka.commit(app.group, app.topic, 1, "")
    local host = app:run [[
      neap.subscribe { group = $group, topics = { $topic }, partitions = { 0, 1 } }
        :on("*", function() end)
    ]]
    app:wait_caught_up()
    kafka.delete_group(app.group)
    host:wait_for("both offsets are back", function()
      return app:committed(0) == 1 and app:committed(1) == 1
    end)
  end)
end)
