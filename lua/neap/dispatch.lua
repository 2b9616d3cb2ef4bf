---Runs one attempt: through the `handle` interceptors to a handler, and back as a disposition.

local check = require "neap.check"
local context = require "neap.context"
local disposition = require "neap.disposition"
local errors = require "neap.errors"
local intercept = require "neap.intercept"
local log = require "neap.log"
local native_state = require "neap.host.state"
local publish = require "neap.publish"
local results = require "neap.results"
local task = require "neap.task"
local value = require "neap.value"

local ack, protect = disposition.ack, task.protect

-- Each step of each attempt is a protected call. These are the two halves of `protect`, so that the
-- usual ending can skip the second.
local describe, examine = task.describe, task.examine

local ACK = disposition.KINDS.ack

local M = {}

---@param ctx neap.Context
---@param message string
---@param traceback? string
---@return neap.Disposition
local function failure(ctx, message, traceback)
  log.error("handler failed", {
    error = message,
    traceback = traceback,
    type = ctx[1].type,
    group = ctx.group,
    topic = ctx.topic,
    partition = ctx.partition,
    offset = ctx.offset,
    attempt = ctx.attempt,
    batch_size = (ctx[1] --[[@as table]]).batch_size,
  })
  return disposition.failure(message)
end

---The retry that follows `return false` or `return nil, err`.
---@param ctx neap.Context
---@param fn function
---@param err any
---@return neap.Disposition
local function refusal(ctx, fn, err)
  local message = err == nil and "the handler returned false"
    or errors.message_of(err)
    or value.str(err)
  return failure(ctx, errors.blame(message, fn))
end

---What `return neap.all(...)` means: an ack only if every branch succeeded.
---@param ctx neap.Context
---@param fn function
---@param all neap.AllResults
---@return neap.Disposition?
local function interpret_all(ctx, fn, all)
  local outcome, err = results.worst(all)
  return outcome == false and refusal(ctx, fn, err) or outcome or nil
end

---What the ending of a handler or an interceptor means. Nil says only that nothing went wrong: a
---handler acks, and an interceptor keeps what `next` decided.
---@param ctx neap.Context
---@param fn function
---@param ok boolean
---@param result any
---@param err any
---@param has_more boolean? It returned more than those two.
---@return neap.Disposition?
local function interpret(ctx, fn, ok, result, err, has_more)
  if not ok then
    if disposition.is(result.value) then
      return result.value
    end
    return failure(ctx, result.message, result.traceback)
  end
  local all = results.returned_all(result, err, has_more)
  if all then
    return interpret_all(ctx, fn, all)
  elseif result == true then
    return ack()
  elseif rawequal(result, nil) and rawequal(err, nil) then
    return nil
  elseif disposition.is(result) then
    return result
  elseif result == false or rawequal(result, nil) then
    return refusal(ctx, fn, err)
  elseif publish.is_receipt(result) then
    return nil
  end
  local outcome = results.judge(result)
  if outcome then
    return outcome.kind ~= "ack" and outcome or nil
  end
  local message = "the handler returned %s; return nothing, or a disposition such as neap.ack()"
  return disposition.mistake("bad_result", errors.blame(message:format(errors.show(result)), fn))
end

---@param event_type any
---@return neap.Disposition
local function no_route(event_type)
  return disposition.mistake("no_route", "no route for the type " .. errors.show(event_type))
end

---Marks one of our functions as one that calls a script's through `xpcall`.
---@generic F: function
---@param fn F
---@return F
local function boundary(fn)
  errors.boundaries[fn] = true
  return fn
end

---What an interceptor's call comes to. One that calls `next` and decides nothing keeps what `next`
---decided: an ack in its place would lose the event.
---@param handling neap.Context
---@param step neap.Step
---@param ok boolean
---@param result any
---@param ... any
---@return neap.Disposition
local function after_step(handling, step, ok, result, ...)
  local inner = handling[2]
  local is_passed_on = ok and type(result) == "table" and result == inner
  -- Counting further results is slow, and they mean something only after a call such as `neap.all`.
  if is_passed_on and (not handling[3] or select("#", ...) == 0) then
    return result
  end
  local outcome = interpret(handling, step, examine(step, ok, result, ...)) or inner or ack()
  handling[2] = outcome
  return outcome
end

---Makes an interceptor's function one that never raises.
---@param step neap.Step
---@return neap.Step
local function guard(step)
  return boundary(function(ctx)
    local handling = task.context --[[@as neap.Context]]
    handling[2] = false
    return after_step(handling, step, xpcall(step, describe, ctx or handling))
  end)
end

---What a handler's call comes to. Nil if it returned nothing, which is the usual way to ack.
---@param ctx neap.Context
---@param handler neap.Handler
---@param ok boolean
---@param ... any
---@return neap.Disposition?
local function after_handler(ctx, handler, ok, ...)
  if select("#", ...) > 0 then -- A failure is among them too.
    return interpret(ctx, handler, examine(handler, ok, ...))
  end
end

---The innermost step of a chain, which goes by the event as the interceptors have left it.
---@param router neap.Router
---@return neap.Step
local function route(router)
  return boundary(function(ctx)
    local handling = task.context --[[@as neap.Context]]
    ctx = ctx or handling
    local event = ctx == handling and rawget(ctx, "event") == nil and ctx[1] or ctx.event
    local event_type = event.type
    local handler = router.exact[event_type]
      or type(event_type) == "string" and router:find(event_type)
    local outcome
    if handler then
      outcome = after_handler(ctx, handler, xpcall(handler, describe, event, ctx)) or ack()
    else
      outcome = no_route(event_type)
    end
    handling[2] = outcome
    return outcome
  end)
