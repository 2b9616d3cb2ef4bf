-- The reload workload's load: a steady trickle of invoices, in place of billing's customers.
local neap = require "neap"

local PUBLISHERS = 4
local INTERVAL_SECONDS = 0.002

local billing = neap.publisher("acme.billing.v1.BillingEvents", {
  topic = assert(os.getenv("BENCH_TOPIC")),
})

for _ = 1, PUBLISHERS do
  neap.every(INTERVAL_SECONDS, function()
    local id = neap.uuid()
    assert(billing:InvoiceCreated({ invoice_id = id, amount_cents = 4200 }, { key = id }))
  end)
end
