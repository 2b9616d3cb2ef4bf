---`neap retry`: the workers hurry what waits in place or in the state log, and this command moves
---the durable retries, which are schedules.
local commands = require "neap.commands"
local output = require "neap.commands.output"
local retries = require "neap.commands.group.retries"
local steering = require "neap.commands.group.steering"

---@type neap.Command
return function(arguments)
  local group = steering.open(arguments)
  local count = 0
  local replies = group:ask("retry", function(replies)
    count = replies.count + replies.silent > 0 and replies.events + retries.hurry(group.group) or 0
  end)
  if replies.count + replies.silent == 0 then
    commands.fail(
      output.safe(("no host is running %s, so nothing was retried"):format(group.group))
    )
  end

  local when = group.records["pause/" .. group.group] and "once it is resumed"
    or replies.probing and "as probes, since its breaker is open"
    or "now"
  local outcome = count == 0 and group.group .. " has no waiting retries"
    or ("%s runs %s %s"):format(group.group, output.count(count, "waiting event"), when)
  steering.demand_all(replies, outcome)
  commands.print(output.safe(outcome))
end
