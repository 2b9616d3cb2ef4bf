-- Copies the backlog from Kafka to Pulsar, so that both have the same events.
local drain = require "bench.drain"
local neap = require "neap"

local sink = neap.sink {
  topic = assert(os.getenv("BENCH_TARGET")),
  brokers = os.getenv("PULSAR_URL"),
  admin = os.getenv("PULSAR_ADMIN"),
  properties = { ["compression.type"] = "none", ["batch.size"] = 128 * 1024 },
}

drain.subscribe():on(drain.TYPE, function(event, ctx)
  ctx:emit(sink, event)
  drain.count(0)
end)
