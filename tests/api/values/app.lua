-- Most specs beside this file call the API themselves, and need no handler.

local neap = require "neap"

neap.subscribe({ group = "g", topics = "draw" }):on("*", function(_, ctx)
  ctx:emit("drawn", { type = "t", data = { math.random(), math.random() } })
end)

local redis = neap.redis.connect("redis://cache")

neap.subscribe({ group = "callers", topics = "call" }):on("*", function(event)
  local data = event.data
  assert(redis:call("SET", data.wei, neap.json.encode(data)))
  return neap.http.post("http://ledger/" .. data.wei, { query = { id = data.id }, json = data })
end)

neap.subscribe({ group = "editors", topics = "edit" }):on("*", function(event, ctx)
  assert(loadstring(event.subject))(event.data, neap, event, ctx)
  ctx:emit("edited", event)
end)
