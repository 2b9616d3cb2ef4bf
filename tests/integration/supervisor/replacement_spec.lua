-- A worker's replacement takes the dead worker's place in each group. Sessions on the first
-- broker outlast the tests, so a replacement that waited for one to end would fail.

local App = require("support.app")
local Broker = require("support.broker")
local events = require("support.events")
local kafka = require("support.kafka")
local list = require("support.list")
local neap = require("support.neap")
local tablex = require("pl.tablex")
local uv = require("luv")

local SESSION_MS = 280000

local SCRIPT = [[
  local ffi = require "ffi"
  ffi.cdef "int raise(int);"
  neap.subscribe {
    group = $group, retry = "durable", topics = { $topic }, backoff = { min = "1ms" },
  }
    :on("*", function(event, ctx)
      if event.type == "crash" then
        ffi.C.raise(14)
      elseif ctx.attempt == 1 then
        return neap.retry("once")
      end
      report { id = event.id }
    end)
]]

describe("a worker's replacement", function()
  setup(function()
    local settings = {
      "group.consumer.session.timeout.ms=" .. SESSION_MS,
      "group.consumer.max.session.timeout.ms=" .. SESSION_MS,
    }
    kafka.use(Broker.new(settings):start().address)
  end)

  -- Each event goes through the subscription's group, the scheduler's and the retry group.
  local function assert_working(app, host, wave)
    app:send(events.numbered(4, function(n)
      return { id = wave .. n, partition = n % 2 }
    end))
    for n = 1, 4 do
      host:wait_report { id = wave .. n }
    end
  end

  local function member_ids(app)
    return tablex.imap(function(group)
      return list.sorted(list.pluck(kafka.wait_members(group, 2), "id"))
    end, { app.group, app.retry_group, app.scheduler_group })
  end

  local function kill_worker(host)
    local restarts = host:status().workers[1].restarts
    assert(uv.kill(host:status().workers[1].pid, "sigkill"))
    host:wait_status("the replacement is ready", function(status)
      return status.ready and status.workers[1].restarts == restarts + 1
    end)
  end

  for protocol, properties in
    tablex.sort {
      classic = { ["group.protocol"] = "classic", ["session.timeout.ms"] = SESSION_MS },
      consumer = { ["group.protocol"] = "consumer" },
    }
  do
    it("is the same member of every group, and leaves at a stop: " .. protocol, function()
      local app = App.new { partitions = 2 }
      local host = app:run(SCRIPT, { flags = { workers = 2 }, properties = properties })
      assert_working(app, host, "first")
      local before = member_ids(app)
      for _, wave in ipairs { "a", "b" } do
        kill_worker(host)
        assert_working(app, host, wave)
        assert.same(before, member_ids(app))
      end
      host:stop()
      assert_working(app, app:run(SCRIPT, { properties = properties }), "c")
    end)

    it("gets past records that crash it from its first moment: " .. protocol, function()
      local app = App.new { partitions = 2 }
      app:send { { id = "x", type = "crash" }, { id = "y", type = "crash" } }
      local host = app:start(SCRIPT, { properties = properties })
      app:wait_dead_letters(2)
      assert_working(app, host, "a")
      local delays = list.pluck(host:logs("worker ended; replacing it"), "delay_ms")
      assert.same({ [100] = #delays }, list.tally(delays))
    end)

    it("keeps a group.instance.id: " .. protocol, function()
      local app = App.new { partitions = 2 }
      local static = tablex.union(properties, { ["group.instance.id"] = "host-a" })
      local host = app:run(SCRIPT, { properties = static })
      kill_worker(host)
      assert_working(app, host, "a")
    end)
  end
end)

describe("a replacement for a worker whose session has ended, and whose group is gone", function()
  for protocol, properties in
    tablex.sort {
      classic = { ["group.protocol"] = "classic", ["session.timeout.ms"] = 2000 },
      consumer = { ["group.protocol"] = "consumer" },
    }
  do
    it("joins as a new member: " .. protocol, function()
      local app = App.new()
      local host = app:run(SCRIPT, { properties = properties })
      local pid = host:status().workers[1].pid
      assert(uv.kill(pid, "sigstop"))
      kafka.wait_members(app.group, 0)
      kafka.delete_group(app.group)
      assert(uv.kill(pid, "sigkill"))
      app:send { { id = "a" } }
      host:wait_report { id = "a" }
    end)
  end
end)

describe("a replacement under neap dev", function()
  it("gets its partitions back from the embedded broker", function()
    local app = App.new { partitions = false }
    local host = neap.dev(app:folder(SCRIPT)):ready()
    assert(uv.kill(host:status().workers[1].pid, "sigkill"))
    host:wait_status("the replacement has partitions", function(status)
      local worker = status.workers[1]
      return status.ready and worker.restarts == 1 and #worker.subscriptions[1].partitions > 0
    end)
  end)
end)
