-- The read workload: look at each event's type and id, and acknowledge it.
local neap = require "neap"

local expected = tonumber(os.getenv("BENCH_EVENTS"))
local handled, read_bytes, first = 0, 0, 0

local events = neap.subscribe {
  group = assert(os.getenv("BENCH_GROUP")),
  topics = { (assert(os.getenv("BENCH_TOPIC"))) },
}

events:on("acme.billing.v1.InvoiceCreated", function(event)
  if handled == 0 then
    first = neap.now()
  end
  handled = handled + 1
  read_bytes = read_bytes + #event.type + #event.id
  if handled == expected then
    print(string.format("%d %d %.6f", handled, read_bytes, neap.now() - first))
    neap.stop(0)
  end
end)
