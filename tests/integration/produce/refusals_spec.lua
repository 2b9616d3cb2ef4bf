-- Emits that their topic will not take, among others that it will.

local App = require("support.app")
local events = require("support.events")
local kafka = require("support.kafka")
local list = require("support.list")

describe("an emit with no key to a compacted topic", function()
  it("dead-letters its source, and leaves its neighbours in order", function()
    local app, count = App.new(), 3000
    app:add_topic("out", 1, { ["cleanup.policy"] = "compact" })
    app:send(events.numbered(count))
    app:run [[
      neap.subscribe { group = $group, topics = { $topic } }:on("*", function(event, ctx)
        ctx:emit($out, { type = "caused", key = event.id % 500 ~= 250 and event.id })
        if event.id % 20 == 0 then neap.sleep(0.001) end -- Ends a batch.
      end)
    ]]
    app:wait_caught_up()

    local expected = {}
    for n = 1, count do
      expected[#expected + 1] = n % 500 ~= 250 and tostring(n) or nil
    end
    assert.same(expected, list.pluck(kafka.read(app.out), "key"))
    local letters = kafka.read(app.dead_letter_topic)
    assert.equal(count - #expected, #letters)
    assert.matches("needs a key", kafka.header(letters[1], "neap-error"))
  end)
end)
