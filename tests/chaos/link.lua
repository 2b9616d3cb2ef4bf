-- The network between one host and one broker: a relay on loopback that can be cut or stalled.
-- It runs inside the spec's process, while the spec waits.

local cleanup = require("support.cleanup")
local uv = require("luv")

local Link = {}
Link.__index = Link

local function close(socket)
  if not socket:is_closing() then
    socket:close()
  end
end

function Link:relay(from, to)
  from:read_start(function(_, bytes)
    if bytes then
      to:write(bytes)
      if self.is_last and self.is_last(bytes) then
        self.is_last = nil
        self:stall()
      end
    else
      self.peers[from], self.peers[to] = nil, nil
      close(from)
      if not to:shutdown(function()
        close(to)
      end) then
        close(to)
      end
    end
  end)
end

function Link:accept()
  local near, far = uv.new_tcp(), uv.new_tcp()
  self.server:accept(near)
  far:connect("127.0.0.1", self.target_port, function(err)
    if err then
      close(near)
      close(far)
      return
    end
    for from, to in pairs { [near] = far, [far] = near } do
      from:nodelay(true)
      self.peers[from] = to
      if not self.is_stalled then
        self:relay(from, to)
      end
    end
  end)
end

function Link.new(port, target_port)
  local link = setmetatable({ server = uv.new_tcp(), target_port = target_port, peers = {} }, Link)
  assert(link.server:bind("127.0.0.1", port))
  assert(link.server:listen(128, function()
    link:accept()
  end))
  cleanup.defer(function()
    link:cut()
    link.server:close()
    uv.run("nowait") -- luv crashes at exit on a handle that is still closing.
  end)
  return link
end

-- Closes the connections, and loses what is on its way.
function Link:cut()
  for socket in pairs(self.peers) do
    close(socket)
  end
  self.peers = {}
end

-- Holds back all bytes, and tells neither side.
function Link:stall()
  self.is_stalled = true
  for socket in pairs(self.peers) do
    socket:read_stop()
  end
end

-- Stalls once it has passed on bytes for which `is_last(bytes)` is true.
function Link:stall_after(is_last)
  self.is_last = is_last
end

-- What was held back arrives late.
function Link:resume()
  self.is_stalled = false
  for from, to in pairs(self.peers) do
    self:relay(from, to)
  end
end

return Link
