---`neap state get`: one key's state, as JSON.

local commands = require "neap.commands"
local errors = require "neap.errors"

local json = require "neap.host.json"
local keys = require "neap.commands.state.keys"
local output = require "neap.commands.output"
local time = require "neap.time"

---Producers that place keys differently can give one key a state in several partitions.
---@param extent neap.Extent
---@param key string
---@return neap.KeyState[]
local function find(extent, key)
  local all = {}
  for partition = 0, extent.partition_count - 1 do
    keys.each(extent, partition, key, function(found)
      all[#all + 1] = found
    end)
  end
  return all
end

---@type neap.Command
return function(arguments)
  if arguments.key == nil or arguments.more then
    errors.raise("state get takes a group and one key, as in: neap state get accounts acct-1042")
  end
  local all = find(keys.extent(arguments.group), arguments.key)
  local found = all[1]
  if #all > 1 then
    local listing = output.listing(keys.COLUMNS, arguments)
    for _, part in ipairs(all) do
      listing:add(part)
    end
    listing:flush()
    local text =
      "the key's state is split between %d partitions; give all producers one partitioner"
    return commands.fail(text:format(#all))
  elseif not found then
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
