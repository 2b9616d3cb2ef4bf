---@meta neap.host.reader
---Reading a whole topic, from host/script/lua_reader.c.

---@class neap.ReadRecord
---@field topic string
---@field partition integer
---@field offset integer
---@field timestamp string?
---@field key string?
---@field headers table<string, string|lightuserdata>
---@field event neap.Event?
---@field error string? Why it is no event.

---@class neap.host.reader
---@field open fun(topic: string, from_end: boolean): true?, string?
---@field wait fun() Begins a wait, for news of any kind.
---@field next fun(): neap.ReadRecord?, boolean?
local reader = {}

return reader
