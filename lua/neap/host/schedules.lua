---@meta neap.host.schedules
---The scheduler's rules and codec, from host/tools/schedules.c. What reads a record reads the
---one that the reader gave last.

---A record that is no schedule has only `id`, its position and perhaps `error`.
---@class neap.Schedule
---@field id string
---@field partition integer
---@field version neap.Offset The offset at which its client wrote it.
---@field due_ms integer?
---@field lead_ms integer? It may be handed to its broker this long before it is due.
---@field sink string?
---@field topic string?
---@field key string?
---@field kind "delay"|"retry"?
---@field attempt integer?
---@field event_id string?
---@field type string?
---@field error string?
---@field record userdata? Its bytes, from `read_put`.
---@field written_ms integer?

---@class neap.Outcome: neap.Schedule
---@field outcome string
---@field at_ms integer
---@field is_foreign boolean Written by @protoutil/pubsub.

---host/scheduler/schedule_scan.h describes a scan. `read` returns whether the record changed its
---id's state, the version that it is about, whether it has a value, whether it is the tombstone of
---a put in another partition, and whether it is one that an application sent to its former topic.
---
---`cancel` and `put` write to the partition of `record`, as a client. They begin a wait, which
---returns the partition and the offset, or nil and the cause.
---@class neap.host.schedules
---@field history_topic string
---@field scan fun(keep_max: integer, topic?: string, due_before_ms?: integer): userdata
---@field read fun(scan: userdata): boolean, neap.Offset, boolean, boolean, boolean
---@field end_round fun(scan: userdata): integer
---@field take fun(scan: userdata): neap.Schedule?
---@field has_id fun(id: string): boolean
---@field read_put fun(): neap.Schedule
---@field read_history fun(): neap.Outcome?
---@field format_time fun(time_ms: integer): string? Nil if RFC 3339 cannot spell it.
---@field cancel fun(record: userdata)
---@field put fun(record: userdata, due_ms?: integer)
local schedules = {}

return schedules
