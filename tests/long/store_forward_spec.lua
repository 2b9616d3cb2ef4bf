-- Store-and-forward between two real clusters.

local App = require("support.app")
local Broker = require("support.broker")
local events = require("support.events")
local kafka = require("support.kafka")
local metrics = require("support.metrics")
local scratch = require("support.scratch")
local uv = require("luv")

local EVENTS, KEYS, PARTITIONS = 100000, 100, 4
local BEFORE, DURING = 1000, 20000 -- Sent before the outage, and while the queue is replayed.
local QUEUED = 'neap_store_forward_queued_records{sink="far"}'

describe("store-and-forward", function()
  it("delivers every event in its key's order, after an outage and a kill", function()
    local far_broker = Broker.new():start()

    local app, near = App.new { partitions = PARTITIONS }, kafka.BROKERS
    app.far, app.out = far_broker.address, scratch.name("out")
    local function far_kafka(operation, ...)
      return kafka.visit(app.far, kafka[operation], ...)
    end
    far_kafka("create_topic", app.out, PARTITIONS)
    local count = 0
    local function send(more)
      for _ = 1, more / 1000 do
        app:send(events.numbered(1000, function(n)
          return { id = tostring(count + n), key = "k" .. (count + n) % KEYS }
        end))
        count = count + 1000
      end
    end
    local script = [[
      local far = neap.sink {
        name = "far", topic = $out, brokers = $far, store_and_forward = { retry_interval = "1s" } }
      neap.subscribe { group = $group, topics = { $topic } }:on("*", function(event, ctx)
        ctx:emit(far, event)
      end)
    ]]
    local flags = { ["state-dir"] = scratch.disk_folder(), brokers = near, workers = 2 }
    local options = { flags = flags, properties = App.MORTAL.properties }
    local host = app:run(script, options)
    send(BEFORE)
    app:wait_caught_up()
    metrics.wait(host, { ['neap_sink_sent_total{sink="far"}'] = BEFORE, [QUEUED] = 0 })

    far_broker:kill()
    send(EVENTS)
    app:wait_caught_up()
    local workers = host:status().workers
    for _, worker in ipairs(workers) do
      uv.kill(worker.pid, "sigkill")
    end
    host:kill()

    flags.workers = 3
    host = app:run(script, options)
    assert.is_true(metrics.read(host).values[QUEUED] >= EVENTS)
    local reader = host:wait_status("a worker is the reader", function(status)
      for _, worker in ipairs(status.workers) do
        if worker.sinks and worker.sinks[1].queue.reader then
          return worker
        end
      end
    end)
    uv.kill(reader.pid, "sigkill")
    far_broker:start()
    send(DURING)
    app:wait_caught_up()
    metrics.wait(host, { [QUEUED] = 0 })

    local seen, distinct, last = {}, 0, {}
    for _, record in ipairs(far_kafka("read", app.out)) do
      local id = tonumber(kafka.header(record, "ce-id"))
      if not seen[id] then
        assert(id > (last[record.key] or 0), ("%d is out of order in its key"):format(id))
        seen[id], distinct, last[record.key] = true, distinct + 1, id
      end
    end
    assert.equal(BEFORE + EVENTS + DURING, distinct)
  end)
end)
