---@meta neap.host.crypto
---From host/vm/bind/crypto.c.

---@class neap.host.crypto
---@field hmac fun(digest: string, key: string, message: string): string
---@field sha256 fun(message: string): string
---@field equal fun(a: string, b: string): boolean
---@field random fun(size: integer): string
---@field base64_encode fun(bytes: string): string
---@field base64_decode fun(text: string): string?
local crypto = {}

return crypto
