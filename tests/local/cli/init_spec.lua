-- `neap init`: a starter that works as it is, and never at the cost of a user's file.

local dir = require("pl.dir")
local file = require("pl.file")
local json = require("dkjson")
local neap = require("support.neap")
local path = require("pl.path")
local process = require("support.process")
local scratch = require("support.scratch")

local function init(folder)
  local result = neap.command({ "init", folder })
  assert.equal(0, result.code, result.errors)
  return result
end

-- The contents of the files under `root`, by name.
local function tree(root)
  local files = {}
  for _, name in ipairs(dir.getallfiles(root)) do
    files[name:sub(#root + 2)] = file.read(name)
  end
  return files
end

describe("neap init", function()
  it("makes a starter that checks without a warning", function()
    local folder = scratch.folder() .. "/new/app"
    init(folder)
    local result = neap.command({ "check", folder })
    assert.equal(0, result.code, result.errors)
    assert.matches("order.placed", result.output, 1, true)
    assert.not_matches("warning", result.output)
  end)

  it("names the application after its folder", function()
    local folder = scratch.folder() .. "/Order mail"
    init(folder .. "/.")
    assert.matches("app: Order-mail\n", neap.command({ "check", folder }).output, 1, true)
  end)

  it("makes a starter whose spec passes, and fails once the handler is wrong", function()
    local folder = scratch.folder()
    init(folder)
    local result = neap.command({ "test", folder })
    assert.equal(0, result.code, result.output .. result.errors)
    local handler = folder .. "/orders.lua"
    scratch.write(handler, (file.read(handler):gsub('"72h"', '"7h"')))
    assert.equal(1, neap.command({ "test", folder }).code)
  end)

  it("prints commands that work when pasted, whatever the folder's name", function()
    local printed = init(scratch.folder() .. "/it's $new").output
    local arguments = assert(printed:match("\n  neap (check [^\n]+)"))
    local shell = process.spawn({ "sh", "-c", '"$0" ' .. arguments, neap.BINARY })
    assert.equal(0, shell:wait(), table.concat(shell.stderr, "\n"))
  end)

  it("gives an editor the API's own sources", function()
    local folder = scratch.folder()
    init(folder)
    local library = json.decode(file.read(folder .. "/.luarc.json"))["workspace.library"][1]
    assert.same(tree(path.abspath("lua")), tree(folder .. "/" .. library))
  end)

  it("refreshes only the stubs when it is run again", function()
    local folder = scratch.folder()
    init(folder)
    scratch.write(folder .. "/orders.lua", "-- mine")
    scratch.write(folder .. "/.luarc.json", "{}")
    assert(os.remove(folder .. "/orders_spec.lua"))
    local expected = tree(folder)
    scratch.write(folder .. "/.neap-stubs/neap/init.lua", "-- outdated")
    scratch.write(folder .. "/.neap-stubs/neap/gone.lua", "-- outdated")
    assert.matches("kept +[^\n]*%.luarc%.json", init(folder).output)
    assert.same(expected, tree(folder))
  end)

  it("adds no handler to a folder that has scripts", function()
    local folder = scratch.folder { ["billing.lua"] = "-- mine" }
    init(folder)
    assert.same({ folder .. "/billing.lua" }, dir.getfiles(folder, "*.lua"))
    assert.truthy(path.isfile(folder .. "/.luarc.json"))
  end)

  it("refuses what is not a folder, and names a folder that it cannot make", function()
    local taken = scratch.folder { taken = "mine" } .. "/taken"
    local result = neap.command({ "init", taken })
    assert.equal(2, result.code, result.errors)
    assert.matches("is not a folder", result.errors)
    result = neap.command({ "init", taken .. "/app" })
    assert.equal(1, result.code, result.errors)
    assert.matches("cannot create " .. taken .. "/app", result.errors, 1, true)
    assert.equal("mine", file.read(taken))
  end)
end)
