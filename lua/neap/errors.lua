---Errors as script authors should see them: their file and line, and none of our frames.

local null = require("neap.host.json").null

local M = {}

local getinfo = debug.getinfo

local TRACEBACK_FRAMES_MAX = 12

---Functions beyond which the stack is someone else's: an interceptor's, say, around a handler.
---@type table<function, true>
M.boundaries = {}

---Our functions that wrap a script's, which is the one to blame.
---@type table<function, function>
M.stands_for = {}

---@param source string A chunk's name.
---@return boolean
local function is_ours(source)
  return source:sub(1, 5) == "=neap" or source == "=[C]"
end

---The scripts' frames on this stack, innermost first.
---@param count_max integer
---@return debuginfo[]
local function script_frames(count_max)
  local frames = {}
  for level = 2, math.huge do
    local frame = getinfo(level, "Slf")
    if not frame or M.boundaries[frame.func] or #frames == count_max then
      break
    end
    if frame.currentline > 0 and not is_ours(frame.source) then
      frames[#frames + 1] = frame
    end
  end
  return frames
end

---Where the script is, as "orders.lua:9: ". Empty when a tail call has taken its frame.
---@return string
function M.where()
  local frame = script_frames(1)[1]
  return frame and ("%s:%d: "):format(frame.short_src, frame.currentline) or ""
end

---Raises at the script's line.
---@param format string
---@param ... any
function M.raise(format, ...)
  error(M.where() .. format:format(...), 0)
end

---Only a Lua file counts: "db:5432: refused" has the same shape.
---@param message string
---@return boolean
local function has_position(message)
  return message:find("^[^\n]-%.lua:%d+: ") ~= nil
end

---What an error object says of itself, if anything.
---@param err any
---@return string?
function M.message_of(err)
  if type(err) ~= "table" then
    return nil
  end
  local meta = getmetatable(err)
  if type(meta) == "table" and meta.__tostring then
    return tostring(err)
  end
  return type(err.message) == "string" and err.message or nil
end

---Makes an error that was just raised into text that begins with the script's file and line.
---Call it from a message handler, while the stack is still there.
---@param err any
---@return string
function M.describe(err)
  local message = type(err) == "string" and err
    or M.message_of(err)
    or "error raised with " .. M.show(err)
  message = message:gsub("^neap[%w._]*:%d+: ", function(position)
    return position:find("%.lua:") and position or ""
  end)
  message = message:gsub(
    "attempt to yield across C%-call boundary",
    "cannot wait inside a callback of table.sort, string.gsub or the like; wait before that call"
  )
  message = message:gsub(
    "attempt to index global 'neap' %(a nil value%)",
    '"neap" is not defined; add local neap = require "neap"'
  )
  message = message:gsub(
    "attempt to index field 'state' %(a nil value%)",
    "%0; for ctx.state, give neap.subscribe the option state = true"
  )
  return has_position(message) and message or M.where() .. message
end

---Gives a message that has no position that of the function which it came out of.
---@param message string
---@param fn function
---@return string
function M.blame(message, fn)
  local info = getinfo(M.stands_for[fn] or fn, "S")
  if has_position(message) or is_ours(info.source) then
    return message
  end
  return ("%s:%d: %s"):format(info.short_src, info.linedefined, message)
end

---The scripts' part of this stack, on one line. Nil when it would add nothing to a position.
---@return string?
function M.traceback()
  local places = {}
  for i, frame in ipairs(script_frames(TRACEBACK_FRAMES_MAX)) do
    places[i] = ("%s:%d"):format(frame.short_src, frame.currentline)
  end
  return #places > 1 and table.concat(places, " < ") or nil
end

---A short rendering of an offending value.
---@param value any
---@return string
function M.show(value)
  local kind = type(value)
  if kind == "string" then
    local quoted = ("%q"):format(value:sub(1, 60)):gsub("\\\n", "\\n")
    return #value > 60 and quoted .. "..." or quoted
  elseif kind == "nil" or kind == "number" or kind == "boolean" or kind == "cdata" then
    return tostring(value)
  end
  return rawequal(value, null) and "neap.null" or "a " .. kind
end

return M
