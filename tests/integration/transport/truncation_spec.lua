-- Logs that lose their tail and grow again, as after a power cut or an unclean election. To save
-- time, every case shares one restart of the broker.

local App = require("support.app")
local Broker = require("support.broker")
local events = require("support.events")
local kafka = require("support.kafka")
local list = require("support.list")
local metrics = require("support.metrics")
local segment = require("support.segment")
local tablex = require("pl.tablex")

local HANDLERS = { flags = { role = "handlers" } }
local NEW = { "new1", "new2", "new3", "new4" }

local function reading(options)
  return ([[
    neap.subscribe { group = $group, topics = { $topic }, %s }:on("*", function(event)
      report { id = event.id }
    end)
  ]]):format(options or "")
end

-- Its first event blocks the worker's thread, so that the next ones wait inside librdkafka.
local BLOCKING = [[
  neap.subscribe { group = $group, topics = { $topic }, partitions = { 0 }, timeout = "5m" }
    :on("*", function(event)
      report { id = event.id }
      io.stdout:flush()
      while not os.rename($gates .. "go", $gates .. "go") do os.execute("sleep 0.2") end
    end)
]]

-- The first record is never settled, so a commit lists the others as finished.
local STUCK = [[
  neap.subscribe { group = $group, topics = { $topic }, ordering = "none", retry = "in_place",
    max_attempts = false }:on("*", function(event)
      if event.id == "old1" then return neap.retry { delay = "1h" } end
      report { id = event.id }
    end)
]]

-- Each in a batch of its own, so that the log can be cut between any two.
local function send(app, prefix, count)
  for n = 1, count do
    app:send { { id = prefix .. n } }
  end
end

local function new_ids(host)
  return tablex.filter(list.pluck(host:reports(), "id"), function(id)
    return id:find("^new")
  end)
end

local function assert_followed(app, host)
  host:wait_report { id = "new4" }
  app:wait_caught_up()
  assert.same(NEW, new_ids(host))
  local resets = host:logs("offset reset", "error")
  assert.same({ 1, 5, 2 }, { #resets, resets[1].from, resets[1].to })
  metrics.wait(host, { [('neap_offset_resets_total{group="%s"}'):format(app.group)] = 1 })
  assert.is_true(kafka.commit_epoch(app.group, app.topic) > 0)
end

describe("a log that is cut from 5 records to 2", function()
  local STOPPED = {
    ["a group"] = reading(),
    ["listed partitions"] = reading("partitions = { 0 }"),
    ["a group that began at its end"] = reading('start = "latest"'),
  }
  local apps = {}
  local running, busy, blocked, scheduling

  local function app_with_five(name)
    apps[name] = App.new()
    send(apps[name], "old", 5)
    return apps[name]
  end

  local function put(id, due)
    local app = apps.schedules
    kafka.produce(app.schedules, { events.schedule(id, app.topic, due) })
  end

  lazy_setup(function()
    local broker = Broker.new():start()
    kafka.use(broker.address)

    local hosts = {}
    for name, script in pairs(tablex.union(STOPPED, { short = reading(), intact = reading() })) do
      hosts[name] = app_with_five(name):start(script, HANDLERS)
    end
    for name, host in pairs(hosts) do
      apps[name]:wait_caught_up()
      host:stop()
    end

    local stuck = app_with_five("stuck"):run(STUCK, HANDLERS)
    stuck:wait_reports(4)
    stuck:stop()

    running = app_with_five("running"):run(reading("partitions = { 0 }"), HANDLERS)
    apps.running:wait_caught_up()
    busy = app_with_five("busy"):run(
      [[
        neap.subscribe { group = $group, topics = { $topic }, partitions = { 0 }, timeout = "5m" }
          :on("*", function(event)
            await("go")
            report { id = event.id }
          end)
      ]],
      HANDLERS
    )
    busy:wait_partition(apps.busy.topic, 0, "has read all five", function(entry)
      return entry.open == 5
    end)
    apps.blocked = App.new()
    blocked = apps.blocked:run(BLOCKING, { flags = { role = "handlers", ["script-stall"] = "5m" } })
    send(apps.blocked, "first", 1)
    blocked:wait_report { id = "first1" }
    send(apps.blocked, "fetched", 4)
    apps.schedules = App.new()
    apps.schedules:add_topic("schedules", 1, { ["cleanup.policy"] = "compact" })
    for n = 1, 5 do
      put("old" .. n, os.time() + 3600)
    end
    scheduling = apps.schedules:run(reading(), { flags = { role = "scheduler" } })

    broker:stop()
    for name, app in pairs(apps) do
      if name ~= "intact" then
        segment.cut(broker, name == "schedules" and app.schedules or app.topic, 0, 2)
      end
    end
    broker:start()
    for name in
      pairs(
        tablex.union(STOPPED, tablex.makeset { "running", "busy", "blocked", "intact", "stuck" })
      )
    do
      send(apps[name], "new", 4)
    end
  end)

  for name, script in tablex.sort(STOPPED) do
    it("and grows past the commit of " .. name .. " is read from the cut", function()
      assert_followed(apps[name], apps[name]:run(script, HANDLERS))
    end)
  end

  it("and stays short is committed at the cut, and read from there", function()
    local app = apps.short
    local host = app:run(reading(), HANDLERS)
    host:wait_for("the commit steps back", function()
      return app:committed() == 2
    end)
    send(app, "new", 4)
    assert_followed(app, host)
    assert.equal(4, #host:reports())
  end)

  it("and grows past records that were listed as finished has their successors handled", function()
    local host = apps.stuck:run(STUCK, HANDLERS)
    host:wait_report { id = "new4" }
    assert.same(NEW, list.pluck(host:reports(), "id"))
  end)

  it("under a running worker is read from the cut", function()
    assert_followed(apps.running, running)
    assert.equal(9, #running:reports())
  end)

  it("under a busy worker still has its first two handled", function()
    busy:wait_log("offset reset", "error")
    apps.busy:open("go")
    assert_followed(apps.busy, busy)
    assert.same({ "old1", "old2", unpack(NEW) }, list.pluck(busy:reports(), "id"))
  end)

  it("under a blocked worker still has its second record handled", function()
    apps.blocked:open("go")
    blocked:wait_report { id = "new4" }
    assert.equal(1, #blocked:reports { id = "fetched1" })
    assert.same(NEW, new_ids(blocked))
  end)

  it("under the scheduler keeps its first two schedules, and takes new ones", function()
    for _, id in ipairs(NEW) do
      put(id, os.time())
    end
    assert.same(
      NEW,
      list.sorted(
        tablex.keys(list.tally(list.pluck(kafka.wait_records(apps.schedules.topic, 4), "key")))
      )
    )
    scheduling:wait_status("two schedules are pending", function(status)
      local scheduler = status.workers[1].scheduler
      return scheduler and scheduler.ready and scheduler.pending == 2
    end)
  end)

  it("is not confused with one that only has a new leader", function()
    local host = apps.intact:run(reading(), HANDLERS)
    apps.intact:wait_caught_up()
    host:stop()
    assert.same(NEW, list.pluck(host:reports(), "id"))
    assert.same({}, host:logs("offset reset"))
  end)
end)
