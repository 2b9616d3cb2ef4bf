-- Checks that a neap was built on the libraries that .ci/pinned names.
--
--   pinned.assert_reported(neap.command({ "--version" }).output)
--   pinned.assert_not_loaded(process.output({ "ldd", program }))

local assert = require("luassert")
local file = require("pl.file")

local M = {}

-- LuaJIT gives the time of its last commit as its version, and the specs run on the pinned one.
function M.assert_reported(version_text)
  local librdkafka = file.read(".ci/pinned"):match("pin_librdkafka%(%) {%s+version=(%S+)")
  assert.matches(("\nlibrdkafka %s\n%s\n"):format(librdkafka, jit.version), version_text, 1, true)
end

-- A system's copy of either would lack the patches. `libraries` is any list of a program's.
function M.assert_not_loaded(libraries)
  assert.matches("libuv", libraries)
  assert.not_matches("librdkafka", libraries)
  assert.not_matches("libluajit", libraries)
end

return M
