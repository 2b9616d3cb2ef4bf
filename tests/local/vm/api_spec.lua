-- Runs each folder of tests/api under `neap test`: the parts of the API that need no broker.

local neap = require("support.neap")
local uv = require("luv")

describe("neap test passes the specs in", function()
  for name in uv.fs_scandir_next, assert(uv.fs_scandir("tests/api")) do
    it("tests/api/" .. name, function()
      local result = neap.command({ "test", "tests/api/" .. name })
      assert.equal(0, result.code, result.output .. result.errors)
    end)
  end
end)
