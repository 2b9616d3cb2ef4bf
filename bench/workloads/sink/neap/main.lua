-- The copy workload, through a sink with default settings on the host's own brokers.
local charge = require "bench.charge"
local neap = require "neap"

charge.emit_each(neap.sink { topic = charge.TOPIC })
