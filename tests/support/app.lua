-- An application under test: its names, its input topic, and the hosts that run its script.
--
--   local app = App.new { partitions = 3 }
--   local host = app:run [[
--     neap.subscribe { group = $group, topics = { $topic } }:on("*", function(event)
--       await("go")
--       report { id = event.id }
--     end)
--   ]]
--   app:send { { id = "a", key = "k" } }
--   app:open("go")
--   host:wait_report { id = "a" }
--   app:wait_caught_up()
--
-- In a script, `$name` stands for the string or number `app.name`. `neap` is already required,
-- `report(table)` prints a JSON line, and `await(gate)` suspends until `app:open(gate)`.
-- An app's hosts share its schedules and history topics.

local events = require("support.events")
local kafka = require("support.kafka")
local list = require("support.list")
local neap = require("support.neap")
local scratch = require("support.scratch")
local tablex = require("pl.tablex")
local utils = require("pl.utils")
local wait = require("support.wait")

local App = {}
App.__index = App

-- One line, so that line numbers in messages are those of the script as the spec wrote it.
local PRELUDE = ([[
  local neap = require "neap"
  local function report(fields) print(neap.json.encode(fields)) end
  local function await(gate)
    while not os.rename($gates .. gate, $gates .. gate) do neap.sleep(0.02) end
  end;
]]):gsub("%s+", " ")

-- Options for a host that the test will kill, so that its groups do not wait long for it.
App.MORTAL = { properties = { ["session.timeout.ms"] = 3000 } }

-- `partitions` (1; false leaves the topic to neap) and `config` are those of the input topic.
-- `broker` is support.kafka, or else support.pulsar.
function App.new(options)
  options = options or {}
  local group = scratch.name("group")
  local app = setmetatable({
    broker = options.broker or kafka,
    group = group,
    topic = scratch.name("in"),
    retry_group = group .. ".__retry",
    retry_topic = group .. ".__retry",
    dead_letter_topic = group .. ".__deadletter",
    schedules = scratch.name("schedules"),
    history = scratch.name("history"),
    gates = scratch.folder() .. "/",
  }, App)
  app.scheduler_group = "neap.scheduler." .. app.schedules
  if options.partitions ~= false then
    app.broker.create_topic(app.topic, options.partitions, options.config)
  end
  return app
end

-- Creates another topic, known from then on as `app[name]` and `$name`.
function App:add_topic(name, partitions, config)
  self[name] = self.broker.create_topic(self[name] or scratch.name(name), partitions, config)
  return self[name]
end

-- Returns a folder that holds the script as main.lua, and `app.files`.
function App:folder(script)
  local source = (PRELUDE .. script):gsub("%$([%a_]+)", function(name)
    local value = assert(self[name], "the app has no " .. name)
    return type(value) == "number" and ("%.17g"):format(value) or ("%q"):format(value)
  end)
  return scratch.folder(tablex.union(self.files or {}, { ["main.lua"] = source }))
end

-- Starts a host without waiting for it. Options are those of support.neap.
function App:start(script, options)
  options = tablex.copy(options or {})
  local shared = { ["schedules-topic"] = self.schedules, ["history-topic"] = self.history }
  shared = tablex.union(shared, self.broker.flags and self.broker.flags() or {})
  options.flags = tablex.union(shared, options.flags or {})
  return neap.run(self:folder(script), options)
end

-- Starts a host and waits until it is ready.
function App:run(script, options)
  return self:start(script, options):ready()
end

-- Saves another script in a running host's folder.
function App:save(host, script)
  local source = assert(utils.readfile(self:folder(script) .. "/main.lua"))
  scratch.write(host.argv[3] .. "/main.lua", source)
end

-- Runs a client command on the app's cluster and topics.
function App:command(...)
  local flags = self.broker.flags and self.broker.flags() or { brokers = kafka.BROKERS }
  flags["schedules-topic"] = self.schedules
  local args = { ... }
  for _, name in ipairs { "brokers", "pulsar-admin", "pulsar-namespace", "schedules-topic" } do
    tablex.insertvalues(args, flags[name] and { "--" .. name, flags[name] } or {})
  end
  return neap.command(args)
end

-- Likewise, for one that must succeed. Returns all that it has printed.
function App:succeed(...)
  local result = self:command(...)
  assert(result.code == 0, result:transcript())
  return result.output .. result.errors
end

-- Produces events, given as for `events.record`. Returns their positions.
function App:send(batch, topic)
  return self.broker.produce(topic or self.topic, tablex.imap(events.record, batch))
end

function App:open(gate)
  scratch.write(self.gates .. gate, "")
end

-- The group's committed offset in the input topic; 0 if it has none.
function App:committed(partition)
  return kafka.committed(self.group, self.topic)[partition or 0] or 0
end

function App:wait_caught_up(seconds)
  self.broker.wait_caught_up(self.group, self.topic, seconds)
end

function App:wait_waiting(host, count)
  host:wait_partition(self.topic, 0, count .. " waiting events", function(partition)
    return partition.waiting == count
  end)
end

function App:wait_dead_letters(count)
  return self.broker.wait_records(self.dead_letter_topic, count)
end

-- Waits for the dead letter with this key.
function App:wait_dead_letter(key)
  return wait.till("a dead letter with the key " .. key, function()
    return list.where(self.broker.read(self.dead_letter_topic), "key", key)[1]
  end)
end

return App
