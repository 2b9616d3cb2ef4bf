-- One run: starts the hosts, feeds them events under the faults, heals, drains, and gathers the
-- history. The history and the logs stay in build/chaos/SEED, the brokers' only after a failure.

local Dice = require("chaos.dice")
local Nemesis = require("chaos.nemesis")
local cleanup = require("support.cleanup")
local dir = require("pl.dir")
local events = require("support.events")
local json = require("dkjson")
local list = require("support.list")
local neap = require("support.neap")
local path = require("pl.path")
local scratch = require("support.scratch")
local tablex = require("pl.tablex")
local utils = require("pl.utils")
local wait = require("support.wait")
local workload = require("chaos.workload")

local M = {}

M.WORKERS = { 2, 1, 1 } -- Of each host.

local PARTITIONS = 6
local PATIENCE_SECONDS = 180 -- For the last fault to end, and again for the drain.
local GROUPS = { "durable", "in_place", "hot", "timers" }
local TOPICS = {
  "in",
  "durable.out",
  "durable.__deadletter",
  "in_place.out",
  "in_place.__deadletter",
  "hot.out",
  "hot.__deadletter",
  "delayed",
  "fired",
}

-- These need a state log.
local STATE_GROUPS = { "ordered", "relay", "ledger" }
local STATE_TOPICS =
  { "ordered.out", "ordered.__deadletter", "relayed", "ledger.out", "ledger.__deadletter" }

local function topics_of(run)
  return list.join(TOPICS, run.cluster.has_state and STATE_TOPICS or {})
end

local Host = {}
Host.__index = Host

function Host:write_version(format)
  self.version = self.version + 1
  scratch.write(self.folder .. "/lib/.next", format:format(self.version))
  assert(os.rename(self.folder .. "/lib/.next", self.folder .. "/lib/version.lua"))
end

function Host:start()
  local run = self.run
  self.process = neap.run(self.folder, {
    flags = tablex.union(self.route.flags, {
      workers = self.workers,
      ["state-dir"] = self.state_dir,
      partitions = 3,
      ["schedules-topic"] = run.name .. ".schedules",
      ["history-topic"] = run.name .. ".history",
    }),
    properties = not run.is_clean and run.cluster.mortal_properties or nil,
    env = {
      CHAOS_RUN = run.name,
      CHAOS_STATE = run.cluster.has_state and "1" or nil,
      CHAOS_HISTORY = run.folder .. "/history.jsonl",
      CHAOS_MAX_ATTEMPTS = workload.MAX_ATTEMPTS,
    },
  })
  wait.witnesses[self.process] = nil -- Whole logs are kept instead.
  table.insert(self.lives, self.process)
end

local function new_host(run, index)
  local host = setmetatable({
    run = run,
    route = run.cluster.routes[index],
    workers = M.WORKERS[index],
    folder = scratch.folder { ["main.lua"] = utils.readfile("tests/chaos/scripts/main.lua") },
    state_dir = scratch.folder(),
    version = 0,
    lives = {},
  }, Host)
  host:write_version("return %d")
  host:start()
  return host
end

local function keep_logs(run, nemesis, passed)
  scratch.write(run.folder .. "/faults.log", table.concat(nemesis.log, "\n") .. "\n")
  for index, host in ipairs(run.hosts) do
    for life, child in ipairs(host.lives) do
      local file = ("%s/host-%d.%d.log"):format(run.folder, index, life)
      scratch.write(file, table.concat(child.stderr, "\n") .. "\n")
    end
  end
  for index, node in ipairs(passed and {} or run.cluster.nodes) do
    scratch.write(("%s/broker-%d.log"):format(run.folder, index), node:log())
  end
end

-- Events flow until the last fault is undone. Returns how many there were.
local function feed_under_faults(run, nemesis, dice, producer)
  local began, sent = wait.now(), 0
  repeat
    wait.spin(0.02)
    local elapsed = wait.now() - began
    if elapsed > run.seconds + PATIENCE_SECONDS then
      wait.fail("a fault never ended:\n" .. table.concat(nemesis.log, "\n"))
    end
    assert(producer:running(), producer:transcript())
    while sent < elapsed * workload.EVENTS_PER_SECOND do
      sent = sent + 1
      producer:write(workload.line(dice, sent))
    end
  until nemesis:step(elapsed)
  producer.stdin:shutdown()
  assert(producer:wait(PATIENCE_SECONDS) == 0, producer:transcript())
  return sent
end

local function count_pending(broker, schedules)
  local pending = {}
  for _, record in ipairs(broker.read(schedules)) do
    pending[record.partition .. "/" .. record.key] = record.value and true or nil
  end
  return tablex.size(pending)
end

-- With no transactions, a former owner may write a waiting event late. That stays in the log until
-- the partition next moves, so only the count in the group's commit can be expected to reach 0.
local function find_pending(run, group, may_have_late_writes)
  local broker = run.cluster.broker
  if may_have_late_writes then
    local lag = neap.command { "lag", group, "--max", "0", "--brokers", broker.BROKERS }
    return lag.code ~= 0 and lag.errors
  end
  local pending = {}
  for _, record in ipairs(broker.read(group .. ".__state")) do
    pending[record.partition .. record.key] = record.value and record.key:find("^[wt]/") or nil
  end
  return next(pending)
end

