---@meta neap.host.command
---What a command knows of its process, from host/tools/command.c.

---@class neap.host.command
---@field on_interrupt fun(action: "fail"|"succeed"|"note") What SIGINT and SIGTERM do.
---@field is_interrupted fun(): boolean
---@field has_terminal fun(on_output?: boolean): boolean By default, on standard error.
---@field parse_time fun(text: string): integer?, string? RFC 3339 to Unix milliseconds.
local command = {}

return command
