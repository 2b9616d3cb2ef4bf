-- Follows each event's plan, and notes what it does in the history, a file that all workers share.
-- A line is one write, so the file has them in the order they happened.

local neap = require "neap"

local RUN = assert(os.getenv("CHAOS_RUN"))
local VERSION = require "lib.version"

-- In "hot", the hot key nearly always has an event that is backing off, with a queue behind it.
local RETRY_DELAYS = { durable = 0.7, in_place = 0.06, hot = 0.5, ordered = 0.3, ledger = 0.3 }

local history = assert(io.open(assert(os.getenv("CHAOS_HISTORY")), "a"))

local function note(entry)
  entry.at = neap.now()
  assert(history:write(neap.json.encode(entry) .. "\n"))
  assert(history:flush())
end

neap.on_start(function()
  neap.log.info(("running edition %d."):format(VERSION))
end)

local function subscribe(name, options)
  options.group, options.topics = RUN .. "." .. name, options.topics or { RUN .. ".in" }
  options.max_attempts = tonumber(os.getenv("CHAOS_MAX_ATTEMPTS"))
  options.backoff = { min = "10ms", max = "50ms" }
  return neap.subscribe(options)
end

local function follow_outcomes(name)
  return function(event, ctx)
    local plan = event.data
    note { kind = "begin", group = name, id = event.id, attempt = ctx.attempt }
    -- Every attempt emits, and only one that acks may be heard.
    local data = { attempt = ctx.attempt }
    ctx:emit(
      RUN .. "." .. name .. ".out",
      { type = "t", id = event.id, key = ctx.key, data = data }
    )
    if plan.work then
      neap.sleep(plan.work)
    end
    local outcome = (name == "ordered" and plan.ordered_outcomes or plan.outcomes)[ctx.attempt]
    local delay = outcome == "retry_later" and RETRY_DELAYS[name] or nil
    note { kind = "end", group = name, id = event.id, attempt = ctx.attempt, delay = delay }
    if outcome == "error" then
      error("as planned")
    elseif delay then
      return neap.retry { delay = delay }
    end
    return neap[outcome]()
  end
end

subscribe("durable", { ordering = "key", retry = "durable" }):on("*", follow_outcomes("durable"))
subscribe("in_place", { retry = "in_place" }):on("*", follow_outcomes("in_place"))
subscribe("hot", { ordering = "key", retry = "in_place" }):on("*", follow_outcomes("hot"))

-- A key has one timer, which its events put, replace and cancel. A call with no "ok" after it in
-- the history may or may not have taken effect.
local function call_timer(plan, key)
  local call, due = neap.uuid(), plan.timer == "put" and neap.now() + plan.timer_delay or nil
  note { kind = plan.timer, call = call, timer = key, due = due }
  local ok
  if due then
    local message = { type = "t", id = call, data = { due = due } }
    ok = neap.publish(RUN .. ".fired", message, { schedule_id = key, not_before = due })
  else
    ok = neap.cancel(key)
  end
  if ok then
    note { kind = "ok", call = call }
  end
end

-- `ctx:cancel` does not wait, so the event's commit stands for its acknowledgement. A reload may
-- come in between, which a cache outlives.
local uncommitted_calls = neap.cache("uncommitted_calls")

local function emit_cancel(ctx)
  local call = neap.uuid()
  note { kind = "cancel", call = call, timer = ctx.key }
  ctx:cancel(ctx.key)
  uncommitted_calls:set(ctx.event.id, call)
end

neap.intercept({ "committed" }, function(next)
  return function(ctx)
    local call = ctx.event.group == RUN .. ".timers" and uncommitted_calls:get(ctx.event.id)
    if call then
      uncommitted_calls:delete(ctx.event.id)
      note { kind = "ok", call = call }
    end
    return next(ctx)
  end
end)

subscribe("timers", { ordering = "key" }):on("*", function(event, ctx)
  local plan = event.data
  if plan.delay then
    local data = { due = neap.now() + plan.delay }
    ctx:emit(RUN .. ".delayed", { type = "t", id = event.id, data = data, delay = plan.delay })
  end
  if plan.timer == "emit_cancel" then
    emit_cancel(ctx)
  elseif plan.timer then
    call_timer(plan, ctx.key)
  end
end)

if not os.getenv("CHAOS_STATE") then
  return
end

subscribe("ordered", { ordering = "key" }):on("*", follow_outcomes("ordered"))

-- Copies each record once, so that the ledger has a second topic.
subscribe("relay", { exactly_once = true }):batch({ size = 20, wait = "50ms" }, function(batch, ctx)
  for i, event in ipairs(batch) do
    local record = ctx.records[i]
    local message = { type = "t", id = event.id, data = event.data, key = record.key }
    record:emit(RUN .. ".relayed", message)
  end
end)

local ledger = subscribe("ledger", {
  topics = { RUN .. ".in", RUN .. ".relayed" },
  ordering = "key",
  state = true,
})

local function post(ctx, id, entry)
  ctx.state.entries = (ctx.state.entries or 0) + 1
  entry.entries, entry.sum = ctx.state.entries, ctx.state.sum
  ctx:emit(RUN .. ".ledger.out", { type = "t", id = id, key = ctx.key, data = entry })
end

-- It changes the state in every attempt, and only one that acks may count.
ledger:on("*", function(event, ctx)
  local plan, topic = event.data, ctx.topic:match("[^.]*$")
  local outcome = plan.ordered_outcomes[ctx.attempt]
  note { kind = "ledger", id = event.id, topic = topic, attempt = ctx.attempt, outcome = outcome }
  ctx.state.sum = (ctx.state.sum or 0) + tonumber(event.id)
  local due = plan.timer == "put" and neap.now() + plan.timer_delay or nil
  if due then
    ctx:set_timer("tick", { at = due, data = ctx.state.entries or 0 })
  elseif plan.timer then
    ctx:clear_timer("tick")
  end
  post(ctx, event.id, { topic = topic, due = due, attempt = ctx.attempt })
  if plan.work then
    neap.sleep(plan.work)
  end
  if outcome == "error" then
    error("as planned")
  end
  return outcome == "retry_later" and neap.retry { delay = RETRY_DELAYS.ledger } or neap[outcome]()
end)

ledger:on_timer("tick", function(timer, ctx)
  post(ctx, "tick", { set_after = timer.data })
end)
