---@meta neap.host.stub
---An app's way to its spec, from host/vm/bind/stub.c.

---@class neap.host.stub
---@field ask? fun(question: string): string? Only under `neap test`.
local stub = {}

return stub
