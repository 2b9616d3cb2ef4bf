---@meta neap.host.publish
---Writing records, from host/vm/bind/publish/publish.c.

---A script's own message goes with a topic or a sink's route, and a request with its own route.
---`emit` and `send` return nil for a message that must become a request first. All of them raise
---for a mistake.
---@alias neap.Target string|neap.MessageRoute

---@class neap.host.publish
---@field OPTIONS table<string, true> Those that the encoder reads.
---@field complete fun(target: nil, request: neap.Request, received: any) Applies the defaults.
---@field check fun(route: neap.MessageRoute, request: neap.Request)
---@field emit fun(target: neap.Target, message: any, received: any, slot?: integer): true?
---@field send fun(target: neap.Target, message: any, received: any, timeout_ms: integer): string?
---Begins a wait, and returns the event's id.
---@field declare_topic fun(name: string) Has the topic created if it is missing.
local publish = {}

return publish
