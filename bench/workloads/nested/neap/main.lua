-- The decode workload, on an invoice whose ten fields are spread over nested messages.
local drain = require "bench.drain"

drain.subscribe():on(drain.TYPE, function(event)
  drain.count(#event.type + #event.id + event.data.line.price.amount_cents)
end)
