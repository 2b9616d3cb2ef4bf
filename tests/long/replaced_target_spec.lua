-- On several brokers, librdkafka can keep writing to the old leaders of a topic that was replaced.

local App = require("support.app")
local cluster = require("chaos.kafka_cluster")
local events = require("support.events")
local kafka = require("support.kafka")
local uv = require("luv")

local PARTITIONS = 12

describe("a target that is replaced unseen, after its leaders have changed", function()
  it("gets the emits that follow", function()
    local brokers = cluster.start(0)
    local app = App.new()
    app:add_topic("out", PARTITIONS)
    for _, node in ipairs(brokers.nodes) do
      node:stop()
      node:start()
    end
    local host = app:run(
      [[
        neap.subscribe { group = $group, topics = { $topic } }:on("*", function(event, ctx)
          ctx:emit($out, { type = "t", partition = event.id - 1 })
        end)
      ]],
      App.MORTAL
    )
    app:send(events.numbered(PARTITIONS))
    app:wait_caught_up()

    local worker = host:status().workers[1].pid
    assert(uv.kill(worker, "sigstop"))
    kafka.delete_topic(app.out)
    app:add_topic("out", PARTITIONS)
    assert(uv.kill(worker, "sigcont"))

    app:send(events.numbered(PARTITIONS))
    app:wait_caught_up()
    for partition, offset in pairs(kafka.end_offsets(app.out)) do
      assert(offset > 0, "nothing reached partition " .. partition)
    end
  end)
end)
