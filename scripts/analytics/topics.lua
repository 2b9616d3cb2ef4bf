-- The pipeline's name and topics. neap creates those that are missing.

local neap = require "neap"
local settings = require "lib.settings"

neap.app "analytics"

local DAY_MS = 24 * 60 * 60 * 1000
local RECORD_BYTES = 1024 * 1024

for _, name in ipairs { settings.raw_topic, settings.enriched_topic } do
  neap.topic {
    name = name,
    partitions = 20,
    replication_factor = 3,
    config = {
      ["min.insync.replicas"] = 2,
      ["retention.ms"] = 7 * DAY_MS,
      ["compression.type"] = "lz4",
      ["max.message.bytes"] = RECORD_BYTES,
    },
  }
end

-- neap sets this topic's record size, so that any record fits with the cause of its failure.
neap.topic {
  name = settings.dead_letter_topic,
  partitions = 3,
  replication_factor = 3,
  config = {
    ["min.insync.replicas"] = 2,
    ["retention.ms"] = 30 * DAY_MS,
    ["compression.type"] = "lz4",
  },
}
