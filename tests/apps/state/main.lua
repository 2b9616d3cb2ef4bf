-- Handlers that do as their events say, for state_spec.lua.
local neap = require "neap"

neap.topic { name = "plain", partitions = 1 }
neap.topic { name = "left", partitions = 2 }
neap.topic { name = "right", partitions = 2 }

local function fails(event, ctx)
  return ctx.attempt <= (event.data and event.data.failures or 0)
end

local function echo(event, ctx)
  if fails(event, ctx) then
    return neap.retry { delay = "1m" }
  end
  ctx:emit("out", { type = "seen", id = event.id, key = ctx.key })
end

neap.subscribe({ group = "plain", topics = { "plain" }, max_attempts = 3 }):on("*", echo)

neap
  .subscribe({ group = "batched", topics = { "batched" }, ordering = "key", retry = "ordered" })
  :batch({ size = 100 }, function(events, ctx)
    local verdicts = {}
    for i, event in ipairs(events) do
      verdicts[i] = echo(event, ctx.records[i])
    end
    return verdicts
  end)

local unordered = neap.subscribe {
  group = "unordered",
  topics = { "unordered" },
  ordering = "none",
  exactly_once = true,
}
unordered:on("*", echo)

neap
  .subscribe({ group = "totals", topics = { "totals" }, ordering = "key", exactly_once = true })
  :batch({ size = 100 }, function(events, ctx)
    local verdicts, acked = {}, {}
    for i, event in ipairs(events) do
      verdicts[i] = fails(event, ctx.records[i]) and neap.retry { delay = "1m" } or nil
      acked[#acked + 1] = not verdicts[i] and event.id or nil
    end
    ctx:emit("out", { type = "total", id = table.concat(acked, " ") })
    return verdicts
  end)

neap
  .subscribe({ group = "in_place", topics = { "in_place" }, state = true, retry = "in_place" })
  :on("*", function(event, ctx)
    if event.id == "set" then
      ctx:set_timer("ring", { delay = 1 })
    end
    return echo(event, ctx)
  end)
  :on_timer("ring", function()
    return neap.retry { delay = "1h" }
  end)

local keyed = neap.subscribe {
  group = "keyed",
  topics = { "left", "right" },
  ordering = "key",
  state = { ttl = "10d" },
  max_attempts = 3,
  backoff = { min = "1m", factor = 1, jitter = 0 },
}

keyed:on("add", function(event, ctx)
  ctx.state.count = (ctx.state.count or 0) + 1
  return echo(event, ctx)
end)

keyed:on("run", function(event, ctx)
  return assert(loadstring("local neap, ctx = ...; " .. event.data))(neap, ctx)
end)

keyed:on_tombstone(function(ctx)
  ctx.state = nil
end)

keyed:on_timer("ring", function(timer, ctx)
  ctx.state.rings = (ctx.state.rings or 0) + 1
  if fails(timer, ctx) then
    error("not yet")
  elseif timer.data and ctx.state.rings < (timer.data.times or 0) then
    ctx:set_timer("ring", { delay = "1h", data = timer.data })
  end
  ctx:emit(
    "rings",
    { type = timer.name, key = ctx.key, data = { at = timer.at, now = neap.now() } }
  )
end)
