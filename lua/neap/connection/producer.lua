---A sink's producer: its defaults, whether it can be idempotent, and its limits.

local errors = require "neap.errors"
local host = require "neap.host"
local value = require "neap.value"

local raise = errors.raise

local M = {}

---@class neap.ProducerLimits
---@field buffer_bytes integer How much a fire-and-forget sink holds.
---@field give_up_ms integer And for how long.
---@field publish_timeout_ms integer Of a waiting publish that names none.
---@field accept_ms integer? With store-and-forward, the time for the producer to take a record.
---@field deliver_ms integer? And then for the broker to acknowledge it.

local ACKS, IDEMPOTENCE, RETRIES = "acks", "enable.idempotence", "retries"
local IN_FLIGHT = "max.in.flight.requests.per.connection"
local BUFFER, RECORD_LIMIT = "queue.buffering.max.kbytes", "message.max.bytes"
local BLOCK, DELIVERY, REQUEST = "max.block.ms", "message.timeout.ms", "request.timeout.ms"

local UNLIMITED = 2 ^ 31 - 1
local GIVE_UP_MS, STORE_AFTER_MS, STORE_REQUEST_MS = 120000, 5000, 2000
local SOCKET_TIMEOUT_MS_MIN, SOCKET_TIMEOUT_MS_MAX = 10, 300000 -- librdkafka's.
local TRUE = { ["true"] = true, t = true, ["1"] = true } -- Likewise.

local DEFAULTS = {
  ["batch.size"] = "65536",
  ["compression.type"] = "lz4",
  ["linger.ms"] = "10",
  [BUFFER] = "65536",
  [IN_FLIGHT] = "5",
}

---The numbers that an idempotent producer can work with.
local IDEMPOTENT_RANGES = {
  { name = ACKS, min = -1, max = -1 },
  { name = RETRIES, min = 1, max = UNLIMITED },
  { name = IN_FLIGHT, min = 1, max = 5 },
  { name = "queue.buffering.backpressure.threshold", min = 1, max = 1 },
}

local ACKS_RISKS = {
  [0] = ", and any record may be lost though its event is committed",
  [1] = ", and a record may be lost if its broker fails",
}

---@param properties neap.Properties
---@param name string
---@return number?
local function number_of(properties, name)
  local text = properties[name]
  if text == nil then
    return nil
  elseif name == ACKS and text:lower() == "all" then
    return -1
  end
  local number = tonumber(text)
  if not (number and number >= (name == ACKS and -1 or 0) and number < math.huge) then
    raise("properties: %s must be a number that is not negative, with no unit", name)
  end
  return number
end

