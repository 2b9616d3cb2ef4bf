---@meta neap.host.time
---RFC 3339, from host/vm/bind/time.c.

---@class neap.host.time
---@field parse fun(text: string): integer?, any Seconds and nanoseconds, or nil and the cause.
---@field format fun(seconds: integer, nanos: integer): string
local time = {}

return time
