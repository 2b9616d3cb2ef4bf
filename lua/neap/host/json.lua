---@meta neap.host.json
---JSON, from host/script/lua_json.c.

---@class neap.host.json
---@field null lightuserdata
---@field encode fun(value: any): string?, string?
---@field decode fun(text: string): any, string?
---@field array fun(items?: table): table
local json = {}

return json
