-- Waiting on conditions. Child processes' output is read meanwhile.
--
--   local value = wait.till("the file exists", function() return io.open(path) end)
--   wait.throughout(1, "nothing is committed", function() return committed() == nil end)
--
-- A failure shows the end of the log of every process that the test started.

local uv = require("luv")

local M = {}

-- Generous, because only a failing test ever waits this long.
M.DEADLINE_SECONDS = tonumber(os.getenv("NEAP_TEST_DEADLINE")) or 60

-- A set of objects with a `transcript` method, to quote in failures.
M.witnesses = {}

local timer = uv.new_timer()

-- Unix time in seconds, on the same clock as `neap.now()`.
function M.now()
  local seconds, microseconds = uv.gettimeofday()
  return seconds + microseconds / 1e6
end

-- Runs the loop until `done()` or for `seconds`, whichever is sooner. `done` must be cheap.
function M.spin(seconds, done)
  local expired = false
  uv.update_time()
  -- The timer repeats so that the loop cannot block after firing it.
  timer:start(math.ceil(seconds * 1000), 1, function()
    expired = true
  end)
  while not expired and not (done and done()) do
    uv.run("once")
  end
  timer:stop()
end

function M.fail(message)
  local trace = debug.traceback(message, 2):gsub("\n%s*%[C%]: in function 'xpcall'.*", "")
  local parts = { trace }
  for witness in pairs(M.witnesses) do
    table.insert(parts, witness:transcript())
  end
  error(table.concat(parts, "\n\n"), 0)
end

-- Returns the first truthy result of `condition`. A second result describes what it saw instead.
function M.till(what, condition, seconds)
  seconds = seconds or M.DEADLINE_SECONDS
  local deadline, pause = M.now() + seconds, 0.01
  while true do
    local value, seen = condition()
    if value then
      return value
    elseif M.now() > deadline then
      M.fail(("waited %g s for: %s%s"):format(seconds, what, seen and "; saw " .. seen or ""))
    end
    M.spin(pause)
    pause = math.min(pause * 1.5, 0.1)
  end
end

-- For promises that something does not happen: fails as soon as `condition` is falsy.
function M.throughout(seconds, what, condition)
  local deadline = M.now() + seconds
  repeat
    M.spin(0.1)
    if not condition() then
      M.fail("stopped being true: " .. what)
    end
  until M.now() > deadline
end

return M
