-- Books each new invoice in the ledger, and reminds the customer unless it is paid in time.
-- The events are those of proto/billing.proto.

local ledger = require "lib.ledger"
local neap = require "neap"

neap.app "billing"

local TOPIC = "billing.events"
local REMIND_AFTER = os.getenv("BILLING_DEMO") and "1s" or "72h"

---@type table<string, neap.Handler>
local handlers = {}

function handlers.InvoiceCreated(event, ctx)
  local invoice = event.data
  if invoice.amount_cents <= 0 then
    -- No later attempt could succeed, so it goes straight to the dead-letter topic.
    return neap.reject("the amount must be positive")
  end

  local booked, err = ledger.book(invoice)
  if not booked then
    return neap.retry { reason = err }
  end
  neap.log.info("invoice booked", { invoice = invoice.invoice_id, attempt = ctx.attempt })

  -- The reminder waits in Kafka, so it survives restarts. It is sent only if this handler acks.
  ctx:emit(TOPIC, {
    type = "acme.billing.v1.BillingEvents.ReminderDue",
    schema = "acme.billing.v1.Reminder",
    data = { invoice_id = invoice.invoice_id },
    key = invoice.invoice_id,
    delay = REMIND_AFTER,
    schedule_id = "remind-" .. invoice.invoice_id,
  })
  return neap.ack()
end

function handlers.InvoicePaid(event, ctx)
  ctx:cancel("remind-" .. event.data.invoice_id)
end

function handlers.ReminderDue(event)
  neap.log.info("reminder sent", { invoice = event.data.invoice_id })
end

local billing = neap.subscribe {
  group = "billing-workers",
  ordering = "key", -- One invoice's events run in order; different invoices run side by side.
  max_attempts = 5,
  backoff = { min = "500ms", max = "1m" },
}

billing:service("acme.billing.v1.BillingEvents", handlers, { topic = TOPIC })
