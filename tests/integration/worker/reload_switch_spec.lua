-- What a worker does with its subscriptions, handlers and hooks when it switches to new scripts.

local App = require("support.app")
local events = require("support.events")
local kafka = require("support.kafka")
local list = require("support.list")
local neap = require("support.neap")
local scratch = require("support.scratch")
local utils = require("pl.utils")

-- Returns a ready host, and a function that gives it another script and waits for the switch.
local function run(app, script)
  local dir = app:folder(script)
  local flags = { ["no-watch"] = true, ["schedules-topic"] = app.schedules }
  local host = neap.run(dir, { flags = flags }):ready()
  return host,
    function(new_script)
      local before = host:status().workers[1].versions[1]
      scratch.write(
        dir .. "/main.lua",
        assert(utils.readfile(app:folder(new_script) .. "/main.lua"))
      )
      host:send("sighup")
      host:wait_status("the worker has switched", function(status)
        return status.workers[1].versions[1] ~= before
      end)
    end
end

-- Subscribes with `options`. An event whose subject is set waits at that gate.
local function script(version, options, ending)
  return ([[
    local VERSION = %q
    neap.subscribe { group = $group, topics = { $topic }, %s }:on("*", function(event, ctx)
      report { began = event.id, by = VERSION, attempt = ctx.attempt }
      if event.subject then await(event.subject) end
      report { ended = event.id, by = VERSION }
      %s
    end)
    neap.on_start(function() report { started = VERSION } end)
    neap.on_stop(function() report { stopped = VERSION } end)
  ]]):format(version, options or "", ending or "")
end

