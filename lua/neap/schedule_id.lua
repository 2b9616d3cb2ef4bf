---Chooses the id of a delayed event whose script named none, and refuses two that would collide.

local errors = require "neap.errors"
local events = require "neap.host.event"
local value = require "neap.value"

local M = {}

---As `enum schedule_id_origin` in host/scheduler/message.h numbers them.
M.DEFAULT, M.UNIQUE = 1, 2

local FORWARD_ID = "neap.forward/%s/%s/%s/%d/%s@%d/%d/%s"
local SHOWN_ID_BYTES_MAX = 128

---How often each event has been forwarded with a delay, by target. Each attempt has its own event.
---@type table<neap.Event, table<string, integer>>
local forward_counts = setmetatable({}, { __mode = "k" })

---Named for the record that brought the event, so a redelivery replaces only its own forward.
---@param event neap.Event
---@param id string The one that it goes out with.
---@param group string?
---@param target string
---@return string
function M.of_forward(event, id, group, target)
  local counts = forward_counts[event] or {}
  forward_counts[event], counts[target] = counts, (counts[target] or 0) + 1
  local field = events.record_field
  return FORWARD_ID:format(
    group or "",
    target,
    field(event, "topic"),
    field(event, "partition"),
    value.str(field(event, "offset")),
    field(event, "timestamp"),
    counts[target],
    id:sub(1, SHOWN_ID_BYTES_MAX)
  )
end

---The delayed emits with a default id that each attempt has made, by that id.
---@type table<any, table<string, table>>
local emitted = setmetatable({}, { __mode = "k" })

---Raises if an emit would replace an earlier one of its attempt by accident.
---@param attempt any What stands for the attempt: its event, or its batch.
---@param owner integer|true|nil Which of the attempt's events it belongs to. Nil for a whole batch.
---@param route neap.MessageRoute
function M.check_emit(attempt, owner, route)
  local twin = emitted[attempt] and emitted[attempt][route.schedule_id]
  if not twin or route.schedule_id_origin ~= M.DEFAULT then
    return
  end
  -- Two events of a batch may replace each other's schedule, as they could one at a time.
  local is_other = twin.topic ~= route.topic
    or twin.sink ~= route.delay_sink
    or twin.source ~= route.source
  if is_other or owner and twin.owner == owner then
    errors.raise(
      "this attempt has already emitted a delayed event with the id %s, which this one would "
        .. "replace; give each its own id or schedule_id",
      errors.show(route.schedule_id)
    )
  end
end

---Call it for each delayed emit and each cancel that was accepted.
---@param attempt any
---@param owner integer|true|nil
---@param route neap.MessageRoute
function M.note_emit(attempt, owner, route)
  if route.schedule_id_origin == M.DEFAULT then
    emitted[attempt] = emitted[attempt] or {}
    emitted[attempt][route.schedule_id] =
      { topic = route.topic, sink = route.delay_sink, source = route.source, owner = owner }
  elseif emitted[attempt] then
    emitted[attempt][route.schedule_id] = nil
  end
end

return M
