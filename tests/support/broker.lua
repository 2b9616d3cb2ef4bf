-- A Kafka node of the test's own, which it may stop. It lasts as long as the test or `describe`
-- that makes it, and keeps its data over restarts. kafka.sh takes the settings.
--
--   local broker = Broker.new({ "min.insync.replicas=2" }):start()
--   kafka.use(broker.address)
--   broker:kill()
--   broker:start()

local cleanup = require("support.cleanup")
local process = require("support.process")
local scratch = require("support.scratch")
local utils = require("pl.utils")

local PATIENCE_SECONDS = 180

local Broker = {}
Broker.__index = Broker

function Broker.new(settings, port)
  port = port or scratch.port()
  local broker = setmetatable({ settings = settings or {}, dir = scratch.folder() }, Broker)
  broker.kind = "kafka"
  broker.port, broker.address = port, "127.0.0.1:" .. port
  cleanup.defer(function()
    broker:kill()
  end)
  return broker
end

-- The same for Pulsar. The settings may hold pulsar.sh's options too.
function Broker.new_pulsar(settings, env)
  local admin_port = scratch.port()
  local broker = Broker.new { "--admin-port", tostring(admin_port), unpack(settings or {}) }
  broker.kind, broker.env, broker.admin_port = "pulsar", env, admin_port
  broker.url, broker.admin = "pulsar://" .. broker.address, "http://127.0.0.1:" .. admin_port
  return broker
end

local function spawn_script(broker, verb, ...)
  local port = tostring(broker.port)
  return process.spawn_unmanaged({
    ("tests/support/%s.sh"):format(broker.kind),
    verb,
    "--port",
    port,
    "--dir",
    broker.dir,
    ...,
  }, { env = broker.env })
end

-- These two return a process, which ends when they are done.
function Broker:begin_start()
  return spawn_script(self, "start", "--keep", unpack(self.settings))
end

function Broker:begin_stop(is_crash)
  return spawn_script(self, "stop", is_crash and "--kill" or nil)
end

-- Waits for such a process.
function Broker.finish(script)
  assert(script:wait(PATIENCE_SECONDS) == 0, script:transcript())
end

function Broker:start()
  Broker.finish(self:begin_start())
  return self
end

function Broker:stop()
  Broker.finish(self:begin_stop())
end

function Broker:kill()
  Broker.finish(self:begin_stop(true))
end

-- All that it has logged, over its restarts.
function Broker:log()
  local earlier = utils.readfile(self.dir .. "/earlier.log") or ""
  return earlier .. assert(utils.readfile(("%s/%s.log"):format(self.dir, self.kind)))
end

function Broker:pid()
  return assert(tonumber(utils.readfile(self.dir .. "/pid")))
end

return Broker
