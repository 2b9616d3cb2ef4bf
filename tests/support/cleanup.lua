-- Undoes what a spec made, when the test, `describe` or file that made it ends, even on failure.
--
--   cleanup.defer(function(passed) ... end)
--
-- The last deferred runs first. What `setup` makes lasts for its whole `describe`; so does what
-- `lazy_setup` makes, unless that `describe` has others nested in it.

local busted = require("busted")

local M = {}

local scopes = { {} }

function M.defer(action)
  table.insert(scopes[#scopes], action)
end

-- Defers to the end of the spec file, for what all of its tests share.
function M.defer_for_file(action)
  table.insert(scopes[1], action)
end

local function enter()
  table.insert(scopes, {})
  return nil, true -- Lets busted's other subscribers run.
end

local function leave(_, _, status)
  local actions, first_error = table.remove(scopes) or {}, nil
  for i = #actions, 1, -1 do
    local ok, err = pcall(actions[i], status == nil or status == "success")
    if not ok then
      first_error = first_error or err
    end
  end
  if first_error then
    io.stderr:write("clean-up failed: ", tostring(first_error), "\n") -- TAP has no place for it.
    error(first_error, 0)
  end
  return nil, true
end

busted.subscribe({ "describe", "start" }, enter)
busted.subscribe({ "describe", "end" }, leave)
busted.subscribe({ "test", "start" }, enter)
busted.subscribe({ "test", "end" }, leave)
busted.subscribe({ "file", "end" }, leave)

return M