---@param properties neap.Properties
---@param is_waiting boolean
---@param warn fun(format: string, ...: any)
local function settle_idempotence(properties, is_waiting, warn)
  local asked = properties[IDEMPOTENCE]
  local is_wanted = asked == nil and is_waiting or TRUE[(asked or ""):lower()] == true
  properties[ACKS] = properties[ACKS] or ((is_waiting or is_wanted) and "all" or "1")
  local acks = number_of(properties, ACKS)
  if acks > 1 then
    raise('properties: acks must be "all", 1 or 0')
  end
  local blocked_reasons = {}
  for _, range in ipairs(IDEMPOTENT_RANGES) do
    local number = number_of(properties, range.name)
    if number and (number < range.min or number > range.max) then
      blocked_reasons[#blocked_reasons + 1] = range.name .. "=" .. properties[range.name]
    end
  end
  if is_wanted and #blocked_reasons > 0 then
    local warning = "idempotence is off for this sink because of %s: "
      .. "a failed request may repeat or reorder records%s"
    warn(warning, table.concat(blocked_reasons, " and "), ACKS_RISKS[acks] or "")
  end
  properties[IDEMPOTENCE] = tostring(is_wanted and #blocked_reasons == 0)
end

---What librdkafka gives up is sent again, but by then later records may have passed it. So while
---order can be kept, it gets no limit.
---@param properties neap.Properties
---@param is_waiting boolean
---@param warn fun(format: string, ...: any)
local function settle_retries(properties, is_waiting, warn)
  local retries = number_of(properties, RETRIES) or UNLIMITED
  if is_waiting and properties[IDEMPOTENCE] == "true" and retries < UNLIMITED then
    local warning = "retries=%d has no effect: this sink tries until it succeeds, to keep its "
      .. "order; delivery.timeout.ms limits how long a publish waits"
    warn(warning, retries)
    retries = UNLIMITED
  end
  properties[RETRIES] = value.str(retries)
end

---@param properties neap.Properties
---@return integer buffer_bytes
local function settle_buffer(properties)
  local bytes = number_of(properties, BUFFER) * 1024
  -- A record larger than the buffer would wait for room for ever. This has it refused.
  if bytes < (number_of(properties, RECORD_LIMIT) or host.failure_bytes_max) then
    properties[RECORD_LIMIT] = value.str(bytes)
  end
  return bytes
end

---librdkafka only tells the broker of a request's timeout. Java's client keeps to it too.
---@param properties neap.Properties
---@param is_stored boolean
local function settle_request_timeout(properties, is_stored)
  local request_ms = number_of(properties, REQUEST) or (is_stored and STORE_REQUEST_MS)
  if request_ms then
    local socket_ms = math.max(SOCKET_TIMEOUT_MS_MIN, math.min(request_ms, SOCKET_TIMEOUT_MS_MAX))
    properties[REQUEST] = value.str(request_ms)
    properties["socket.timeout.ms"] = properties["socket.timeout.ms"] or value.str(socket_ms)
  end
end

---Takes out the timeouts that the host keeps in librdkafka's place.
---@param properties neap.Properties
---@param is_waiting boolean
---@param is_stored boolean
---@return neap.ProducerLimits
local function take_limits(properties, is_waiting, is_stored)
  local forever = host.duration_ms_max
  local block_ms, delivery_ms = number_of(properties, BLOCK), number_of(properties, DELIVERY)
  block_ms = block_ms and math.min(math.ceil(block_ms), forever)
  delivery_ms = delivery_ms == 0 and forever or delivery_ms
  local limits = { buffer_bytes = settle_buffer(properties) }
  limits.give_up_ms = delivery_ms or (is_stored and STORE_AFTER_MS or GIVE_UP_MS)
  if limits.give_up_ms <= number_of(properties, "linger.ms") then
    local problem = "properties: linger.ms (%s) must be less than delivery.timeout.ms (%d)"
    raise(problem, properties["linger.ms"], limits.give_up_ms)
  end

  if is_stored then
    limits.accept_ms, limits.deliver_ms = block_ms or STORE_AFTER_MS, limits.give_up_ms
    -- A publish must outlast both, to hear that its record is on disk.
    local total_ms = limits.accept_ms + limits.deliver_ms + host.publish_timeout_ms
    limits.publish_timeout_ms = math.min(total_ms, forever)
  else
    local shortest_ms = math.min(block_ms ~= 0 and block_ms or forever, delivery_ms or forever)
    limits.publish_timeout_ms = shortest_ms < forever and shortest_ms or host.publish_timeout_ms
  end

  local gives_up = not is_waiting and limits.give_up_ms < forever
  properties[BLOCK], properties[DELIVERY] = nil, value.str(gives_up and limits.give_up_ms or 0)
  return limits
end

---Completes `properties`, which hold what the script set.
---@param properties neap.Properties
---@param is_waiting boolean Not fire-and-forget.
---@param is_stored boolean With store-and-forward.
---@param warn fun(format: string, ...: any)
---@return neap.ProducerLimits
function M.settle(properties, is_waiting, is_stored, warn)
  for name, default in pairs(DEFAULTS) do
    properties[name] = properties[name] or default
  end
  settle_idempotence(properties, is_waiting, warn)
  settle_retries(properties, is_waiting, warn)
  settle_request_timeout(properties, is_stored)
  return take_limits(properties, is_waiting, is_stored)
end

return M
