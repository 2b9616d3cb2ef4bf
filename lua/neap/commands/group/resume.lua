---`neap resume`: undoes `neap pause`.
local commands = require "neap.commands"
local output = require "neap.commands.output"
local steering = require "neap.commands.group.steering"

---@type neap.Command
return function(arguments)
  local group = steering.open(arguments)
  local key = "pause/" .. group.group
  if not group.records[key] then
    return commands.print(output.safe(group.group .. " is not paused, so nothing was changed"))
  end
  group:write(key, nil)
  local replies, outcome = group:ask("resume"), group.group .. " is resumed"
  steering.demand_all(replies, outcome)
  local detail = replies.count == 0 and "; no host is running it"
    or " in " .. output.count(replies.count, "worker")
  commands.print(output.safe(outcome .. detail))
end
