---@meta neap.host.regex
---Regular expressions, from host/vm/bind/regex.c.

---@class neap.Regex

---@class neap.host.regex
---@field compile fun(source: string): neap.Regex?, string?
---@field test fun(regex: neap.Regex, text: string): boolean?, string? Nil if it cannot tell.
local regex = {}

return regex
