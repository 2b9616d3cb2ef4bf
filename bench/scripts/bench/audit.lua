---The module that the context workload passes its events to.

local M = {}

---@param event neap.Event
---@return integer bytes Of its type and its id.
function M.measure(event)
  return #event.type + #event.id
end

return M
