-- Has another service delete a request's items, waits until it has, and publishes the result.

local neap = require "neap"
local topics = require "lib.topics"

neap.app "moderation"

local ITEMS_MAX = 100
local WAIT_SECONDS = tonumber(os.getenv("MODERATION_WAIT_SECONDS") or "10")
assert(WAIT_SECONDS and WAIT_SECONDS > 0, "MODERATION_WAIT_SECONDS must be a positive number")

neap.topic { name = topics.commands }
neap.topic { name = topics.results }

---@param value any
---@return boolean
local function is_id(value)
  return type(value) == "string" and value ~= ""
end

-- Any worker may be the one that waits for an item, so each of them hears of every deletion.
local deletions = neap.subscribe { broadcast = true, name = "deletions", topics = topics.deletions }

deletions:on("item_deleted", function(event)
  if type(event.data) ~= "table" or not is_id(event.data.item_id) then
    return neap.reject("item_id must be text")
  end
  neap.bus.publish(event.data.item_id, true)
end)
deletions:on("*", neap.ack)

---@param request any
---@return string[]? items Each once.
---@return string? problem
local function items_of(request)
  local listed = type(request) == "table" and request.item_ids
  if type(listed) ~= "table" or #listed == 0 or #listed > ITEMS_MAX then
    return nil, ("item_ids must list 1 to %d items"):format(ITEMS_MAX)
  end
  local items, seen = {}, {}
  for position, item in ipairs(listed) do
    if not is_id(item) then
      return nil, ("item %d of item_ids must be text"):format(position)
    elseif not seen[item] then
      items[#items + 1], seen[item] = item, true
    end
  end
  return items
end

local requests = neap.subscribe {
  group = topics.prefix,
  topics = topics.requests,
  ordering = "key", -- A request that waits holds up no other.
  timeout = WAIT_SECONDS + 60,
}

-- Every id that is published derives from the request's, so a redelivery repeats the same events.
requests:on("moderation_requested", function(event, ctx)
  local items, problem = items_of(event.data)
  if not items then
    return neap.reject(problem)
  end

  -- Listen first: an answer can come before neap.publish returns.
  local answers = {}
  for _, item in ipairs(items) do
    answers[item] = neap.bus.subscribe(item)
  end
  -- Not ctx:emit, which would send nothing until this handler had ended.
  for _, item in ipairs(items) do
    local receipt, err = neap.publish(topics.commands, {
      type = "delete_item",
      id = event.id .. "/" .. item,
      key = item,
      data = { request_id = event.id, item_id = item },
    })
    if not receipt then
      return neap.retry { reason = err }
    end
  end

  local deadline, missing = neap.monotonic() + WAIT_SECONDS, {}
  for _, item in ipairs(items) do
    if not answers[item]:wait(math.max(0, deadline - neap.monotonic())) then
      missing[#missing + 1] = item
    end
  end

  local outcome = #missing == 0 and "moderation_completed" or "moderation_failed"
  ctx:emit(topics.results, {
    type = outcome,
    id = event.id .. "/" .. outcome,
    key = event.id,
    data = { request_id = event.id, item_ids = items, missing = missing[1] and missing },
  })
end)
