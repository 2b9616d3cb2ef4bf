-- With BILLING_DEMO set, as `make run` does, publishes three invoices to show each outcome.

local neap = require "neap"

local INVOICES = {
  { invoice_id = "inv-1", amount_cents = 4200 }, -- Booked at once.
  { invoice_id = "inv-2", amount_cents = 250000 }, -- Booked on the second attempt.
  { invoice_id = "inv-3", amount_cents = -100 }, -- Rejected.
}

local billing = neap.publisher("acme.billing.v1.BillingEvents", { topic = "billing.events" })

if os.getenv("BILLING_DEMO") then
  neap.on_start(function()
    for _, invoice in ipairs(INVOICES) do
      local id = invoice.invoice_id
      assert(billing:InvoiceCreated(invoice, { id = "created-" .. id, key = id }))
    end
  end)
end
