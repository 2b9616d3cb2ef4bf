-- The faults. A seed fixes their kinds, victims, times and lengths. Each runs in a coroutine, does
-- its harm, waits, and undoes it. One whose victim is still suffering another waits its turn.

local dir = require("pl.dir")
local scratch = require("support.scratch")
local uv = require("luv")
local wait = require("support.wait")

local function await(condition)
  while not condition() do
    coroutine.yield()
  end
end

local function sleep(seconds)
  local over_at = wait.now() + seconds
  await(function()
    return wait.now() >= over_at
  end)
end

local function await_exit(child)
  await(function()
    return not child:running()
  end)
  return child
end

local function await_success(child)
  assert(await_exit(child).code == 0 and child.signal == 0, child:transcript())
end

local function freeze(pids, seconds)
  for _, pid in ipairs(pids) do
    uv.kill(pid, "sigstop")
  end
  sleep(seconds)
  for _, pid in ipairs(pids) do
    uv.kill(pid, "sigcont")
  end
end

-- `choice` is a number from the seed.
local function one_of(items, choice)
  return items[choice % #items + 1]
end

-- Until then its only child is the trial, whose end would rightly end the host.
local function await_loaded(host)
  await(function()
    return host.process:logs("scripts loaded")[1] or not host.process:running()
  end)
end

local function some_worker(host, choice)
  local workers
  await_loaded(host)
  await(function()
    workers = host.process:children()
    return #workers > 0 or not host.process:running()
  end)
  assert(#workers > 0, host.process:transcript())
  return one_of(workers, choice)
end

local function each_link(host, verb)
  for _, link in ipairs(host.route.links) do
    link[verb](link)
  end
end

local ON_HOSTS = {}

function ON_HOSTS.reload(host)
  host:write_version("return %d")
end

function ON_HOSTS.restart_host(host, seconds)
  await_loaded(host)
  host.process:send("sigterm")
  await_exit(host.process)
  sleep(seconds / 2)
  host:start()
end

function ON_HOSTS.break_scripts(host, seconds)
  await_loaded(host)
  host:write_version("return %d +")
  sleep(seconds / 2)
  host:write_version("return %d")
end

function ON_HOSTS.kill_worker(host, _, choice)
  uv.kill(some_worker(host, choice), "sigkill")
end

function ON_HOSTS.pause_worker(host, seconds, choice)
  freeze({ some_worker(host, choice) }, seconds)
end

-- Its workers must end by themselves. They hold its pipes until they do.
function ON_HOSTS.kill_supervisor(host, seconds)
  host.process.killed = true
  host.process:send("sigkill")
  await(function()
    return not host.process:running() and host.process.open_pipes == 0
  end)
  sleep(seconds / 2)
  host:start()
end

function ON_HOSTS.pause_supervisor(host, seconds)
  freeze({ host.process.pid }, seconds)
end

function ON_HOSTS.kill_host(host, seconds)
  host.process:send("sigstop")
  for _, pid in ipairs(host.process:children()) do
    uv.kill(pid, "sigkill")
  end
  ON_HOSTS.kill_supervisor(host, seconds)
end

function ON_HOSTS.wipe_host(host, seconds)
  local state_dir = host.state_dir
  host.state_dir = scratch.folder()
  ON_HOSTS.kill_host(host, seconds)
  assert(dir.rmtree(state_dir))
end

function ON_HOSTS.pause_host(host, seconds)
  freeze({ host.process.pid, unpack(host.process:children()) }, seconds)
end

function ON_HOSTS.cut_connections(host)
  each_link(host, "cut")
end

function ON_HOSTS.isolate_host(host, seconds, choice)
  each_link(host, "stall")
  sleep(seconds)
  if choice % 2 == 0 then
    each_link(host, "cut")
  end
  each_link(host, "resume")
end

function ON_HOSTS.stall_link(host, seconds, choice)
  local link = one_of(host.route.links, choice)
  link:stall()
  sleep(seconds)
  link:resume()
end

local ON_NODES = {}

local function replace_node(node, seconds, is_crash)
  await_success(node:begin_stop(is_crash))
  sleep(seconds / 2)
  await_success(node:begin_start())
end

function ON_NODES.kill_broker(node, seconds)
  replace_node(node, seconds, true)
end

function ON_NODES.restart_broker(node, seconds)
  replace_node(node, seconds, false)
end

function ON_NODES.pause_broker(node, seconds)
  freeze({ node:pid() }, seconds)
end

-- Where brokers own topics, as on Pulsar, an operator or the load manager may take one away.
local ON_TOPICS = {}

function ON_TOPICS.unload_topic(topics, _, choice)
  await_exit(topics:begin_unload(choice))
end

function ON_TOPICS.move_topics(topics, _, choice)
  await_exit(topics:begin_move(choice))
end

local function names(faults)
  local list = {}
  for name in pairs(faults) do
    table.insert(list, name)
  end
  table.sort(list)
  return list
end

local CLEAN = { "reload", "restart_host" }
local SECONDS_MAX = 6 -- Twice the session timeout, so that some outlast a membership.

local Nemesis = {}
Nemesis.__index = Nemesis

-- Plans `run.seconds` of faults on `run.hosts` and `run.cluster`, or of clean disturbances.
function Nemesis.new(dice, run)
  local nemesis = setmetatable({ pending = {}, active = {}, log = {} }, Nemesis)
  local at = 0.5
  while at < run.seconds do
    local is_on_node = not run.is_clean and dice:chance(0.15)
    local faults = is_on_node and ON_NODES or ON_HOSTS
    local victims = is_on_node and run.cluster.nodes or run.hosts
    if run.cluster.topics and not run.is_clean and not is_on_node and dice:chance(0.3) then
      faults, victims = ON_TOPICS, { run.cluster.topics(run.name) }
    end
    local name, index = dice:pick(run.is_clean and CLEAN or names(faults)), dice:roll(#victims)
    table.insert(nemesis.pending, {
      at = at,
      label = ("%s %d"):format(name, index),
      harm = coroutine.create(faults[name]),
      victim = victims[index],
      seconds = dice:between(0.2, SECONDS_MAX),
      choice = dice:roll(60),
    })
    at = at + dice:between(0.2, 2)
  end
  return nemesis
end

function Nemesis:note(fault, what)
  table.insert(self.log, ("%.3f %s %s"):format(wait.now(), fault.label, what))
end

-- Call it often, with the seconds since the run began. Returns true when all is undone.
function Nemesis:step(elapsed)
  local pending = {}
  for _, fault in ipairs(self.pending) do
    if fault.at <= elapsed and not self.active[fault.victim] then
      self.active[fault.victim] = fault
      self:note(fault, "begins")
    else
      table.insert(pending, fault)
    end
  end
  self.pending = pending
  for victim, fault in pairs(self.active) do
    local ok, err = coroutine.resume(fault.harm, victim, fault.seconds, fault.choice)
    if coroutine.status(fault.harm) == "dead" then
      self.active[victim] = nil
      self:note(fault, "ends")
    end
    if not ok then
      wait.fail(("%s: %s"):format(fault.label, err))
    end
  end
  return #self.pending == 0 and next(self.active) == nil
end

-- Begins no more faults, and lets those that have begun run out.
function Nemesis:heal(seconds)
  self.pending = {}
  wait.till("the faults are undone", function()
    return self:step(0)
  end, seconds)
end

return Nemesis
