-- From events-raw to events-enriched: checks each click, trades its IP address and user agent for
-- a place and a device, and puts it in a visit.

local clicks = require "lib.clicks"
local geo = require "lib.geo"
local neap = require "neap"
local settings = require "lib.settings"
local times = require "lib.times"
local user_agents = require "lib.user_agents"
local visits = require "lib.visits"

local enrichment = neap.subscribe {
  group = settings.enrichment_group,
  topics = { settings.raw_topic },
  format = "json_object",
  dead_letter_topic = settings.dead_letter_topic,
  ordering = "key", -- One visitor's clicks run in order; the others do not wait for them.
  concurrency = 256,
  retry = "in_place", -- A retry keeps that order.
}

enrichment:on("*", function(event, ctx)
  local click, problem = clicks.read(event.data)
  if not click then
    return neap.reject(problem)
  end

  local visit, err = visits.place(click)
  if not visit then
    -- An outage is not the event's fault, so it spends no attempt. A key that holds something else
    -- is this visitor's alone, and must not hold up the rest for ever.
    local is_own_fault = tostring(err):find("WRONGTYPE", 1, true) ~= nil
    return neap.retry { reason = "Redis: " .. err, delay = "1s", count = is_own_fault }
  end

  local context = click.context
  click.geo = geo.locate(context.ip) or neap.null
  click.device = user_agents.describe(context.userAgent) or neap.null
  click.session = visit
  click.receivedAt = times.format(math.floor(neap.now() * 1000))
  context.ip, context.userAgent = nil, nil

  ctx:emit(settings.enriched_topic, {
    format = "json_object",
    data = click,
    key = neap.coalesce(click.userId, click.anonymousId),
  })
end)
