-- Runs the neap binary ($NEAP_BIN) as a user would.
--
--   local result = neap.command({ "check", dir })        -- waits; .code, .stdout, .stderr
--   local host = neap.run(dir, { flags = { workers = 2 } }):ready()
--   host:wait_log("reset", "error")
--   host:wait_reports(3)                                 -- JSON lines that the script printed
--   host:status().workers[1].pid
--   host:stop()                                          -- or host:kill(), host:send("sigint")
--
-- Options are those of support.process, and `flags` (false leaves a default out) and `properties`
-- (for -X). A host still running after a passing test is stopped, and must stop cleanly.

local cleanup = require("support.cleanup")
local http = require("support.http")
local json = require("dkjson")
local kafka = require("support.kafka")
local process = require("support.process")
local scratch = require("support.scratch")
local tablex = require("pl.tablex")
local uv = require("luv")
local wait = require("support.wait")

local M = {}

local BINARY = os.getenv("NEAP_BIN") or "build/asan/neap"
M.BINARY = uv.fs_realpath(BINARY) or BINARY

local Host = setmetatable({}, { __index = process.Process })
Host.__index = Host

-- Starts any command without waiting for it. The option `program` replaces the binary.
function M.spawn(args, options)
  options = tablex.copy(options or {})
  -- A killed host cannot remove its temporary folder.
  options.env = tablex.union({ TMPDIR = scratch.folder() }, options.env or {})
  local argv = { options.program or M.BINARY, unpack(args) }
  local host = setmetatable(process.spawn(argv, options), Host)
  host.parsed = { stdout = { read = 0, objects = {} }, stderr = { read = 0, objects = {} } }
  return host
end

-- Runs a command to its end. `output` and `errors` are its two streams, whole.
function M.command(args, options)
  local result = M.spawn(args, options)
  result:wait(options and options.seconds)
  result:assert_no_crash()
  result.output, result.errors =
    table.concat(result.stdout, "\n"), table.concat(result.stderr, "\n")
  return result
end

-- Members learn of a rebalance from their next heartbeat. In the consumer protocol the broker sets
-- that and the session, so a test that needs an assignor or a long session stays classic.
local function group_properties(own)
  local properties = tablex.copy(own)
  if own["group.protocol"] == "consumer" then
    return properties
  elseif
    os.getenv("TEST_GROUP_PROTOCOL") == "consumer"
    and not own["group.protocol"]
    and not own["partition.assignment.strategy"]
    and (own["session.timeout.ms"] or 0) <= 10000
  then
    properties["group.protocol"], properties["session.timeout.ms"] = "consumer", nil
    return properties
  end
  return tablex.union({ ["heartbeat.interval.ms"] = 250 }, properties)
end

