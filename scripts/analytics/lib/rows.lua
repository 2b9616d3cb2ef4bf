-- An enriched event as a row of the table in events.sql.

local neap = require "neap"
local times = require "lib.times"

local M = {}

---@param value any
---@return table
local function table_or_empty(value)
  return type(value) == "table" and value or {}
end

---Checks only what ClickHouse would get wrong in silence: it takes a missing value for an empty
---one, and milliseconds for seconds. Whatever else is amiss, it refuses.
---@param click analytics.Click
---@return table? row
---@return string? problem
function M.flatten(click)
  for _, name in ipairs { "eventId", "type", "anonymousId" } do
    if not click[name] then
      return nil, name .. " is missing"
    end
  end
  local geo, device = table_or_empty(click.geo), table_or_empty(click.device)
  local visit = table_or_empty(click.session)

  local time_ms, problem = times.parse(click.timestamp)
  if not time_ms then
    return nil, "timestamp " .. problem
  end
  local received_ms = times.parse(click.receivedAt)
  local start_ms = times.parse(visit.sessionStart)
  if not received_ms or not start_ms then
    return nil, "not an enriched event: it needs times in receivedAt and session.sessionStart"
  end

  return { -- A Nullable column that is left out is NULL.
    event_id = click.eventId,
    event_type = click.type,
    anonymous_id = click.anonymousId,
    user_id = click.userId,
    session_id = click.sessionId,
    timestamp = math.floor(time_ms / 1000),
    timestamp_ms = time_ms,
    received_at = math.floor(received_ms / 1000),
    properties = neap.json.encode(click.properties or {}),
    locale = table_or_empty(click.context).locale,
    country = geo.country,
    region = geo.region,
    city = geo.city,
    browser = device.browser,
    browser_version = device.browserVersion,
    os = device.os,
    device_type = device.type,
    session_start = math.floor(start_ms / 1000),
    session_number = visit.sessionNumber,
    is_new_session = visit.isNewSession == true and 1 or 0,
  }
end

return M