end

---Scripts can change a disposition after it is made, so it is checked again here.
---@param outcome neap.Disposition
---@return table
local function encode(outcome)
  return {
    check.choice("a disposition's kind", outcome.kind, disposition.KINDS),
    outcome.reason ~= nil and value.str(outcome.reason),
    outcome.delay ~= nil and check.duration("a disposition's delay", outcome.delay),
    outcome.count == false,
    disposition.CAUSES[outcome.cause] or 0,
  }
end

---@param ctx neap.Context
---@param outcome neap.Disposition?
---@return integer kind
---@return string|false? reason
---@return integer|false? delay_ms
---@return boolean? is_free
---@return integer? cause
local function conclude(ctx, outcome)
  if outcome == nil or outcome.kind == "ack" then
    task.context = nil
    return ACK
  end
  local ok, encoded = protect(encode, outcome)
  if not ok then
    encoded = encode(failure(ctx, encoded.message))
  end
  task.context = nil
  return encoded[1], encoded[2], encoded[3], encoded[4], encoded[5]
end

---Runs attempts that nothing intercepts.
---@param router neap.Router
---@param metatable metatable
---@return function
local function direct(router, metatable)
  local exact = router.exact
  return boundary(function(event, event_type)
    local handler = exact[event_type] or router:find(event_type)
    local ctx = setmetatable({ event }, metatable) -- With no named field, it is one allocation.
    task.context = ctx
    if not handler then
      return conclude(ctx, no_route(event_type))
    end
    return conclude(ctx, (after_handler(ctx, handler, xpcall(handler, describe, event, ctx))))
  end)
end

---The innermost step of a chain, for a handler that no route leads to.
---@param find fun(ctx: neap.Context): function?, any? The handler, and any argument before `ctx`.
---@return neap.Step
local function call(find)
  return function(ctx)
    local handling = task.context --[[@as neap.Context]]
    local handler, first = find(handling)
    ctx = ctx or handling
    if not handler then
      handling[2] =
        disposition.mistake("no_route", "no handler for the timer " .. errors.show(handling.timer))
    elseif first then
      handling[2] = interpret(handling, handler, protect(handler, first, ctx)) or ack()
    else
      handling[2] = interpret(handling, handler, protect(handler, ctx)) or ack()
    end
    return handling[2]
  end
end

---@param innermost neap.Step
---@return neap.Step
local function intercepted(innermost)
  return intercept.compose("handle", innermost, guard) or innermost
end

---Runs a chain between loading the key's state and saving it.
---@param ctx neap.Context
---@param chain neap.Step
local function run_with_state(ctx, chain)
  ctx.state = native_state.load()
  local outcome = chain(ctx)
  if outcome.kind == "ack" then
    local state = rawget(ctx, "state")
    local problem
    if type(state) == "table" or rawequal(state, nil) then
      problem = select(2, native_state.save(state))
    else
      problem = "it must be a table, or nil to delete it; got " .. errors.show(state)
    end
    outcome = problem and failure(ctx, "ctx.state cannot be saved: " .. problem) or outcome
  end
  return conclude(ctx, outcome)
end

---@param subscription neap.Subscription
---@param metatable metatable
---@return function
local function stateful(subscription, metatable)
  local state_topic = native_state.topic(subscription.spec.group)
  local event_chain = intercepted(route(subscription.router))
  local timer_chain = intercepted(call(function(ctx)
    return subscription.timer_handlers[ctx.timer], ctx[1].data
  end))
  return function(event, event_type)
    local ctx = setmetatable({ event, false, false, state = false }, metatable)
    task.context = ctx
    if event_type == "neap.timer" and ctx.topic == state_topic then
      ctx.timer = event.data.name
      return run_with_state(ctx, timer_chain)
    end
    return run_with_state(ctx, event_chain)
  end
end

---The function that the host calls for each of a subscription's attempts, with its event and type.
---@param subscription neap.Subscription
---@return function
function M.new(subscription)
  local metatable = context.metatable(subscription.spec.group, subscription.spec.state)
  if subscription.spec.state then
    return stateful(subscription, metatable)
  end
  local chain = intercept.compose("handle", route(subscription.router), guard)
  if chain then
    return function(event)
      local ctx = setmetatable({ event, false, false }, metatable)
      task.context = ctx
      return conclude(ctx, (chain(ctx)))
    end
  end
  return direct(subscription.router, metatable)
end

---The function that the host calls for each attempt at a tombstone.
---@param subscription neap.Subscription
---@return function
function M.for_tombstones(subscription)
  local has_state = subscription.spec.state
  local metatable = context.metatable(subscription.spec.group, has_state)
  local chain = intercepted(call(function()
    return subscription.tombstone_handler
  end))
  return function(event)
    local ctx = setmetatable({ event, false, false, tombstone = true }, metatable)
    task.context = ctx
    if has_state then
      return run_with_state(ctx, chain)
    end
    return conclude(ctx, (chain(ctx)))
  end
end

-- For neap.batch.
M.interpret, M.interpret_all, M.encode = interpret, interpret_all, encode

return M
