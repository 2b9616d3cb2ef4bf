-- The decode and json workloads: look at each event's type and id, and decode its invoice.
local drain = require "bench.drain"

drain.subscribe():on(drain.TYPE, function(event)
  drain.count(#event.type + #event.id + event.data.amount_cents)
end)
