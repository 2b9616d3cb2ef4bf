---@meta neap.host.publish
---Writing records, from host/vm/bind/publish/publish.c.

---@class neap.host.publish
---@field check fun(draft: neap.Draft): true?, string?
---@field emit fun(draft: neap.Draft, slot?: integer): true?, string? For that event of a batch.
---@field send fun(draft: neap.Draft, timeout_ms: integer): true?, string? Begins a wait.
---@field emit_shortcut fun(topic: any, message: any, received: any, slot?: integer): true?
---@field send_shortcut fun(topic: any, message: any, received: any): string? The id. See draft.h.
---@field declare_topic fun(name: string) Has the topic created if it is missing.
local publish = {}

return publish
