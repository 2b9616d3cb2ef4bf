-- The copy workload, with three more headers on each charge.
local charge = require "bench.charge"

charge.emit_each(charge.TOPIC, { tenant = "acme", region = "eu-west-1", origin = "billing" })
