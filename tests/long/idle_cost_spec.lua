-- What idle subscriptions cost a worker. docs/operations.md has the figures.

local App = require("support.app")
local Broker = require("support.broker")
local kafka = require("support.kafka")
local uv = require("luv")
local utils = require("pl.utils")
local wait = require("support.wait")

local COUNT = 200

local function entries(folder)
  local names = {}
  for name in uv.fs_scandir_next, assert(uv.fs_scandir(folder)) do
    names[#names + 1] = folder .. "/" .. name
  end
  return names
end

-- How often the process's threads have slept, and their seconds on a CPU.
local function usage(pid)
  local sleeps, seconds = 0, 0
  for _, task in ipairs(entries(("/proc/%d/task"):format(pid))) do
    sleeps = sleeps
      + (utils.readfile(task .. "/status") or ""):match("\nvoluntary_ctxt_switches:%s*(%d+)")
    seconds = seconds + utils.readfile(task .. "/schedstat"):match("^%d+") / 1e9
  end
  return sleeps, seconds
end

describe("200 idle subscriptions", function()
  it("take at most 804 threads and 1,620 descriptors, seldom wake, and still answer", function()
    kafka.use(Broker.new():start().address)
    local app = App.new()
    app.count = COUNT
    local host = app:start(
      [[
        for n = 1, $count do
          neap.subscribe { group = $group .. n, topics = { $topic } }:on("*", function(_, ctx)
            report { group = ctx.group, attempt = ctx.attempt }
            if ctx.attempt == 1 and n == 1 then return neap.retry { delay = 0 } end
          end)
        end
      ]],
      -- The default heartbeat, which the harness would shorten.
      { flags = { workers = 1, partitions = 1 }, properties = { ["heartbeat.interval.ms"] = 1000 } }
    )
    host:wait_log("scripts loaded")
    host:wait_for("it is ready", function()
      return host:get("/readyz") == 200
    end, 600)
    local pid = host:status().workers[1].pid

    wait.spin(15) -- The length of the idleness, after which fetches wait longer.
    local sleeps, seconds = usage(pid)
    local began = wait.now()
    wait.spin(20)
    local later_sleeps, later_seconds = usage(pid)
    local elapsed = wait.now() - began
    local threads = #entries(("/proc/%d/task"):format(pid))
    local descriptors = #entries(("/proc/%d/fd"):format(pid))
    local wakes = (later_sleeps - sleeps) / elapsed
    local summary = "# %d threads, %d descriptors, %d wake-ups a second, %.1f%% of a core"
    print(summary:format(threads, descriptors, wakes, (later_seconds - seconds) / elapsed * 100))
    assert.is_true(threads <= 804 and descriptors <= 1620)
    assert.is_true(wakes < 14 * COUNT)

    app:send { { id = "a" } }
    host:wait_reports(COUNT + 1)
  end)
end)
