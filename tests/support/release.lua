-- An earlier release of neap, built from git's history as its users built it: with its own Makefile
-- and its own libraries. The build is kept in .deps/releases, and takes minutes the first time.
--
--   app:run(script, { program = release.binary("79b3ea9") })

local dir = require("pl.dir")
local process = require("support.process")
local scratch = require("support.scratch")
local uv = require("luv")

local M = {}

local BUILD_SECONDS = 1500

function M.binary(commit)
  local root = ("%s/.deps/releases/%s"):format(uv.cwd(), commit)
  local binary = root .. "/build/neap"
  if uv.fs_stat(binary) then
    return binary
  end
  local archive = scratch.folder() .. "/release.tar"
  local git = process.spawn { "git", "archive", "--output", archive, commit }
  if git:wait() ~= 0 then
    local problem = "cannot read the release %s from git; in a shallow clone, run %s\n%s"
    error(problem:format(commit, "git fetch --unshallow", git:transcript()), 0)
  end
  dir.makepath(root)
  process.output { "tar", "-xf", archive, "-C", root }
  -- The make that runs the tests must not pass its settings on.
  process.output(
    { "env", "-u", "MAKEFLAGS", "-u", "MAKELEVEL", "-u", "CI", "make", "-C", root, "build/neap" },
    BUILD_SECONDS
  )
  return binary
end

return M
