---The adapter for what `neap try` keeps scripts from doing to their machine: see neap/offline.lua.

---@param stub fun(call: string)
---@param call string
---@return true
return function(stub, call)
  stub(call)
  return true
end
