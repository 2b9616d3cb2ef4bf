-- The read workload, with a handler that uses its context and passes its event to another module.
local audit = require "bench.audit"
local drain = require "bench.drain"

drain.subscribe():on(drain.TYPE, function(event, ctx)
  drain.count(#ctx.key + #ctx.topic + ctx.offset + ctx.attempt + audit.measure(event))
end)
