---Remembers which dead letters have been replayed.
---
---Each filter that a replay has used has a *bookmark*, whose name spells the filter. Every letter
---that matches, below its offsets, has been replayed. So a replay says nothing about the letters
---that it passed over, and any other can tell what it sent.
---
---A bookmark is kept twice. As a record of the control topic it never expires. As the offsets of a
---group with no members, it is found whichever application a command names, and with no such topic.
---
---On Pulsar such a group would keep the letters from being deleted. There, the dead-letter topic
---has a control topic of its own, which is found just as well, and a bookmark is kept only in that.

local admin = require "neap.host.admin"
local check = require "neap.check"
local cluster = require "neap.commands.cluster"
local commands = require "neap.commands"
local control = require "neap.commands.control"
local host = require "neap.host"
local letters = require "neap.commands.dlq.letters"
local offsets = require "neap.commands.offsets"

local M = {}

local MARK = ".__replay"
local KEY_PREFIX = "replay/"
local UNNAMED_CONTROL_TOPIC = "neap.schedules.__control"

---@class neap.Bookmark
---@field filter neap.LetterFilter
---@field offsets neap.Offsets
---@field is_unsaved boolean Its group is ahead of its record.

---@class neap.History
---@field private extent neap.Extent
---@field private bookmarks table<string, neap.Bookmark> By group.
---@field private has_no_control boolean?
local History = {}
History.__index = History

---@param group string
---@return boolean
function M.is_bookmark(group)
  return group:match("^[^/]*"):sub(-#MARK) == MARK
end

---As in "orders.__deadletter.__replay/id=a%2fb/type=order.placed".
---@param topic string
---@param filter neap.LetterFilter
---@return string
local function group_for(topic, filter)
  local parts = { topic .. MARK }
  for _, name in ipairs(check.sorted_keys(filter)) do
    local value = name == "since" and ("%d"):format(filter.since) or filter[name]
    value = value:gsub("[^%w._-]", function(byte)
      return ("%%%02x"):format(byte:byte())
    end)
    table.insert(parts, name .. "=" .. value)
  end
  return table.concat(parts, "/")
end

---@param topic string
---@param group string
---@return neap.LetterFilter? filter Nil unless the group is a bookmark in that topic.
local function filter_of(topic, group)
  ---@param name string
  ---@return string?
  local function field(name)
    local value = group:match("/" .. name .. "=([^/]+)")
    return value
      and value:gsub("%%(%x%x)", function(hex)
        return string.char(tonumber(hex, 16))
      end)
  end
  local filter = { group = field("group"), type = field("type"), id = field("id") }
  filter.letter, filter.since = field("letter"), tonumber(field("since") or "")
  return group_for(topic, filter) == group and filter or nil
end

---@param topic string
---@return string
local function control_topic_of(topic)
  return admin.can_store and host.control_topic or topic .. ".__control"
end

---The offsets that the control topics have for each bookmark in the topic, from partition 0.
---@param extent neap.Extent
---@return table<string, neap.Offset[]>
local function read_saved(extent)
  local saved = {}
  -- An application that has taken a name may have replayed letters before it did.
  for _, topic in ipairs {
    control_topic_of(extent.topic),
    admin.can_store and host.app and UNNAMED_CONTROL_TOPIC or nil,
  } do
    for key, record in pairs(control.read(topic)) do
      local group = key:match("^" .. KEY_PREFIX .. "(.+)")
      if group and record.topic_id == extent.id and type(record.offsets) == "table" then
        saved[group] = saved[group] or record.offsets
      end
    end
  end
  return saved
end

---@param extent neap.Extent
---@param own neap.LetterFilter The caller's, which is found even if groups cannot be listed.
---@return neap.History
function M.read(extent, own)
  local topic, bookmarks, saved = extent.topic, {}, read_saved(extent)
  local groups = admin.can_store and cluster.groups() or {}
  table.insert(groups, group_for(topic, {}))
  table.insert(groups, group_for(topic, own))
  for group in pairs(saved) do
    table.insert(groups, group)
  end
  for _, group in ipairs(groups) do
    local filter = not bookmarks[group] and filter_of(topic, group)
    if filter then
      local reached = admin.can_store and cluster.positions(group, extent)[topic] or {}
      local is_unsaved = false
      for partition, last in pairs(extent.ends) do
        -- The group is written first and by every replay, so it is the newer while it lasts.
        local kept = offsets.read(saved[group] and saved[group][partition + 1]) or 0
        local offset = reached[partition] or kept
        -- An offset beyond the end was in a log that has since been replaced.
        reached[partition] = offsets.less(last, offset) and 0 or offset
        is_unsaved = is_unsaved or reached[partition] ~= kept
      end
      bookmarks[group] = { filter = filter, offsets = reached, is_unsaved = is_unsaved }
    end
  end
  return setmetatable({ extent = extent, bookmarks = bookmarks }, History)
end

---@private
---@param group string
function History:save(group)
  local bookmark, listed = self.bookmarks[group], {}
  for partition, offset in pairs(bookmark.offsets) do
    listed[partition + 1] = offset
  end
  bookmark.is_unsaved = false
  local topic = control_topic_of(self.extent.topic)
  local err = not self.has_no_control
    and control.write(topic, KEY_PREFIX .. group, { topic_id = self.extent.id, offsets = listed })
  if err and not admin.can_store then
    commands.fail(("cannot record the replay's progress in %s: %s"):format(topic, err))
  elseif err then
    self.has_no_control = true
    local warning = "this replay's progress lasts only as long as Kafka keeps a group's offsets, "
      .. "since it cannot be written to %s: %s"
    commands.note(warning:format(topic, err))
  end
end

---@private
---@param group string
function History:store(group)
  if admin.can_store then
    -- All of its offsets, since each expires alone.
    cluster.store(group, self.extent.topic, self.bookmarks[group].offsets)
  end
  self:save(group)
end

---Copies to the control topic what only groups hold, before they expire.
function History:preserve()
  for group, bookmark in pairs(self.bookmarks) do
    if bookmark.is_unsaved then
      self:save(group)
    end
  end
end

---@param letter neap.Letter
---@return boolean
function History:has(letter)
  for _, bookmark in pairs(self.bookmarks) do
    local is_passed = offsets.less(letter.offset, bookmark.offsets[letter.partition])
    if is_passed and letters.matches(bookmark.filter, letter) then
      return true
    end
  end
  return false
end

---Where the letters that match `filter`, and may be yet to replay, begin.
---@param filter neap.LetterFilter
---@return neap.Offsets
function History:starts(filter)
  local own = self.bookmarks[group_for(self.extent.topic, filter)].offsets
  local all = self.bookmarks[group_for(self.extent.topic, {})].offsets
  local starts = {}
  for partition, first in pairs(self.extent.firsts) do
    starts[partition] = offsets.max(first, offsets.max(own[partition], all[partition]))
  end
  return starts
end

---Records that every letter below `reached` that matches `filter` has been replayed.
---@param filter neap.LetterFilter
---@param reached neap.Offsets
function History:advance(filter, reached)
  local group = group_for(self.extent.topic, filter)
  local known = self.bookmarks[group].offsets
  for partition, offset in pairs(reached) do
    known[partition] = offsets.max(known[partition], offset)
  end
  self:store(group)
end

---Makes every letter one that is yet to replay.
function History:forget()
  for group, bookmark in pairs(self.bookmarks) do
    for partition in pairs(bookmark.offsets) do
      bookmark.offsets[partition] = 0
    end
    self:store(group)
  end
end

return M
