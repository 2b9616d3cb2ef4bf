-- Most specs beside this file call the API themselves, and need no handler.

local neap = require "neap"

neap.subscribe({ group = "g", topics = "draw" }):on("*", function(_, ctx)
  ctx:emit("drawn", { type = "t", data = { math.random(), math.random() } })
end)
