---@meta neap.host.json
---JSON, from host/vm/bind/json/json.c. literals.h and decimal.h explain those two terms.

---@class neap.host.json
---@field null lightuserdata
---@field encode fun(value: any): string?, string?
---@field decode fun(text: string): any, string?
---@field array fun(items?: table): table
---@field ARRAY metatable Marks an array.
---@field ROWS metatable Marks the array of a record's rows.
---@field NULLS metatable Lets an assignment remove a null member.
---@field literals table<table, string|table> Weak. Each entry is plain data, packed or not.
---@field literals_of fun(container: table): table<any, string|lightuserdata>? Unpacked.
---@field with_nulls fun(value: any): any The value, or a shallow copy that shows its null members.
---@field Decimal ffi.ctype*
---@field decimal fun(text: string): ffi.cdata*
---@field decimal_text fun(value: any): string?
local json = {}

return json
