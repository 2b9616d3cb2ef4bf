---`neap.app`: the application's name. The host reads it from the loader's report.

local check = require "neap.check"
local errors = require "neap.errors"
local host = require "neap.host"
local task = require "neap.task"

local M = {}

---@type string?
M.name = nil

local named_at ---@type string

---Names the application, which gives it schedules and history topics of its own. `--app` wins.
---@param name string
function M.declare(name)
  task.check_loading("neap.app")
  local ok, err = host.check_app(check.type("neap.app: the name", name, "string"))
  if not ok then
    errors.raise("neap.app: %s; got %s", err, errors.show(name))
  elseif M.name and M.name ~= name and not host.app then
    local message = "the application is already named %s, at %s; a host runs one, so remove a "
      .. "name, give --app, or run the folders apart"
    errors.raise(message, errors.show(M.name), named_at:sub(1, -3))
  end
  M.name, named_at = name, errors.where()
end

return M
