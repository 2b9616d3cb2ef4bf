---@meta neap.host.replay
---Writing dead letters out again, from host/tools/replay.c.

---`send` adds the record that the reader gave last to the batch, and returns the batch's bytes. A
---retry topic is told the record's origin, which is where it was read if it is the original of a
---reference. `group` is then the one that gave up on it. `payload` replaces the event's own.
---
---`digest` is what a reference to that record would have in `neap-omitted-sha256`.
---
---`flush` begins a wait, which returns how many of the first writes are acknowledged, and if that
---is not all, the cause. Only a batch that succeeded makes way for another.
---@class neap.host.replay
---@field send fun(topic: string, is_retry: boolean, group: string?, payload: string?): integer
---@field value fun(): string? Of that record.
---@field digest fun(): string
---@field default_retry_topic fun(group: string): string
---@field flush fun(timeout_ms: integer)
local replay = {}

return replay
