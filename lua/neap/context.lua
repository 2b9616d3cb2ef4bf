---The `ctx` that handlers get. What it says of the record is fetched when it is asked for.

local events = require "neap.host.event"
local publish = require "neap.publish"

local M = {}

---@class neap.Context
---@field operation "handle"
---@field event neap.Event
---@field attempt integer From 1.
---@field group string
---@field topic string Of the original record, on a retry too. So are the next three.
---@field partition integer
---@field offset integer|string On Pulsar, it is the text "ledger:entry:batch".
---@field timestamp number Unix seconds.
---@field key string?
---@field headers table<string, string> The last value under each name. A null one is nil.
---@field tombstone true? The record has a null value. `event` then only describes it.
---@field values table Shared with interceptors, for this attempt.
---@field [1] neap.Event Private: the event as it came, whatever `event` is set to.
---@field [2] neap.Disposition|false Private, under interceptors: what `next` last returned.
---@field [3] neap.Results|false? Private: what its calls have returned.
local Context = {}

---Queues an event. It is sent only if the handler acks, and the commit waits for it.
Context.emit = publish.emit

---Queues the cancelling of a delayed event, in order with the emits.
Context.cancel = publish.emit_cancel

---The metatable for one group's contexts.
---@param group string
---@return metatable
function M.metatable(group)
  local shared =
    { operation = "handle", group = group, emit = Context.emit, cancel = Context.cancel }
  return { __index = events.context_index(shared) }
end

return M
