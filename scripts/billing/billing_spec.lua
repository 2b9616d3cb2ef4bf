-- Run with `neap test scripts/billing`. There is no broker, and the clock moves only when told to.

local testing = require "neap.testing"

local TOPIC = "billing.events"

describe("billing", function()
  local app

  before_each(function()
    app = testing.load { env = { BILLING_DEMO = false } }
  end)

  local function create_invoice(amount_cents)
    return app:deliver(TOPIC, {
      type = "acme.billing.v1.BillingEvents.InvoiceCreated",
      schema = "acme.billing.v1.Invoice",
      data = { invoice_id = "inv-1", amount_cents = amount_cents },
    })
  end

  it("books an invoice, and plans its reminder", function()
    assert.equal("ack", create_invoice(4200).kind)
    assert.equal("remind-inv-1", app:scheduled()[1].schedule_id)
  end)

  it("tries again while the ledger is busy", function()
    assert.same({ kind = "retry", reason = "the ledger is busy" }, create_invoice(250000))
    app:advance("1s")
    assert.equal("remind-inv-1", app:scheduled()[1].schedule_id)
  end)

  it("rejects an amount that is not positive", function()
    assert.equal("reject", create_invoice(-100).kind)
    assert.equal("the amount must be positive", app:dead_letters()[1].reason)
    assert.same({}, app:scheduled())
  end)

  it("reminds the customer after 72 hours, and no sooner", function()
    create_invoice(4200)
    app:advance("71h59m")
    assert.same({}, app:published(TOPIC))
    app:advance("1m")
    assert.same({ invoice_id = "inv-1" }, app:published(TOPIC)[1].data)
  end)

  it("sends no reminder once the invoice is paid", function()
    create_invoice(4200)
    app:deliver(TOPIC, {
      type = "acme.billing.v1.BillingEvents.InvoicePaid",
      schema = "acme.billing.v1.Payment",
      data = { invoice_id = "inv-1" },
    })
    app:advance("72h")
    assert.same({}, app:published(TOPIC))
  end)
end)
