-- Groups whose downstream is the spec's HTTP stub, for outages_spec.lua.
local neap = require "neap"

local function call(event, ctx)
  if event.type == "bad" then
    error("this record is bad")
  elseif event.type == "invalid" then
    return neap.reject("invalid")
  elseif event.type == "later" then
    return neap.retry { delay = "1s" }
  end
  local url = ("http://downstream/%s/%s/%d"):format(ctx.key or "", event.id, ctx.attempt)
  return neap.http.get(url)
end

for group, options in pairs {
  plain = {},
  keyed = { ordering = "key" },
  in_place = { ordering = "key", retry = "in_place" },
  strict = { retry = "in_place" },
  durable = { retry = "durable" },
  stateful = { ordering = "key", state = true },
  unguarded = { breaker = false },
  early = { breaker = { after = 5 } },
  paced = { rate = "10/s", ordering = "none" },
} do
  if group == os.getenv("GROUP") then
    options.group, options.topics = group, { "in" }
    neap.topic { name = "in", partitions = 1 }
    neap.subscribe(options):on("*", call)
  end
end

local batch_ordering = ({ batches = "partition", keyed_batches = "key" })[os.getenv("GROUP")]
if batch_ordering then
  neap.topic { name = "in", partitions = 1 }
  local options = { group = "batches", topics = { "in" }, ordering = batch_ordering }
  neap.subscribe(options):batch({ size = 100 }, function(events)
    local response = neap.http.get(("http://downstream/batch/%s/%d"):format(events[1].id, #events))
    assert(events[1].type ~= "bad", "this record is bad")
    return response
  end)
end

if os.getenv("GROUP") == "timers" then
  neap.topic { name = "in", partitions = 1 }
  local sub = neap.subscribe { group = "timers", topics = { "in" }, state = true }
  sub:on("good", call)
  sub:on("armed", function(_, ctx)
    ctx:set_timer("bad", { delay = "1s" })
  end)
  sub:on_timer("bad", function()
    error("this timer is bad")
  end)
end

-- A spec's own deliveries wait for a verdict, which an open breaker withholds. These do not.
neap.subscribe({ group = "feeder", topics = { "feed" } }):on("*", function(event, ctx)
  local feed = event.data
  for n = feed.from, feed.to do
    local key = tostring(feed.keys and n % feed.keys or n)
    ctx:emit("in", { type = feed.type or "good", id = tostring(n), key = key })
  end
end)
