-- Names, folders and ports that no other test uses.
--
--   local topic = scratch.name("orders")
--   local dir = scratch.folder { ["main.lua"] = "...", ["lib/tax.lua"] = "..." }
--   local port = scratch.port()

local cleanup = require("support.cleanup")
local dir = require("pl.dir")
local path = require("pl.path")
local uv = require("luv")

local M = {}

-- Starts every name from this spec file, so that its topics can be deleted together.
M.PREFIX = ("t%02x%02x%02x%02x-"):format(uv.random(4):byte(1, 4))

local names = 0

function M.name(hint)
  names = names + 1
  return ("%s%d-%s"):format(M.PREFIX, names, hint)
end

function M.write(file_path, text)
  dir.makepath(path.dirname(file_path))
  local file = assert(io.open(file_path, "wb"))
  assert(file:write(text))
  assert(file:close())
end

function M.folder(files)
  local root = assert(uv.fs_mkdtemp(uv.os_tmpdir() .. "/neap-test-XXXXXX"))
  cleanup.defer(function()
    os.execute(("chmod -R u+w '%s' && rm -rf '%s'"):format(root, root))
  end)
  for name, text in pairs(files or {}) do
    M.write(root .. "/" .. name, text)
  end
  return root
end

-- A loopback port that nothing listens on.
function M.port()
  local socket = uv.new_tcp()
  assert(socket:bind("127.0.0.1", 0))
  local port = socket:getsockname().port
  socket:close()
  uv.run("nowait")
  return port
end

return M
