---@meta neap.host
---The host's own functions, from host/vm/bind/host.c. Not for scripts.

---A row of the table of formats. host/format/codec.h explains the traits.
---@class neap.Codec
---@field name string
---@field is_read boolean
---@field is_written boolean
---@field is_plain boolean
---@field has_fields boolean
---@field has_columns boolean

---@class neap.host
---@field codecs table<string, neap.Codec>
---@field failure_bytes_max integer What a retry or dead-letter topic must accept.
---@field app string? The application's name, once the host knows it.
---@field is_offline boolean Under `neap try`.
---@field control_topic string
---@field history_topic string
---@field schedules_topic string
---@field publish_timeout_ms integer
---@field duration_ms_max integer
---@field now fun(): number
---@field monotonic fun(): number
---@field uuid fun(): string
---@field partition_for fun(key: string, count: integer): integer
---@field sleep fun(delay_ms: integer) Begins a wait.
---@field log fun(level: integer, message: string, fields: (string|boolean)[])
---@field log_is_on fun(level: integer): boolean
---@field parse_duration fun(text: string): integer?, string?
---@field parse_size fun(text: string): integer?, string?
---@field check_app fun(name: string): true?, string?
---@field short_topic fun(name: string): string The same for all spellings of a topic.
---@field check_topic fun(name: string, brokers?: string): true?, string?
---@field nearest_word fun(word: string, candidates: string[]): string?
---@field clean_text fun(bytes: string): string
---@field is_utf8 fun(bytes: string): boolean
---@field list_folder fun(path: string): string[]?, string?
---@field queue_folder fun(path: string?, name: string?): string?, string?
---@field stop fun(status: integer)
---@field unsubscribe fun(group: string)
---@field take_breach fun(): string? Which limit stopped the scripts. They may then run again.
---@field batch_size fun(): integer
---@field take_batch fun(): (neap.Event|false)[]
---@field exclude fun(slot: integer, reason: string) Rejects one event of the batch.
---@field take_notice fun(): integer, neap.Notice
---@field take_results fun(): ...
local host = {}

return host