local function story(host, field)
  local lines = {}
  for _, report in ipairs(host:reports()) do
    lines[#lines + 1] = report[field] and report[field] .. " " .. (report.by or "") or nil
  end
  return lines
end

local function wait_one_version(host)
  host:wait_status("the old version is gone", function(status)
    return #status.workers[1].versions == 1
  end)
end

describe("a reload", function()
  it("lets a suspended handler finish in its own version, and keeps its lane", function()
    local app = App.new()
    local host, reload = run(app, script("old"))
    app:send { { id = "1", subject = "go" }, { id = "2" } }
    host:wait_report { began = "1" }

    reload(script("new"))
    host:wait_report { started = "new" }
    assert.equal(2, #host:status().workers[1].versions)
    assert.same({ "1 old" }, story(host, "began"))
    assert.same({}, story(host, "stopped"))

    app:open("go")
    app:wait_caught_up()
    host:wait_report { stopped = "old" }
    assert.same({ "1 old", "2 new" }, story(host, "ended"))
    wait_one_version(host)
  end)

  it("applies ordering, limits and retry settings without a rebalance", function()
    local app = App.new()
    local host, reload = run(app, script("old", 'retry = "in_place", concurrency = 1'))
    local member = kafka.members(app.group)[1].id
    app:send {
      { id = "a1", key = "a", subject = "go" },
      { id = "a2", key = "a" },
      { id = "b1", key = "b" },
    }
    host:wait_report { began = "a1" }

    local retry_once = "return ctx.attempt > 1 or neap.retry { delay = 0 }"
    reload(script("new", 'ordering = "key", concurrency = 2, timeout = 30', retry_once))
    host:wait_report { began = "b1", attempt = 2 }
    host:wait_for("the state log is made", function()
      return kafka.exists(app.group .. ".__state")
    end)
    assert.same({}, host:reports { began = "a2" })

    app:open("go")
    host:wait_report { began = "a2", attempt = 2 }
    app:wait_caught_up()
    assert.equal(member, kafka.members(app.group)[1].id)
    assert.equal(1, #host:logs("partitions assigned"))
  end)

  it("starts no event twice when the ordering tightens under running handlers", function()
    local app = App.new()
    local host, reload = run(app, script("old", 'ordering = "none", concurrency = 2'))
    app:send { { id = "1", subject = "first" }, { id = "2", subject = "second" }, { id = "3" } }
    host:wait_report { began = "2" }

    reload(script("new", 'ordering = "partition"'))
    app:open("first")
    host:wait_report { ended = "1" }
    app:open("second")
    app:wait_caught_up()
    host:wait_report { ended = "3" }
    assert.same({ "1 old", "2 old", "3 new" }, story(host, "began"))
    assert.same({ "1 old", "2 old", "3 new" }, story(host, "ended"))
  end)

  it("still delivers a pending retry after retries have moved in place", function()
    local app = App.new()
    local host, reload = run(app, script("old", "", 'return neap.retry { delay = "3s" }'))
    app:send { { id = "1" } }
    app:wait_caught_up()
    reload(script("new", 'retry = "in_place"'))
    host:wait_report { began = "1", by = "new", attempt = 2 }
  end)

  it("adds, restarts and removes one subscription while another goes on", function()
    local app = App.new()
    app:add_topic("second")
    app:add_topic("third")
    app.other = scratch.name("other")
    local function with_other(topics)
      return script("steady")
        .. ([[
        neap.subscribe { group = $other, topics = { %s } }:on("*", function(event)
          report { other = event.id }
          if event.subject then await(event.subject) end
        end)
      ]]):format(topics)
    end
    local host, reload = run(app, script("steady"))
    local member = kafka.members(app.group)[1].id

    reload(with_other("$second"))
    app:send({ { id = "draining", subject = "go" } }, app.second)
    host:wait_report { other = "draining" }

    reload(with_other("$second, $third"))
    app:send({ { id = "queued" } }, app.second)
    app:send { { id = "meanwhile" } }
    host:wait_report { ended = "meanwhile" }
    app:open("go")
    host:wait_report { other = "queued" }
    app:send({ { id = "added" } }, app.third)
    host:wait_report { other = "added" }

    reload(script("steady"))
    kafka.wait_members(app.other, 0)
    wait_one_version(host)
    assert.same({ "draining ", "queued ", "added " }, story(host, "other"))
    assert.same({ app.group }, list.pluck(host:status().workers[1].subscriptions, "group"))
    assert.equal(0, kafka.lag(app.other, app.third))
    assert.equal(member, kafka.members(app.group)[1].id)
  end)

  it("replaces interceptors and periodic hooks, and revives an unsubscribed group", function()
    local app = App.new()
    local function version(name)
      return ([[
        local VERSION = %q
        local sub = neap.subscribe { group = $group, topics = { $topic } }
        sub:on("*", function() sub:unsubscribe() end)
        neap.every("10ms", function() report { tick = VERSION } end)
        neap.intercept({ "committed" }, function()
          return function(ctx) report { committed = ctx.event.id, by = VERSION } end
        end)
      ]]):format(name)
    end
    local host, reload = run(app, version("old"))
    app:send(events.numbered(2))
    host:wait_status("it has unsubscribed", function(status)
      return status.workers[1].subscriptions[1].state == "stopped"
    end)
    host:wait_report { tick = "old" }

    reload(version("new"))
    host:wait_report { committed = "2", by = "new" }
    host:wait_report { tick = "new" }
    assert.same({ "1 old", "2 new" }, story(host, "committed"))
    assert.is_nil(table.concat(story(host, "tick")):find("new old"))
  end)

  it("drains an old version's handler when the host stops", function()
    local app = App.new()
    local host, reload = run(app, script("old"))
    app:send { { id = "1", subject = "go" } }
    host:wait_report { began = "1" }
    reload(script("new"))
    host:wait_report { started = "new" }

    host:send("sigterm")
    host:wait_log("draining")
    app:open("go")
    assert.equal(0, host:wait())
    assert.equal(1, app:committed())
    assert.same({ "new ", "old " }, list.sorted(story(host, "stopped")))
  end)
end)
