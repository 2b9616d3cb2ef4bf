-- A pretend ledger, which is busy the first time that it is shown a large invoice.

local ledger = {}

local LARGE_CENTS = 100000

---@type table<string, true>
local turned_away = {}

---Booking an invoice twice must do no harm: after a crash, an event may be delivered again.
---@param invoice { invoice_id: string, amount_cents: integer }
---@return true? booked
---@return string? err
function ledger.book(invoice)
  local id = invoice.invoice_id
  if invoice.amount_cents >= LARGE_CENTS and not turned_away[id] then
    turned_away[id] = true
    return nil, "the ledger is busy"
  end
  turned_away[id] = nil
  return true
end

return ledger
