-- An interceptor sees what happens to every event, whichever handler it goes to.

local neap = require "neap"

neap.intercept({ "retried", "deadLettered" }, function(next)
  return function(ctx)
    local event = ctx.event
    local fields = { id = event.id, attempt = event.attempt, reason = event.error }
    if ctx.operation == "retried" then
      neap.log.info("retrying", fields)
    else
      neap.log.warn("dead letter", fields)
    end
    return next(ctx)
  end
end)
