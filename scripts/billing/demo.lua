-- With BILLING_DEMO set, as `make run` does, publishes three invoices to show each outcome.

local neap = require "neap"

local INVOICES = {
  { invoice_id = "inv-1", amount_cents = 4200 }, -- Booked at once.
  { invoice_id = "inv-2", amount_cents = 250000 }, -- Booked on the second attempt.
  { invoice_id = "inv-3", amount_cents = -100 }, -- Rejected.
}

if os.getenv("BILLING_DEMO") then
  neap.on_start(function()
    for _, invoice in ipairs(INVOICES) do
      assert(neap.publish("billing.invoices", {
        type = "invoice.created",
        id = "created-" .. invoice.invoice_id,
        key = invoice.invoice_id,
        data = invoice,
      }))
    end
  end)
end
