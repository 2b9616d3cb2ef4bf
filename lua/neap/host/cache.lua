---@meta neap.host.cache
---Caches of bytes, from host/vm/bind/cache.c. A `ttl_ms` of 0 is none.

---@class neap.host.cache
---@field limit fun(name: string, entries: integer, bytes: integer, ttl_ms: integer)
---@field get fun(name: string, key: string): string?
---@field set fun(name: string, key: string, value: string, ttl_ms: integer): true?, string?
---@field delete fun(name: string, key: string)
local cache = {}

return cache
