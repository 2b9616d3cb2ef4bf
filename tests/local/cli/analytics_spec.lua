-- tests/long has this example's run against real servers.

local neap = require("support.neap")

describe("the analytics example", function()
  it("passes its specs", function()
    local result = neap.command({ "test", "scripts/analytics" })
    assert.equal(0, result.code, result.output .. result.errors)
    assert.matches("%d+ successes / 0 failures / 0 errors", result.output)
  end)
end)
