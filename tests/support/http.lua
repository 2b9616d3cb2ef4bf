-- Just enough HTTP to read the admin server.
--
--   local code, body = http.get("127.0.0.1:9464", "/readyz") -- nil if nothing answers

local uv = require("luv")
local wait = require("support.wait")

local M = {}

function M.get(address, path)
  local ip, port = address:match("([%d.]+):(%d+)/?$")
  local socket, chunks, done = uv.new_tcp(), {}, false
  socket:connect(ip, tonumber(port), function(err)
    if err then
      done = true
      return
    end
    socket:write(("GET %s HTTP/1.0\r\nHost: %s:%s\r\n\r\n"):format(path, ip, port))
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
