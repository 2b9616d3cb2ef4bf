---@meta neap.host.http
---The worker's HTTP client, from host/vm/bind/http.c.

---@class neap.host.http
---@field origin fun(url: string): string?, string? Checks a URL, and gives what is safe to show.
---@field parse_date fun(text: string): integer?
---Begins a wait that returns the status, the header lines and the body, or nil and the cause.
---@field send fun(request: neap.CheckedHttpRequest, header_lines: string)
local http = {}

return http
