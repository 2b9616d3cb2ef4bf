---Runs the commands that are written in Lua. Each is a module that returns its main function.

local task = require "neap.task"

local M = {}

---@alias neap.Command fun(arguments: table<string, string>)

local FAILED, BAD_USAGE = 1, 2
local EPIPE = 32

---Ends the command with status 1. Any other error is taken for bad usage, as the API raises only
---for what it is given.
---@param message string
---@param status integer? In place of 1.
function M.fail(message, status)
  error { message = message, status = status or FAILED }
end

---A command that does more than print sets this, so that stopping halfway is no success.
M.has_side_effects = false

local has_status = false

---Replaces the last line of the terminal, until anything else is written.
---@param text string
function M.show_status(text)
  io.stderr:write("\r\27[K", text)
  has_status = text ~= ""
end

local function clear_status()
  if has_status then
    M.show_status("")
  end
end

local lost_output ---@type string? Why a flush failed.

---A failure is kept for the end, so that it hides none of the command's own.
local function flush_leniently()
  local ok, err, code = io.stdout:flush()
  if not ok and code ~= EPIPE then
    lost_output = err
  end
end

---Writes a line to standard error, where it stays out of a listing.
---@param line string
function M.note(line)
  clear_status()
  flush_leniently()
  io.stderr:write(line, "\n")
end

local is_incomplete = false

---Reports a fault now. The command goes on, and ends with status 1 whatever else it finds.
---@param message string
function M.fail_later(message)
  is_incomplete = true
  M.note("neap: " .. message)
end

---Ends the command if a write failed: quietly, if only because nobody is reading any more.
---@param ok any
---@param err string?
---@param code integer?
local function check_written(ok, err, code)
  if not ok then
    local is_harmless = code == EPIPE and not M.has_side_effects
    error { message = "cannot write the output: " .. err, status = is_harmless and 0 or FAILED }
  end
end

---Writes a line of output.
---@param line string
function M.print(line)
  clear_status()
  check_written(io.stdout:write(line, "\n"))
end

---Writes these bytes and no others.
---@param bytes string
function M.write(bytes)
  check_written(io.stdout:write(bytes))
end

-- Compiled code repeats a write that has failed. By then stdio has dropped its buffer, so the
-- second try succeeds and hides the loss.
jit.off(M.print)

---For before a long wait, so that what has been printed is seen.
function M.flush()
  check_written(io.stdout:flush())
end

---@param module string
---@param arguments table<string, string>
---@return fun(): integer
function M.prepare(module, arguments)
  local main = require(module)
  return function()
    local ok, failure = task.protect(main, arguments)
    clear_status()
    flush_leniently()
    if ok and lost_output then
      io.stderr:write("neap: cannot write the output: ", lost_output, "\n")
      return FAILED
    elseif ok then
      return is_incomplete and FAILED or 0
    end
    local status = type(failure.value) == "table" and failure.value.status or BAD_USAGE
    if status ~= 0 then
      io.stderr:write("neap: ", failure.message, "\n")
    end
    return is_incomplete and FAILED or status
  end
end

return M
