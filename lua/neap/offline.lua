---Under `neap try`, the standard library's calls that change files or run programs are not made.
---host/base/offline.h does the same for the network.
local stub = require "neap.stub"
local value = require "neap.value"

local M = {}

M.REFUSAL = "not made: neap try changes nothing outside"

---@param name string
---@param subject any
---@return nil
---@return string
local function refuse(name, subject)
  if stub.is_on then
    stub.ask("system", name .. " " .. value.str(subject))
  end
  return nil, M.REFUSAL
end

---@param globals table The scripts'.
function M.install(globals)
  for library, names in pairs { os = { "execute", "remove", "rename" }, io = { "popen" } } do
    for _, name in ipairs(names) do
      globals[library][name] = function(subject)
        return refuse(library .. "." .. name, subject)
      end
    end
  end
  local open, output = io.open, io.output
  globals.io.open = function(path, mode)
    if type(mode) == "string" and mode:find("[wa+]") then
      return refuse("io.open", path)
    end
    return open(path, mode)
  end
  globals.io.output = function(...)
    if type((...)) == "string" then
      error(select(2, refuse("io.output", ...)), 2)
    end
    return output(...)
  end
  globals.os.exit = function()
    error("os.exit would end the worker; use neap.stop", 2)
  end
end

return M
