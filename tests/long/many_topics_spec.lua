-- One worker that writes to thousands of topics, on a broker of its own.

local App = require("support.app")
local Broker = require("support.broker")
local kafka = require("support.kafka")

local TOPICS = 5000

local FAN_OUT = [[
  neap.subscribe { group = $group, topics = $topic }:on("*", function(_, ctx)
    for i = 1, $count do
      ctx:emit("out-" .. i, { type = "copy" })
    end
  end)
]]

describe("a handler", function()
  it("emits to 5,000 existing topics, and its event is committed", function()
    kafka.use(Broker.new():start().address)
    kafka.create_topics("out-", TOPICS)
    local app = App.new()
    app.count = TOPICS
    local host = app:run(FAN_OUT)

    app:send { { id = "a" } }
    app:wait_caught_up(600)

    for i = 1, TOPICS, 49 do
      assert.same({ [0] = 1 }, kafka.end_offsets("out-" .. i))
    end
    assert.same({}, host:logs(nil, "error"))
  end)
end)
