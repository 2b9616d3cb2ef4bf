-- Counts each key's events in its state, and emits every count, exactly once.

local drain = require "bench.drain"

local target = assert(os.getenv("BENCH_TARGET"))

drain.subscribe({ ordering = "key", state = true }):on(drain.TYPE, function(event, ctx)
  local state = ctx.state
  state.count = (state.count or 0) + 1
  ctx:emit(target, { format = "json_object", key = ctx.key, data = state })
  drain.count(#event.type + #event.id)
end)
