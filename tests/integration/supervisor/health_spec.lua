-- What /healthz, /readyz and /status say when something is wrong.

local App = require("support.app")
local events = require("support.events")
local list = require("support.list")
local metrics = require("support.metrics")
local scratch = require("support.scratch")
local uv = require("luv")

describe("the admin server", function()
  it("names each partition that has lag but no progress, and why", function()
    local app = App.new { partitions = 4 }
    app.missing = scratch.name("missing")
    local host = app:run([[
      local sub = neap.subscribe {
        group = $group, topics = { $topic }, retry = "in_place", max_attempts = false,
        timeout = "10m", backoff = { min = "1h", max = "1h" },
      }
      sub:on("*", function(_, ctx)
        if ctx.partition == 0 then
          await("go")
        elseif ctx.partition == 1 then
          ctx:emit($missing, { type = "lost" })
        elseif ctx.partition == 2 then
          return neap.retry { reason = "the ledger is down" }
        end
      end)
    ]])
    app:send(events.numbered(12, function(n)
      return { partition = n % 4 }
    end))
    local stalled = host:wait_status("three stalled partitions", function(status)
      return #status.stalled == 3 and status.stalled
    end)
    local function reason(partition)
      local entry = list.where(stalled, "partition", partition)[1]
      assert.same(
        { app.group, app.topic, 3, 0 },
        { entry.group, entry.topic, entry.lag, entry.worker }
      )
      return entry.reason
    end
    assert.equal("offset 0 is still in its handler, on attempt 1", reason(0))
    assert.matches("has a write that is failing: .*" .. app.missing:gsub("%p", "%%%0"), reason(1))
    assert.matches("waits for attempt 2: the ledger is down", reason(2), 1, true)
    assert.equal(200, (host:get("/healthz")))
    local series = 'neap_partition_stalled{group="%s",topic="%s",partition="%d"}'
    metrics.wait(host, {
      [series:format(app.group, app.topic, 0)] = 1,
      [series:format(app.group, app.topic, 3)] = 0,
    })

    app:open("go")
    app:add_topic("missing")
    host:wait_status("only the retried one is left", function(status)
      return #status.stalled == 1 and status.stalled[1].partition == 2
    end)
    host:wait_partition(app.topic, 0, "has no lag", function(entry)
      return entry.lag == 0
    end)
  end)

  it("keeps the lag of a paused partition up to date", function()
    local app = App.new()
    local host = app:run([[
      neap.subscribe { group = $group, topics = { $topic } }:on("*", function() await("go") end)
    ]])
    local function big()
      return { data = ("x"):rep(900000) }
    end
    app:send(events.numbered(20, big))
    host:wait_partition(app.topic, 0, "is paused", function(entry)
      return entry.paused
    end)
    app:send(events.numbered(5))
    host:wait_partition(app.topic, 0, "lags by all of them", function(entry)
      return entry.lag == 25
    end)
    app:open("go")
  end)

  it("fails /healthz and /readyz while a worker does not answer", function()
    local app = App.new()
    local host = app:run(
      [[neap.subscribe { group = $group, topics = { $topic } }:on("*", function() end)]],
      { flags = { ["script-stall"] = "1s" } }
    )
    app:send { { id = "1" } }
    app:wait_caught_up()
    assert.same({ 200, "healthy\n" }, { host:get("/healthz") })

    local pid = host:status().workers[1].pid
    assert(uv.kill(pid, "sigstop"))
    local body = host:wait_for("/healthz fails", function()
      local code, body = host:get("/healthz")
      return code == 503 and body
    end)
    local status, ready = host:status(), host:get("/readyz")
    assert(uv.kill(pid, "sigcont"))
    assert.equal("worker 0 has stopped answering\n", body)
    assert.same({ false, true, 503 }, { status.healthy, status.workers[1].wedged, ready })
    host:wait_for("/healthz recovers", function()
      return host:get("/healthz") == 200
    end)
  end)

  it("lists recent errors, counting repeats, without the fields that scripts log", function()
    local app = App.new()
    local host = app:run([[
      neap.subscribe { group = $group, topics = { $topic } }:on("*", function(event)
        neap.log.error("problem " .. event.type, { error = "bad \255", card = "4111-1111" })
      end)
    ]])
    app:send(events.numbered(33, function(n)
      return { type = ("x"):rep(math.min(n, 30)) }
    end))
    app:wait_caught_up()
    local errors = host:wait_status("the last error", function(status)
      return status.errors[1] and status.errors[1].count == 4 and status.errors
    end)
    assert.equal(20, #errors)
    assert.same(
      { "problem " .. ("x"):rep(30), "bad \239\191\189", "error", 0 },
      { errors[1].message, errors[1].detail, errors[1].level, errors[1].worker }
    )
    assert.equal("problem " .. ("x"):rep(11), errors[20].message)
    assert.is_nil(select(2, host:get("/status")):find("4111-1111", 1, true))
  end)
end)
