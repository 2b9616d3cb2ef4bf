---What the commands of `neap schedules` share: times, topics and the fields of a row.

local cluster = require "neap.commands.cluster"
local command = require "neap.host.command"
local commands = require "neap.commands"
local control = require "neap.commands.control"
local errors = require "neap.errors"
local host = require "neap.host"
local native = require "neap.host.schedules"
local output = require "neap.commands.output"

local M = {}

---@return integer
function M.now_ms()
  return math.ceil(host.now() * 1000)
end

---@param time_ms integer?
---@return string?
function M.time(time_ms)
  return time_ms and native.format_time(time_ms)
end

---@param name string
---@param text string An RFC 3339 time, or a duration from now.
---@return integer
function M.read_time_or_duration(name, text)
  local duration_ms = host.parse_duration(text)
  local time_ms = duration_ms and M.now_ms() + duration_ms or command.parse_time(text)
  if not time_ms then
    errors.raise(
      '%s: "%s" is neither a time such as 2030-01-01T09:00:00Z nor a duration such as 2h',
      name,
      output.safe(text)
    )
  end
  return time_ms --[[@as integer]]
end

---@param topic string
---@param option string The one that names it.
---@return neap.Extent
function M.extent(topic, option)
  local extent = cluster.extent(topic)
  if not extent then
    commands.fail(
      ("there is no topic %s; give --app or %s as the hosts have it"):format(topic, option)
    )
  end
  return extent --[[@as neap.Extent]]
end

---A command reads one schedules topic, and an application that has taken a name may have two.
function M.note_former_topic()
  local former = host.app and control.read(host.control_topic).former
  if former and former.ends then
    commands.note("for what was scheduled before the application had a name, leave out --app")
  end
end

---@param schedule neap.Schedule
---@return table
function M.row(schedule)
  local group = schedule.id:match("^neap%.retry/(.+)/[^/]+/%d+/%d+[^/]*$")
  group = group and group:gsub("/persistent://[^/]+/[^/]+$", "")
  return {
    id = schedule.id,
    due = M.time(schedule.due_ms),
    topic = schedule.topic,
    sink = schedule.sink,
    key = schedule.key,
    type = schedule.type,
    event_id = schedule.event_id,
    kind = schedule.kind,
    group = schedule.kind ~= "delay" and group or nil,
    attempt = schedule.kind == "retry" and schedule.attempt or nil,
    partition = schedule.partition,
    offset = schedule.version,
  }
end

return M
