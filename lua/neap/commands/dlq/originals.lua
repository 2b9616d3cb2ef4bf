---Finds the record that a dead letter refers to, when it was too large to be copied.

local cluster = require "neap.commands.cluster"
local host = require "neap.host"
local offsets = require "neap.commands.offsets"
local value = require "neap.value"
local writer = require "neap.host.replay"

local M = {}

---@param letter neap.Letter A reference.
---@param on_found fun() Runs while the original is the record that the reader gave last.
---@return string? loss Why the original cannot be had.
function M.read(letter, on_found)
  local topic, partition, offset =
    letter.original_topic, letter.original_partition, letter.original_offset
  if not (topic and partition and offset and host.check_topic(topic)) then
    return "it does not say where the original is"
  end
  local where = ("the original, offset %s of partition %d of %s,"):format(
    value.str(offset),
    partition,
    topic
  )
  local replaced = where .. " is gone: that topic was replaced, or its log was cut back"
  local extent = cluster.extent(topic)
  if not extent then
    return where .. " is gone: that topic was deleted"
  elseif not offsets.less(offset, extent.ends[partition] or 0) then
    return replaced
  end
  local loss = where .. " is gone: retention, compaction or an operator deleted it" ---@type string?
  if not offsets.less(offset, extent.firsts[partition]) then
    cluster.scan {
      topic = topic,
      from = { [partition] = offset },
      to = { [partition] = offsets.after(offset) },
      is_bare = true,
      must_be_whole = true,
      on_record = function(record)
        if record.offset ~= offset then
          return
        end
        loss = writer.digest() ~= letter.omitted_digest and replaced or nil
        if not loss then
          on_found()
        end
      end,
    }
  end
  return loss
end

return M
