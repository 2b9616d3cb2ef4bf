---`neap state get`: one key's state, as JSON.

local commands = require "neap.commands"
local errors = require "neap.errors"
local host = require "neap.host"
local json = require "neap.host.json"
local keys = require "neap.commands.state.keys"
local output = require "neap.commands.output"
local time = require "neap.time"

---@param extent neap.Extent
---@param key string
---@return neap.KeyState?
local function find(extent, key)
  local likeliest, found = host.partition_for(key, extent.partition_count), nil
  for step = 0, extent.partition_count - 1 do
    keys.each(extent, (likeliest + step) % extent.partition_count, key, function(own)
      found = own
    end)
    if found then
      return found
    end
  end
end

---@type neap.Command
return function(arguments)
  if arguments.key == nil or arguments.more then
    errors.raise("state get takes a group and one key, as in: neap state get accounts acct-1042")
  end
  local found = find(keys.extent(arguments.group), arguments.key)
  if not found then
    local text = "%s has no state for the key %s; neap state list shows those that it has"
    return commands.fail(output.safe(text:format(arguments.group, errors.show(arguments.key))))
  elseif arguments.json then
    return output.listing(keys.COLUMNS, arguments):add(found)
  end
  commands.print(output.safe(assert(json.encode(found.state or {}))))
  for _, timer in ipairs(found.timers) do
    commands.note(
      output.safe(("the timer %s is set for %s"):format(timer.name, time.format(timer.at)))
    )
  end
end
