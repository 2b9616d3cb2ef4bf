---@meta neap.host.bus
---The worker's bus, from host/vm/bind/bus.c.

---@class neap.host.bus
---@field publish fun(key: string, value: string): integer
---@field subscribe fun(key: string): integer
---@field take fun(id: integer): string?
---@field wait fun(id: integer, timeout_ms?: integer) Begins a wait for something to take.
---@field close fun(id: integer)
local bus = {}

return bus
