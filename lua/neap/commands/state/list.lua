---`neap state list`: the keys that have state or timers.

local check = require "neap.check"
local commands = require "neap.commands"
local keys = require "neap.commands.state.keys"
local output = require "neap.commands.output"

---@type neap.Command
return function(arguments)
  local limit = math.huge
  if arguments.limit then
    limit = check.integer("--limit", tonumber(arguments.limit) or arguments.limit, 1, 2 ^ 53)
  end
  local extent, listing = keys.extent(arguments.group), output.listing(keys.COLUMNS, arguments)
  for partition = 0, extent.partition_count - 1 do
    if listing.count < limit then
      keys.each(extent, partition, nil, function(found)
        listing:add(found)
        return listing.count == limit
      end)
    end
  end
  listing:flush()
  commands.note(
    (listing.count == limit and "the first " or "") .. output.count(listing.count, "key")
  )
end
