-- Many reloads of a host that always has a backlog.

local App = require("support.app")
local events = require("support.events")
local kafka = require("support.kafka")
local pl_file = require("pl.file")
local scratch = require("support.scratch")
local uv = require("luv")
local wait = require("support.wait")

local KEYS, PARTITIONS, BACKLOG = 101, 4, 4000

-- Prints "id edition" as each handler ends. It works for 0.1 ms, so that the test can keep ahead,
-- and now and then waits, so that every switch finds handlers suspended.
local SCRIPT = [[
  local EDITION = 0
  local ballast = {}
  for i = 1, $ballast_kib do ballast[i] = ("%8d"):format(i):rep(128) end
  local sub = neap.subscribe { group = $group, topics = { $topic }, ordering = "key",
    concurrency = $concurrency }
  sub:on("*", function(event)
    local busy_until = neap.monotonic() + 0.0001
    while neap.monotonic() < busy_until do end
    if event.id % 17 == 0 then neap.sleep(0.005) end
    assert(#ballast == $ballast_kib)
    print(event.id .. " " .. EDITION)
  end)
]]

local Run = {}
Run.__index = Run

local function start(options)
  local app = App.new { partitions = PARTITIONS }
  local workers = options.workers
  app.ballast_kib, app.concurrency = options.ballast_kib, options.concurrency
  local host = app:run(SCRIPT, { flags = { workers = workers, ["no-watch"] = true } })
  local main = host.argv[3] .. "/main.lua"
  return setmetatable({
    app = app,
    host = host,
    main = main,
    source = pl_file.read(main),
    members = kafka.wait_members(app.group, workers, app.topic),
    sent = 0,
    read = 0,
    edition = 0,
    last_of_key = {},
  }, Run)
end

function Run:top_up()
  local first, count = self.sent, BACKLOG - (self.sent - #self.host.stdout)
  if count >= BACKLOG / 8 then
    self.sent = self.sent + count
    self.app:send(events.numbered(count, function(n)
      local key = (first + n) % KEYS
      return { id = tostring(first + n), key = tostring(key), partition = key % PARTITIONS }
    end))
  end
end

-- A key's ids are KEYS apart, so any loss, repeat or swap breaks the sequence.
function Run:check_output()
  for i = self.read + 1, #self.host.stdout do
    local id, edition = self.host.stdout[i]:match("^(%d+) (%d+)$")
    id, edition = tonumber(id), tonumber(edition)
    local last = self.last_of_key[id % KEYS] or { id = (id - 1) % KEYS + 1 - KEYS, edition = 0 }
    if id ~= last.id + KEYS or edition < last.edition then
      error(
        ("%d (edition %d) came after %d (edition %d)"):format(id, edition, last.id, last.edition)
      )
    end
    self.last_of_key[id % KEYS] = { id = id, edition = edition }
    self.edition, self.read = math.max(self.edition, edition), i
  end
end

function Run:reload(edition)
  self:top_up()
  scratch.write(self.main, (self.source:gsub("EDITION = 0", "EDITION = " .. edition)))
  self.host:send("sighup")
  wait.spin(0.1, function() -- Usually enough, and quicker to notice than polling is.
    self:check_output()
    return self.edition == edition
  end)
  self.host:wait_for("edition " .. edition .. " handles an event", function()
    self:top_up()
    self:check_output()
    return self.edition == edition
  end)
end

function Run:finish(reloads)
  local app, host = self.app, self.host
  app:wait_caught_up()
  host:wait_for("all the output has arrived", function()
    return #host.stdout >= self.sent
  end)
  self:check_output()
  assert.equal(self.sent, self.read)
  assert.same(self.members, kafka.members(app.group))
  assert.same({}, host:logs("", "error"))
  local status = host:status()
  assert.equal(reloads, status.scripts.reloads)
  for _, worker in ipairs(status.workers) do
    assert.equal(0, worker.restarts)
  end
end

local function count_entries(path)
  local count = 0
  for _ in uv.fs_scandir_next, assert(uv.fs_scandir(path)) do
    count = count + 1
  end
  return count
end

-- Lowers each figure in `least` to the process's present use.
local function note_usage(least, pid)
  local status = assert(pl_file.read(("/proc/%d/status"):format(pid)))
  for name, value in pairs({
    memory_kib = tonumber(status:match("VmRSS:%s*(%d+)")),
    threads = tonumber(status:match("Threads:%s*(%d+)")),
    descriptors = count_entries(("/proc/%d/fd"):format(pid)),
  }) do
    least[name] = math.min(least[name] or value, value)
  end
end

describe("under full load", function()
  it(
    "200 reloads lose nothing, repeat nothing, keep each key's order and do not rebalance",
    function()
      local run = start { workers = 2, ballast_kib = 0, concurrency = 64 }
      local revocations = #run.host:logs("revoked")
      for edition = 1, 200 do
        run:reload(edition)
      end
      run:finish(200)
      assert.equal(revocations, #run.host:logs("revoked"))
    end
  )

  it("memory, descriptors and threads level off over 1,000 reloads of 10 MB", function()
    local run = start { workers = 1, ballast_kib = 10 * 1024, concurrency = 1 }
    local pids = { supervisor = run.host.pid, worker = run.host:status().workers[1].pid }
    -- The least over a hundred reloads leaves out a trial or an old VM that has yet to go.
    local early, late = { supervisor = {}, worker = {} }, { supervisor = {}, worker = {} }
    for edition = 1, 1000 do
      run:reload(edition)
      local usage = edition > 900 and late or (edition > 200 and edition <= 300 and early)
      for name, pid in pairs(usage and pids or {}) do
        note_usage(usage[name], pid)
      end
    end
    run:finish(1000)

    -- The worker's allowance is less than one VM.
    for name, allowance_kib in pairs({ supervisor = 512, worker = 8 * 1024 }) do
      local allowances = { memory_kib = allowance_kib, threads = 0, descriptors = 2 }
      for figure, allowance in pairs(allowances) do
        local from, to = early[name][figure], late[name][figure]
        local change = ("the %s's %s went from %d to %d"):format(name, figure, from, to)
        print("# " .. change)
        assert(to <= from + allowance, change)
      end
    end
  end)
end)
