---Runs the commands that are written in Lua. Each is a module that returns its main function.

local task = require "neap.task"

local M = {}

---@alias neap.Command fun(arguments: table<string, string>)

local FAILED, BAD_USAGE = 1, 2

---Ends the command with status 1. Any other error is taken for bad usage, as the API raises only
---for what it is given.
---@param message string
function M.fail(message)
  error { message = message, status = FAILED }
end

---Writes a line of output, and ends the command quietly if nobody is reading it any more.
---@param line string
function M.print(line)
  local ok, err, code = io.stdout:write(line, "\n")
  if not ok then
    local EPIPE = 32
    error { message = "cannot write the output: " .. err, status = code == EPIPE and 0 or FAILED }
  end
end

---@param module string
---@param arguments table<string, string>
---@return fun(): integer
function M.prepare(module, arguments)
  local main = require(module)
  return function()
    local ok, failure = task.protect(main, arguments)
    io.stdout:flush()
    if ok then
      return 0
    end
    local status = type(failure.value) == "table" and failure.value.status or BAD_USAGE
    if status ~= 0 then
      io.stderr:write("neap: ", failure.message, "\n")
    end
    return status
  end
end

return M
