---`neap.topic`: the topics that scripts declare. host/produce/declared_topics.h creates them.

local check = require "neap.check"
local errors = require "neap.errors"
local host = require "neap.host"
local native = require "neap.host.connection"
local task = require "neap.task"
local value = require "neap.value"

local raise, show = errors.raise, errors.show

local M = {}

---@class neap.TopicOptions
---@field name string
---@field partitions integer? `--partitions` by default.
---@field replication_factor integer? `--replication-factor` overrides it.
---@field config table<string, string|number|boolean>? Kafka's settings for a topic.

local OPTIONS = { name = true, partitions = true, replication_factor = true, config = true }

local SIZE_LIMIT = "max.message.bytes"

---Those that the scripts have declared, in order. See host/vm/manifest.c.
---@type table[]
M.all = {}

---@type table<string, string>
local declared_at = {}

---@param config any
---@return table<string, string>
local function read_config(config)
  local texts = {}
  for name, setting in pairs(check.type("config", config, "table")) do
    local kind = type(setting)
    local is_scalar = kind == "string" or kind == "number" or kind == "boolean" or kind == "cdata"
    if type(name) ~= "string" or not name:find("^[%w._-]+$") or not is_scalar then
      raise('config must look like { ["retention.ms"] = 86400000 }; see %s', show(name))
    end
    texts[name] = value.str(setting)
    if texts[name]:find("%c") or not host.is_utf8(texts[name]) then
      raise("config: %s must be plain text, got %s", name, show(setting))
    end
    local is_usable, err = native.check_config(name, texts[name])
    if not is_usable then
      raise("config: %s", err)
    end
  end
  return texts
end

---@param options neap.TopicOptions
---@param name string
---@param max integer
---@return integer?
local function optional_count(options, name, max)
  return options[name] ~= nil and check.integer(name, options[name], 1, max) or nil
end

---Has a topic created if it is missing. If it exists, its differences are only logged.
---@param options neap.TopicOptions
function M.declare(options)
  task.check_loading("neap.topic")
  check.options("neap.topic", options, OPTIONS)
  local name = check.topic("name", options.name)
  if declared_at[name] then
    raise("the topic %s is declared already, at %s; remove one", name, declared_at[name]:sub(1, -3))
  elseif
    name == host.schedules_topic
    or name == host.history_topic
    or name == host.schedules_topic .. ".__deadletter"
  then
    raise("%s is the scheduler's topic, which neap sets up itself; remove this", name)
  end
  local topic = {
    name = name,
    partitions = optional_count(options, "partitions", 100000),
    replication_factor = optional_count(options, "replication_factor", 32767),
    config = read_config(options.config == nil and {} or options.config),
  }
  local in_sync = tonumber(topic.config["min.insync.replicas"]) or 0
  if in_sync > (topic.replication_factor or math.huge) then
    raise("min.insync.replicas is above replication_factor, so no write could succeed; lower it")
  end
  M.all[#M.all + 1], declared_at[name] = topic, errors.where()
end

---A failed record must fit with its diagnostics, and outlive later ones with its key.
---@param topic table
---@param group string
---@param warnings string[]
local function reserve_for_failures(topic, group, warnings)
  local about = ("%s%s holds the failures of %s"):format(declared_at[topic.name], topic.name, group)
  if (topic.config["cleanup.policy"] or ""):find("compact") then
    error(about .. ", which compaction would lose; remove cleanup.policy", 0)
  elseif (tonumber(topic.config[SIZE_LIMIT]) or math.huge) < host.failure_bytes_max then
    local warning = "%s, which need room for their diagnostics, so its %s will be %d"
    warnings[#warnings + 1] = warning:format(about, SIZE_LIMIT, host.failure_bytes_max)
    topic.config[SIZE_LIMIT] = nil -- The host asks for it, and settles for less if it must.
  end
  topic.purpose = "failures"
end

---Call it once the scripts have loaded.
---@param specs table[] Of the subscriptions.
---@param warnings string[] It adds to these.
function M.prepare(specs, warnings)
  for _, topic in ipairs(M.all) do
    for _, spec in ipairs(specs) do
      local is_for_failures = topic.name == spec.retry_topic or topic.name == spec.dead_letter_topic
      if is_for_failures and not spec.brokers then
        reserve_for_failures(topic, spec.group, warnings)
      end
    end
  end
end

return M
