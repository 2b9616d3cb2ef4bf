---@meta neap.host.branches
---Tasks within a task, from host/vm/bind/branches.c.

---`run` begins a wait, during which `branch` is called `count` times side by side. The wait is over
---when all have returned true, or one has not. It returns true, or nil and why one was dropped.
---@class neap.host.branches
---@field run fun(count: integer, branch: fun(): boolean)
local branches = {}

return branches
