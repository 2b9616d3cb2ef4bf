---Reads and writes a control topic. host/produce/control_topic.h does the same for workers.

local cluster = require "neap.commands.cluster"
local json = require "neap.host.json"
local publish = require "neap.publish"

local M = {}

local FORMAT = 1

---@param topic string
---@return table<string, table> records By key. None if the topic cannot be seen.
---@return table<string, neap.Offset> places Where each key was last written.
function M.read(topic)
  local records, places = {}, {}
  local extent = not cluster.absence(topic) and cluster.extent(topic)
  if extent then
    cluster.scan {
      topic = topic,
      from = { [0] = extent.firsts[0] },
      to = extent.ends,
      format = "raw",
      must_be_whole = true,
      on_record = function(record)
        local event = record.key and record.event
        if event then
          local value = event.raw and json.decode(event.raw)
          records[record.key] = type(value) == "table" and value or nil
          places[record.key] = record.offset
        end
      end,
    }
  end
  return records, places
end

---Writes to a control topic, which is created if it is missing.
---@param topic string
---@param key string
---@param value table? Nil removes the key.
---@return string? err
function M.write(topic, key, value)
  if value then
    value.format = FORMAT
  end
  local message =
    { format = value and "json_object" or "raw", key = key, partition = 0, data = value }
  return select(2, publish.publish(topic, message))
end

return M
