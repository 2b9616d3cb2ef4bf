-- Delivers each event to the endpoint that its subject names, signed, until the endpoint takes it.

local endpoints = require "lib.endpoints"
local neap = require "neap"
local signature = require "lib.signature"

neap.app "webhooks"

local RETRY_AFTER_MIN, RETRY_AFTER_MAX = 1, 24 * 60 * 60

-- Of the 4xx statuses, only these say that the same request may succeed later.
local TRANSIENT = { [408] = true, [425] = true, [429] = true }

local outcomes = neap.metrics.counter("webhook_attempts_total", {
  help = "Attempts to deliver a webhook.",
  labels = { "endpoint", "outcome" },
})

local deliveries = neap.subscribe {
  group = "webhook-senders",
  topics = { "webhooks" },
  ordering = "none", -- Retries reorder events anyway, and so one slow call holds up no other.
  concurrency = 256,
  max_attempts = 12,
  backoff = { min = "5s", max = "6h", factor = 3 },
}

---@param response neap.HttpResponse?
---@param err string?
---@return neap.Disposition
local function judge(response, err)
  if not response then
    return neap.retry { reason = err }
  end
  local status = response.status
  local reason = "the endpoint answered " .. status
  if status < 300 then
    return neap.ack()
  elseif status < 500 and not TRANSIENT[status] then
    return neap.reject(reason)
  end
  local asked = response.retry_after
  local delay = asked and math.min(math.max(asked, RETRY_AFTER_MIN), RETRY_AFTER_MAX)
  return neap.retry { reason = reason, delay = delay }
end

deliveries:on("*", function(event)
  local endpoint = endpoints[event.subject]
  if not endpoint then
    return neap.reject "the subject names no endpoint in WEBHOOK_ENDPOINTS"
  end
  local body = neap.json.encode { type = event.type, timestamp = event.time, data = event.data }
  local id = neap.http.escape(event.id):gsub("%.", "%%2E") -- Dots divide the signed parts.
  local headers = signature.headers(endpoint.key, id, neap.now(), body)
  headers["content-type"] = "application/json"

  local disposition =
    judge(neap.http.post(endpoint.url, { headers = headers, body = body, timeout = "15s" }))
  outcomes:inc(1, { endpoint = event.subject, outcome = disposition.kind })
  return disposition
end)
