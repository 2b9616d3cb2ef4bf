---What the copy workload and its harder cases share.

local drain = require "bench.drain"

local M = {}

M.TOPIC = assert(os.getenv("BENCH_TARGET"))

---Decodes each invoice, and emits a charge for it.
---@param target string|neap.Sink
---@param headers? table<string, string> Written beside the CloudEvents headers.
function M.emit_each(target, headers)
  drain.subscribe():on(drain.TYPE, function(event, ctx)
    local invoice = event.data
    ctx:emit(target, {
      type = "acme.billing.v1.ChargeDue",
      schema = "acme.Charge",
      data = {
        invoice_id = invoice.invoice_id,
        customer_id = invoice.customer_id,
        total_cents = math.floor(invoice.amount_cents * (1 + invoice.tax_rate)),
        currency = invoice.currency,
      },
      key = invoice.customer_id,
      headers = headers,
    })
    drain.count(#event.type + #event.id)
  end)
end

return M