local function start_host(command, dir, defaults, options)
  options = options or {}
  local args = { command, unpack(type(dir) == "table" and dir or { dir }) }
  local flags = tablex.union(defaults, options.flags or {})
  flags = tablex.union({ admin = "127.0.0.1:0", ["log-format"] = "json" }, flags)
  for name, value in tablex.sort(flags) do
    if value then
      table.insert(args, "--" .. name)
      args[#args + 1] = value ~= true and tostring(value) or nil
    end
  end
  local properties = options.properties or {}
  for name, value in
    tablex.sort(flags["pulsar-admin"] and properties or group_properties(properties))
  do
    tablex.insertvalues(args, { "-X", name .. "=" .. value })
  end
  local host = M.spawn(args, options)
  host.flags = flags
  cleanup.defer(function(passed)
    if passed and host:running() then
      host:stop()
    end
  end)
  return host
end

-- `neap run` on the test broker, with schedules and history topics of its own. `dir` may be a list.
function M.run(dir, options)
  return start_host("run", dir, {
    brokers = kafka.BROKERS,
    partitions = 2,
    ["schedules-topic"] = scratch.name("schedules"),
    ["history-topic"] = scratch.name("history"),
  }, options)
end

-- `neap dev`, with its broker on the free port `host.flags.port`.
function M.dev(dir, options)
  return start_host("dev", dir, { port = scratch.port() }, options)
end

-- The lines of a stream that are JSON objects, decoded, and with all the given `fields`.
local function objects(host, stream, fields)
  local lines, parsed = host[stream], host.parsed[stream]
  for i = parsed.read + 1, #lines do
    if lines[i]:find("^{") then
      parsed.objects[#parsed.objects + 1] = json.decode(lines[i], 1, nil, nil)
    end
  end
  parsed.read = #lines
  return tablex.filter(parsed.objects, function(object)
    for name, value in pairs(fields or {}) do
      if object[name] ~= value then
        return false
      end
    end
    return true
  end)
end

-- What the script printed as JSON; with `fields`, only the objects that have those values.
function Host:reports(fields)
  return objects(self, "stdout", fields)
end

-- Log entries; with `text`, those whose message contains it; with `level`, those of that level.
function Host:logs(text, level)
  return tablex.filter(objects(self, "stderr", { level = level }), function(entry)
    return entry.message:find(text or "", 1, true)
  end)
end

-- Like `wait.till`, but gives up at once if the host has exited.
function Host:wait_for(what, condition, seconds)
  return wait.till(what, function()
    local gone = not self:running() and self.open_pipes == 0
    local value, seen = condition()
    if not value and gone then
      wait.fail("neap exited before: " .. what)
    end
    return value, seen
  end, seconds)
end

function Host:wait_reports(count, fields)
  return self:wait_for(("%d reports %s"):format(count, json.encode(fields or {})), function()
    local reports = self:reports(fields)
    return #reports >= count and reports, tostring(#reports)
  end)
end

function Host:wait_report(fields)
  return self:wait_reports(1, fields)[1]
end

function Host:wait_log(text, level)
  return self:wait_for(("a log message with %q"):format(text), function()
    return self:logs(text, level)[1]
  end)
end

-- Returns the status code and body of an admin page.
function Host:get(path, headers)
  self.admin = self.admin or self:wait_log("admin server listening").address
  return http.get(self.admin, path, headers)
end

function Host:status(headers)
  local code, body = self:get("/status", headers)
  if code ~= 200 then
    wait.fail("/status answered " .. tostring(code))
  end
  return assert(json.decode(body, 1, nil, nil))
end

-- Waits until `condition(status)` is truthy, and returns its result.
function Host:wait_status(what, condition)
  return self:wait_for(what, function()
    local status = self:status()
    local value = condition(status)
    return value, not value and json.encode(status) or nil
  end)
end

-- Waits until `condition` is truthy for the status of a partition in the first subscription.
function Host:wait_partition(topic, partition, what, condition)
  return self:wait_status(("partition %d %s"):format(partition, what), function(status)
    local subscription = status.workers[1] and status.workers[1].subscriptions[1]
    for _, entry in ipairs(subscription and subscription.partitions or {}) do
      if entry.topic == topic and entry.partition == partition and condition(entry) then
        return entry
      end
    end
  end)
end

function Host:ready()
  self:wait_for("/readyz answers 200", function()
    return self:get("/readyz") == 200
  end)
  return self
end

local function signal_workers(host, signal)
  for _, pid in ipairs(host:children()) do
    assert(uv.kill(pid, signal))
  end
end

function Host:freeze_workers()
  signal_workers(self, "sigstop")
end

function Host:thaw_workers()
  signal_workers(self, "sigcont")
end

function Host:assert_no_crash()
  for i, line in ipairs(self.stderr) do
    if
      line:find("%a+Sanitizer")
      or line:find(":%d+:%d+: runtime error:")
      or line:find("^neap: internal error")
    then
      local last = math.min(i + 60, #self.stderr)
      error("crash report:\n" .. table.concat(self.stderr, "\n", i, last), 0)
    end
  end
  if self.signal and self.signal ~= 0 and not self.killed then
    wait.fail("neap died of signal " .. self.signal)
  end
end

-- Waits for an exit with `code` (by default 0) and no sanitizer report.
function Host:wait_exit(code)
  self:wait()
  self:assert_no_crash()
  if self.code ~= (code or 0) then
    wait.fail(("neap exited with %d, not %d"):format(self.code, code or 0))
  end
end

function Host:stop()
  self:send("sigterm")
  self:wait_exit(0)
end

return M
