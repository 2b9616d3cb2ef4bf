-- Reads plain JSON orders, and routes them by status: paid ones to a warehouse, and failed ones to
-- people, as CSV.

local neap = require "neap"

neap.app "routing"

neap.topic { name = "orders.paid" }
neap.topic { name = "orders.failed" }

local paid = neap.sink {
  topic = "orders.paid",
  format = "json_object",
  key = { "$.customer_id", "$.order_id" },
}

local failed = neap.sink {
  topic = "orders.failed",
  format = "csv",
  columns = { "order_id", "customer_id", "total", "reason", "processed_at" },
  spreadsheet = true,
  key = "$.order_id",
}

local sink_for = { paid = paid, failed = failed }

local routable = neap.schema {
  type = "object",
  required = { "order_id", "total", "processed_at" },
  properties = {
    order_id = { type = { "string", "integer" } },
    customer_id = { type = { "string", "integer", "null" } },
    total = { type = "number", minimum = 0 },
    processed_at = { type = "string", format = "date-time" },
  },
}

local orders = neap.subscribe { group = "routing", topics = { "orders" }, format = "json_object" }

orders:on("*", function(event, ctx)
  local order = event.data
  if order.test == true or order.status == "pending" then
    return neap.ack()
  end

  order.processed_at = neap.time.format(neap.now())
  local ok, problem = routable:validate(order)
  if not ok then
    return neap.reject(problem)
  end

  local sink = sink_for[order.status]
  if not sink then
    return neap.reject('status must be "paid", "failed" or "pending"')
  end
  ctx:emit(sink, { data = order })
end)
