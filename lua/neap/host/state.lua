---@meta neap.host.state
---host/vm/bind/state.c. The first three are for the key whose handler is running.

---A record of a state log. See host/state/state_record.h.
---@class neap.StateRecord
---@field kind "s"|"t"|"w"|"r"|"c"
---@field key string?
---@field name string? Of a timer, or of a waiting event's topic.
---@field data string? Nil in a tombstone.
---@field time_ms integer
---@field ttl_ms integer
---@field attempt integer
---@field offset integer Where a waiting event was first read.
---@field rank integer
---@field is_alone boolean

---@class neap.HostState
---@field load fun(): table
---@field save fun(state: table?): true?, string?
---@field set_timer fun(name: string, due_ms: integer?, timer: table?): true?, string?
---@field now_ms fun(): integer Rounded up.
---@field topic fun(group: string): string
---@field TIMER_NAME_BYTES_MAX integer
local M = {}

return M
