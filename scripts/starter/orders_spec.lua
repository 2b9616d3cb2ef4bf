-- `neap test` runs this with no broker, on a clock that the spec moves.

local testing = require "neap.testing"

describe("an order", function()
  local order = { type = "order.placed", data = { email = "customer@example.com" } }

  it("is confirmed at once", function()
    local app = testing.load {}
    assert.equal("ack", app:deliver("orders", order).kind)

    local mail = app:published "mail"
    assert.equal(1, #mail)
    assert.equal("mail.confirmation", mail[1].type)
    assert.same({ to = "customer@example.com" }, mail[1].data)
  end)

  it("is followed by a request for a review after three days", function()
    local app = testing.load {}
    app:deliver("orders", order)

    app:advance "71h"
    assert.equal(1, #app:published "mail")

    app:advance "2h"
    assert.equal("mail.review", app:published("mail")[2].type)
  end)

  it("is rejected without an email", function()
    local app = testing.load {}
    assert.equal("reject", app:deliver("orders", { type = "order.placed", data = {} }).kind)
    assert.equal(0, #app:published "mail")
  end)
end)