-- Once a group has no lag, only its waiting events and timers can make more work.
local function is_state_drained(run)
  local broker = run.cluster.broker
  for _, name in ipairs(STATE_GROUPS) do
    local group = run.name .. "." .. name
    if
      broker.lag(group, run.name .. ".in") > 0
      or name == "ledger" and broker.lag(group, run.name .. ".relayed") > 0
    then
      return false, "a lag in " .. name
    end
    local pending = find_pending(run, group, name == "ordered" and not run.is_clean)
    if pending then
      return false, pending .. " in the state log of " .. name
    end
  end
  return true
end

-- A retry may cause a schedule and a schedule a retry, so both must be done at the same moment.
local function is_drained(run)
  local broker = run.cluster.broker
  local schedules, retries = run.name .. ".schedules", run.name .. ".durable.__retry"
  for _, group in ipairs(GROUPS) do
    if broker.lag(run.name .. "." .. group, run.name .. ".in") > 0 then
      return false, "a lag in " .. group
    end
  end
  if run.cluster.has_state then
    local is_done, reason = is_state_drained(run)
    if not is_done then
      return false, reason
    end
  end
  local ends = broker.end_offsets(schedules)
  if count_pending(broker, schedules) > 0 then
    return false, "pending schedules"
  elseif broker.lag(retries, retries) > 0 then
    return false, "a lag in the retries"
  end
  return tablex.deepcompare(ends, broker.end_offsets(schedules)), "new schedules"
end

-- A failure quotes these, since CI keeps no files.
local function error_lines(child)
  local lines = tablex.imap(json.encode, child:logs(nil, "error"))
  local unplanned = tablex.filter(lines, function(line)
    return not line:find("as planned", 1, true)
  end)
  return table.concat(unplanned, "\n")
end

-- Only the nemesis may end a process, and a drain that it disturbs may run out of time.
local function assert_no_crashes(run)
  for _, host in ipairs(run.hosts) do
    for _, child in ipairs(host.lives) do
      child:assert_no_crash()
      assert(child.killed or child.code == 0, child:transcript())
      assert(not child:logs("grant DescribeConfigs")[1], "a fault was taken for a missing ACL")
      for _, entry in ipairs(child:logs("worker ended")) do
        local cause = entry.cause or "signal 9"
        if run.is_clean or not cause:find("signal 9") then
          error(("a worker %s; its host's errors:\n%s"):format(cause, error_lines(child)))
        end
      end
    end
  end
end

local function read_history(run)
  local history = { is_clean = run.is_clean, notes = {}, topics = {} }
  for line in io.lines(run.folder .. "/history.jsonl") do
    table.insert(history.notes, (assert(json.decode(line, 1, nil, nil))))
  end
  for _, name in ipairs(topics_of(run)) do
    history.topics[name] = tablex.imap(function(record)
      local event = name:find("^in$") or name:find("deadletter$")
      event = event and record.value:find("^{") and json.decode(record.value, 1, nil, nil)
        or events.decode(record)
      return {
        id = event.id,
        key = record.key,
        partition = record.partition,
        at = record.timestamp / 1000,
        data = event.data,
      }
    end, run.cluster.broker.read(run.name .. "." .. name))
  end
  return history
end

-- The cluster's own producer can write an event twice when every broker has been down.
local function first_copies(records)
  local seen = {}
  return tablex.filter(records, function(record)
    local is_first = not seen[record.id]
    seen[record.id] = true
    return is_first
  end)
end

-- `run` has `cluster`, `seed`, `seconds` and `is_clean`. Returns the history, for chaos.checker,
-- and how many faults there were.
function M.perform(run)
  run.name, run.folder = scratch.name("chaos"), path.abspath("build/chaos/" .. run.seed)
  if path.isdir(run.folder) then
    assert(dir.rmtree(run.folder))
  end
  assert(dir.makepath(run.folder))
  for _, name in ipairs(topics_of(run)) do
    if not name:find("deadletter$") then
      run.cluster.broker.create_topic(run.name .. "." .. name, PARTITIONS)
    end
  end
  local producer = run.cluster.spawn_producer(run.name .. ".in")
  run.hosts = tablex.imap(function(index)
    return new_host(run, index)
  end, tablex.range(1, #M.WORKERS))
  local nemesis = Nemesis.new(Dice.new(run.seed), run)
  local fault_count = #nemesis.pending
  cleanup.defer(function(passed)
    keep_logs(run, nemesis, passed)
    nemesis:heal(PATIENCE_SECONDS) -- After a failure, the next seed needs the cluster whole.
  end)
  for _, host in ipairs(run.hosts) do
    host.process:ready()
  end

  local sent = feed_under_faults(run, nemesis, Dice.new(run.seed + 1e6), producer)
  for _, host in ipairs(run.hosts) do
    host.process:ready():wait_log(("running edition %d."):format(host.version))
  end
  wait.till("all is handled and delivered", function()
    wait.spin(0.5)
    return is_drained(run)
  end, PATIENCE_SECONDS)
  for _, host in ipairs(run.hosts) do
    host.process:send("sigterm")
  end
  for _, host in ipairs(run.hosts) do
    host.process:wait()
  end
  assert_no_crashes(run)

  local history = read_history(run)
  local input = first_copies(history.topics["in"])
  local account = ("%d events were sent, and the input topic has %d in %d records"):format(
    sent,
    #input,
    #history.topics["in"]
  )
  assert(#input == sent, account)
  if #input < #history.topics["in"] then
    print("# " .. account)
  end
  history.raw_input, history.topics["in"] = history.topics["in"], input
  return history, fault_count
end

return M
