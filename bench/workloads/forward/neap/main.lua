-- Decodes each invoice, as the copy workload does, and then forwards the event that it came in.
local drain = require "bench.drain"

local target = assert(os.getenv("BENCH_TARGET"))

drain.subscribe():on(drain.TYPE, function(event, ctx)
  local invoice = event.data
  ctx:emit(target, event)
  drain.count(#event.type + #event.id + invoice.amount_cents)
end)
