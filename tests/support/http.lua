-- Just enough HTTP to read the admin server.
--
--   local code, body = http.get("127.0.0.1:9464", "/readyz") -- nil if nothing answers
--   http.get("127.0.0.1:9464", "/status", { Host = "localhost" })

local tablex = require("pl.tablex")
local uv = require("luv")
local wait = require("support.wait")

local M = {}

function M.get(address, path, headers)
  local ip, port = address:match("([%d.]+):(%d+)/?$")
  local lines = { ("GET %s HTTP/1.0"):format(path) }
  for name, value in pairs(tablex.union({ Host = ip .. ":" .. port }, headers or {})) do
    table.insert(lines, name .. ": " .. value)
  end
  local socket, chunks, done = uv.new_tcp(), {}, false
  socket:connect(ip, tonumber(port), function(err)
    if err then
      done = true
      return
    end
    socket:write(table.concat(lines, "\r\n") .. "\r\n\r\n")
    socket:read_start(function(_, chunk)
      chunks[#chunks + 1] = chunk
      done = chunk == nil
    end)
  end)
  wait.spin(wait.DEADLINE_SECONDS, function()
    return done
  end)
  socket:close()
  uv.run("nowait")
  local code, body = table.concat(chunks):match("^HTTP/%S+ (%d+).-\r\n\r\n(.*)$")
  return tonumber(code), body
end

return M
