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

function M.folder(files, parent)
  local root = assert(uv.fs_mkdtemp((parent or uv.os_tmpdir()) .. "/neap-test-XXXXXX"))
  cleanup.defer(function()
    os.execute(("chmod -Rf u+w '%s'; rm -rf '%s'"):format(root, root))
  end)
  for name, text in pairs(files or {}) do
    M.write(root .. "/" .. name, text)
  end
  return root
end

-- For a store-and-forward queue, which neap refuses to keep on the tmpfs that /tmp often is.
function M.disk_folder()
  return M.folder(nil, "/var/tmp")
end

-- These are below the ports that the kernel gives to outgoing connections, so that none of those
-- takes one while its server restarts.
local FIRST_PORT, LAST_PORT, BLOCK_PORTS = 10000, 19000, 100
local next_port = nil

local function bind(port)
  local socket = uv.new_tcp()
  if socket:bind("127.0.0.1", port) and socket:listen(1, function() end) then
    return socket
  end
  socket:close()
end

-- A block of ports belongs to the process that listens on its first.
local function claim_block()
  for first = FIRST_PORT, LAST_PORT - BLOCK_PORTS, BLOCK_PORTS do
    local socket = bind(first)
    if socket then
      socket:unref()
      return first + 1
    end
  end
  error("no block of ports is free")
end

-- A loopback port that nothing listens on.
function M.port()
  while true do
    local port = (next_port or 0) % BLOCK_PORTS == 0 and claim_block() or next_port
    local socket = bind(port)
    next_port = port + 1
    if socket then
      socket:close()
      uv.run("nowait")
      return port
    end
  end
end

return M
