-- What a click event looks like in each version of its schema, and how an old one is brought up to
-- date. To add a version, add its schema to SCHEMAS and its step to `read`.

local neap = require "neap"
local times = require "lib.times"

local M = {}

---A click in the latest version. `read` sets an optional field that was not sent to `neap.null`.
---@class analytics.Click
---@field schemaVersion string
---@field eventId string
---@field type string
---@field anonymousId string
---@field timestamp string RFC 3339, in UTC.
---@field userId string|lightuserdata
---@field sessionId string|lightuserdata The client's own idea of a session.
---@field properties table
---@field context table `ip`, `userAgent`, `locale`, and whatever else was sent.
---@field geo? analytics.Place|lightuserdata Enrichment adds this and the rest.
---@field device? analytics.Device|lightuserdata
---@field session? analytics.Visit
---@field receivedAt? string

local NAME = { type = "string", minLength = 1, maxLength = 256 }
local OPTIONAL_NAME = { type = { "string", "null" }, maxLength = 256 }
local OPTIONAL_TEXT = { type = { "string", "null" } }

local V1_0 = {
  type = "object",
  required = { "eventId", "type", "anonymousId", "timestamp" },
  properties = {
    eventId = NAME,
    type = NAME,
    anonymousId = NAME,
    timestamp = { type = { "string", "integer" }, format = "date-time" },
    userId = OPTIONAL_NAME,
    properties = { type = { "object", "null" } },
    context = {
      type = { "object", "null" },
      properties = { ip = OPTIONAL_TEXT, userAgent = OPTIONAL_TEXT },
    },
  },
}

local V1_1 = {
  allOf = { V1_0 },
  properties = {
    sessionId = OPTIONAL_NAME,
    context = { properties = { locale = OPTIONAL_NAME } },
  },
}

local SCHEMAS = { ["1.0"] = neap.schema(V1_0), ["1.1"] = neap.schema(V1_1) }

---Validates an event, and turns it into one of the latest version.
---@param click table It is changed in place.
---@return analytics.Click? click
---@return string? problem
function M.read(click)
  local version = click.schemaVersion == nil and "1.0" or click.schemaVersion
  if not SCHEMAS[version] then
    return nil, 'schemaVersion must be "1.0" or "1.1"'
  end
  local is_valid, violation = SCHEMAS[version]:validate(click)
  if not is_valid then
    return nil, ("not a valid %s event: %s"):format(version, violation)
  end
  local time_ms, problem = times.parse(click.timestamp)
  if not time_ms then
    return nil, "timestamp " .. problem
  end

  click.schemaVersion = "1.1"
  click.timestamp = times.format(time_ms)
  click.userId = click.userId ~= "" and click.userId or neap.null
  click.properties = click.properties or {}
  click.context = click.context or {}
  if version == "1.0" then -- It gives these names no meaning, so nothing has checked them.
    click.sessionId, click.context.locale = nil, nil
  end
  click.sessionId = click.sessionId or neap.null
  click.context.locale = click.context.locale or neap.null
  return click
end

return M
