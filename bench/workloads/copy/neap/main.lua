-- The copy workload: decode each invoice, and emit a charge for it.
local charge = require "bench.charge"

charge.emit_each(charge.TOPIC)
