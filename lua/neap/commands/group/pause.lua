---`neap pause`: no host starts the group's handlers until `neap resume`.
local commands = require "neap.commands"
local output = require "neap.commands.output"
local steering = require "neap.commands.group.steering"

---@type neap.Command
return function(arguments)
  local group = steering.open(arguments)
  local key = "pause/" .. group.group
  local outcome = group.group .. (group.records[key] and " was already paused" or " is paused")
  group:write(key, {})
  local replies = group:ask("pause")
  steering.demand_all(replies, outcome)
  local detail = replies.count == 0 and "; no host is running it, and one that starts will wait"
    or (" in %s, and no handler is running"):format(output.count(replies.count, "worker"))
  commands.print(output.safe(outcome .. detail))
end
