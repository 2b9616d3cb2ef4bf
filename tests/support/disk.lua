-- A small file system that a test can really fill, and hosts that run on it.
--
--   local disk = Disk.new("16m")
--   local host = app:run(script, disk:options { workers = 2 })    -- with it as --state-dir
--   disk:fill()
--   disk:free()
--
-- It is mounted in a user namespace, which needs no privileges. It is an overlay on a tmpfs, since
-- neap keeps no queue on a bare tmpfs. The hosts also get a /dev/shm of their own, `disk.memory`.

local neap = require("support.neap")
local process = require("support.process")
local scratch = require("support.scratch")
local tablex = require("pl.tablex")
local uv = require("luv")
local wait = require("support.wait")

local Disk = {}
Disk.__index = Disk

local MOUNT = [[
  set -e
  mount -t tmpfs -o "size=$2,nr_inodes=300" tmpfs "$1/base"
  cd "$1/base" && mkdir lower upper work
  mount -t overlay -o userxattr,lowerdir=lower,upperdir=upper,workdir=work overlay "$1/disk"
  mount -t tmpfs -o size=1m,nr_inodes=300 tmpfs /dev/shm
  echo mounted
  exec cat
]]

function Disk.new(size)
  local root = scratch.folder { ["base/.keep"] = "", ["disk/.keep"] = "" }
  local argv = { "unshare", "--map-root-user", "--mount", "sh", "-c", MOUNT, "sh", root, size }
  local holder = process.spawn(argv, { stdin = true })
  wait.till("a small disk is mounted", function()
    if not holder:running() then
      wait.fail("this test needs user namespaces and overlayfs:\n" .. holder:transcript())
    end
    return holder.stdout[1]
  end)
  local enter = '#!/bin/sh\nexec nsenter -t %d -U -m --preserve-credentials --wd="$PWD" %s "$@"\n'
  scratch.write(root .. "/neap", enter:format(holder.pid, neap.BINARY))
  assert(uv.fs_chmod(root .. "/neap", tonumber("755", 8)))
  local inside = ("/proc/%d/root"):format(holder.pid)
  return setmetatable({
    program = root .. "/neap",
    path = root .. "/disk", -- As a host sees it.
    outside = inside .. root .. "/disk", -- As the test does.
    memory = setmetatable({ outside = inside .. "/dev/shm" }, Disk),
  }, Disk)
end

-- For support.neap, with these further flags.
function Disk:options(flags)
  flags = tablex.union({ ["state-dir"] = self.path }, flags or {})
  return { program = self.program, flags = flags }
end

function Disk:free_bytes()
  local info = assert(uv.fs_statfs(self.outside))
  return info.bavail * info.bsize
end

-- Takes every block and every inode, or else all the blocks but `spare_bytes`.
function Disk:fill(spare_bytes)
  local bytes = self:free_bytes() - (spare_bytes or 0)
  scratch.write(self.outside .. "/ballast-0", ("x"):rep(bytes))
  for i = 1, spare_bytes and 0 or math.huge do
    local file = io.open(self.outside .. "/ballast-" .. i, "w")
    if not file then
      break
    end
    file:close()
  end
end

function Disk:free()
  local i = 0
  while os.remove(self.outside .. "/ballast-" .. i) do
    i = i + 1
  end
end

return Disk
