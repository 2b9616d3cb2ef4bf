---@meta neap.host.redis
---The worker's Redis clients, from host/vm/bind/redis.c.

---`send` begins a wait that returns the reply, where an error is `{ err = text }`, or else nil and
---the cause. When it returns nil and a cause itself, no wait has begun.
---@class neap.host.redis
---@field send fun(server: neap.redis.Server, command: string): true?, string?
local redis = {}

return redis
