-- Counts each key's records, which are plain and tiny so that there can be many millions of keys.

local drain = require "bench.drain"

drain.subscribe({ format = "raw", ordering = "key", state = true }):on("*", function(_, ctx)
  ctx.state.count = (ctx.state.count or 0) + 1
end)
