-- Reloads at awkward moments, and scripts whose old and new versions could trip each other up.

local App = require("support.app")
local events = require("support.events")
local kafka = require("support.kafka")
local neap = require("support.neap")
local scratch = require("support.scratch")
local utils = require("pl.utils")
local uv = require("luv")

-- Returns a host, and a function that gives it another script and waits for the switch.
local function start(app, script, flags)
  local dir = app:folder(script)
  flags = flags or {}
  flags["no-watch"], flags.role = true, "handlers"
  local host = neap.run(dir, { flags = flags })
  return host,
    function(new_script)
      local before = host:wait_status("the worker has reported", function(status)
        return status.workers[1] and (status.workers[1].versions or {})[1]
      end)
      local source = assert(utils.readfile(app:folder(new_script) .. "/main.lua"))
      scratch.write(dir .. "/main.lua", source)
      host:send("sighup")
      host:wait_status("the worker has switched", function(status)
        return status.workers[1].versions[1] ~= before
      end)
    end
end

-- `sub` is the subscription, and `is_started` says whether on_start has run.
local function script(version, rest)
  return ([[
    local VERSION, is_started = %q, false
    local sub = neap.subscribe { group = $group, topics = { $topic }, retry = "in_place" }
    neap.on_start(function()
      is_started = true
      report { started = VERSION }
    end)
  ]]):format(version) .. rest
end

local HANDLER = [[ sub:on("*", function(event) report { id = event.id, by = VERSION } end) ]]

describe("a reload", function()
  it("keeps a snapshot for a stalled worker, though the scripts have gone back", function()
    local app = App.new()
    local dir = app:folder(script("first", HANDLER))
    local host = neap.run(dir, { flags = { ["no-watch"] = true, role = "handlers" } }):ready()
    local pid = host:status().workers[1].pid
    assert(uv.kill(pid, "sigstop"))
    for count, version in ipairs { "second", "first" } do
      local source = assert(utils.readfile(app:folder(script(version, HANDLER)) .. "/main.lua"))
      scratch.write(dir .. "/main.lua", source)
      host:send("sighup")
      host:wait_status("the trial has passed", function(status)
        return status.scripts.reloads == count
      end)
    end
    assert(uv.kill(pid, "sigcont"))
    host:wait_for("the worker is back at the first version", function()
      return #host:reports { started = "first" } == 2
    end)
    assert.is_nil(host:status().scripts.error)
    assert.same({}, host:logs("reload refused"))
  end)

  it("keeps the old version's on_stop from unsubscribing the new version", function()
    local app = App.new()
    local tidy = HANDLER
      .. [[
      neap.on_stop(function()
        sub:unsubscribe()
        report { stopped = VERSION }
      end)
    ]]
    local host, reload = start(app, script("old", tidy))
    host:ready()
    reload(script("new", tidy))
    host:wait_report { stopped = "old" }
    assert.equal("running", host:status().workers[1].subscriptions[1].state)
    app:send { { id = "1" } }
    host:wait_report { id = "1", by = "new" }
  end)

  it("runs on_start before the new version's first event, under load", function()
    local app = App.new()
    local busy = [[
      local is_first = true
      sub:on("*", function()
        if is_first then report { first = VERSION, is_started = is_started } end
        is_first = false
        local till = os.clock() + 0.002
        while os.clock() < till do end
      end)
    ]]
    local host, reload = start(app, script("old", busy))
    host:ready()
    app:send(events.numbered(9000))
    host:wait_report { first = "old" }
    reload(script("new", busy))
    assert.is_true(host:wait_report({ first = "new" }).is_started)
  end)

  it("runs the hooks although a subscription that it adds never becomes ready", function()
    local app = App.new()
    app.missing = scratch.name("missing")
    local host, reload = start(app, script("old", HANDLER), { ["no-create-topics"] = true })
    host:ready()
    reload(script("new", HANDLER .. [[
      neap.subscribe { group = $missing, topics = { $missing } }:on("*", function() end)
      neap.every("10ms", function() report { tick = VERSION } end)
    ]]))
    host:wait_report { started = "new" }
    host:wait_report { tick = "new" }
    assert.equal(app.missing, host:wait_log("is not ready", "warn").group)
  end)

  it("mends a start-up that was waiting for a missing topic", function()
    local app = App.new()
    app.missing = scratch.name("missing")
    local wrong = [[neap.subscribe { group = $group, topics = { $missing } }:on("*", print)]]
    local host, reload = start(app, wrong, { ["no-create-topics"] = true })
    reload(script("new", HANDLER))
    host:ready():wait_report { started = "new" }
  end)

  it("ends an on_start that never would, and repeats nothing over many versions", function()
    local app = App.new()
    local endless = HANDLER .. [[ neap.on_start(function() await("never") end) ]]
    local host, reload = start(app, script("0", endless))
    host:ready()
    for version = 1, 5 do
      app:send { { id = tostring(version) } }
      reload(script(tostring(version), endless))
    end
    kafka.wait_caught_up(app.group, app.topic)
    host:wait_status("the old versions are gone", function(status)
      return #status.workers[1].versions == 1
    end)
    for id = 1, 5 do
      assert.equal(1, #host:wait_reports(1, { id = tostring(id) }))
    end
  end)
end)

describe("neap test", function()
  local MAIN = [[require("neap").subscribe { group = "g", topics = { "t" } }:on("*", print)]]

  it("does not pass a run in which no test ran", function()
    local dir = scratch.folder { ["main.lua"] = MAIN, ["a_spec.lua"] = "describe('it', print)" }
    local result = neap.command { "test", dir }
    assert.equal(2, result.code)
    assert.matches("no test ran", result.errors)
  end)

  it("lets a spec use a cache and the bus, as a module that it requires may", function()
    local dir = scratch.folder {
      ["main.lua"] = MAIN,
      ["a_spec.lua"] = [[
        local neap = require "neap"
        it("caches", function()
          local cache = neap.cache("prices")
          cache:set("a", 1)
          assert.equal(1, cache:get("a"))
          neap.bus.publish("key", 1)
        end)
      ]],
    }
    local result = neap.command { "test", dir }
    assert.equal(0, result.code, result.output)
  end)
end)
