-- Confirms each order at once, and asks for a review three days later.

local neap = require "neap"

local orders = neap.subscribe { group = "order-mail", topics = { "orders" } }

orders:on("order.placed", function(event, ctx)
  local order = event.data
  if type(order) ~= "table" or type(order.email) ~= "string" then
    return neap.reject "an order needs an email"
  end
  ctx:emit("mail", { type = "mail.confirmation", data = { to = order.email } })
  ctx:emit("mail", { type = "mail.review", data = { to = order.email }, delay = "72h" })
  return neap.ack()
end)

-- A stand-in for whatever sends the mail. Subscribing to a topic also has neap create it.
local mail = neap.subscribe { group = "mailer", topics = { "mail" } }

mail:on("mail.*", function(event)
  neap.log.info("sending mail", { kind = event.type, to = event.data.to })
end)
