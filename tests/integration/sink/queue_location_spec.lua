-- Where a store-and-forward queue may be, given that it is the only copy of committed records.

local App = require("support.app")
local events = require("support.events")
local kafka = require("support.kafka")
local neap = require("support.neap")
local scratch = require("support.scratch")
local utils = require("pl.utils")
local uv = require("luv")

local SCRIPT = [[
  local out = neap.sink {
    name = $name, topic = $out, brokers = $far,
    store_and_forward = $path ~= "none" and { path = $path ~= "" and $path or nil },
  }
  neap.subscribe { group = $group, topics = { $topic } }:on("*", function(event, ctx)
    ctx:emit(out, event)
  end)
]]

describe("a store-and-forward queue", function()
  local app

  before_each(function()
    app = App.new()
    app:add_topic("out")
    app.name, app.path, app.far = "out", "", "127.0.0.1:" .. scratch.port()
    app:send { { id = "a" } }
  end)

  local function start(state_dir, env)
    return app:start(
      SCRIPT,
      { flags = { ["state-dir"] = state_dir, role = "handlers" }, env = env }
    )
  end

  -- Returns what a host says as it exits with 2, having committed nothing.
  local function refusal(state_dir, env)
    local committed = app:committed()
    local host = start(state_dir, env)
    host:wait_for("it exits, or commits", function()
      return not host:running() or app:committed() > committed
    end)
    assert.equal(committed, app:committed(), "the host committed a record")
    host:wait_exit(2)
    return table.concat(host.stderr, "\n")
  end

  local function queue_the_event(state_dir)
    local host = start(state_dir)
    app:wait_caught_up()
    host:stop()
    app.far = kafka.BROKERS
  end

  local function assert_delivered()
    assert.same({ "a" }, events.ids(kafka.wait_records(app.out, 1)))
  end

  it("is refused in a folder that nobody chose", function()
    assert.matches("main.lua:1: store_and_forward needs a folder.*set %-%-state%-dir", refusal())
  end)

  it("is refused in an image's default folder, with the way to choose it", function()
    local folder = scratch.disk_folder()
    local said = refusal(nil, { NEAP_DEFAULT_STATE_DIR = folder })
    assert.matches("set NEAP_STATE_DIR=" .. folder, said, 1, true)
  end)

  it("is refused on a tmpfs, however it gets there", function()
    local memory, disk = scratch.folder(nil, "/dev/shm"), scratch.disk_folder()
    assert.matches("is in memory.*point %-%-state%-dir at a disk", refusal(memory))
    assert(uv.fs_symlink(memory, disk .. "/link"))
    for _, path in ipairs { memory .. "/not/made/yet", disk .. "/link/queue" } do
      app.path = path
      assert.matches("is in memory.*point its path at a disk", refusal(disk))
    end
  end)

  it("is refused in a reload that adds it to a host with no folder", function()
    app.path = "none"
    local host = start():ready()
    app.path = ""
    scratch.write(host.argv[3] .. "/main.lua", utils.readfile(app:folder(SCRIPT) .. "/main.lua"))
    assert.matches("needs a folder", host:wait_log("reload refused", "error").error)
    assert.equal(0, app:committed())
    host:kill() -- It would wait for the sink's cluster.
  end)

  it("outlasts a clean stop in a path of its own, with no --state-dir", function()
    app.path = scratch.disk_folder()
    queue_the_event()
    start()
    assert_delivered()
  end)

  it("is not left behind with records in it when its sink is renamed", function()
    local state = scratch.disk_folder()
    queue_the_event(state)
    app:send { { id = "b" } }
    app.name = "renamed"
    local said = refusal(state)
    assert.matches(state .. "/queues/out holds 1 unsent record ", said, 1, true)

    app.path = said:match('path = "(.-)"')
    local host = start(state)
    assert.same({ "a", "b" }, events.ids(kafka.wait_records(app.out, 2)))
    host:wait_log("has been replayed")
    host:stop()
    app.path = ""
    start(state):ready() -- An empty queue is in nobody's way.
  end)

  it("is not left behind in an image's default folder when another is chosen", function()
    local default = scratch.disk_folder()
    local env = { NEAP_DEFAULT_STATE_DIR = default }
    queue_the_event(default)
    app:send { { id = "b" } }
    assert.matches(default .. "/queues/out holds 1", refusal(scratch.disk_folder(), env), 1, true)
    start(default, env)
    assert.same({ "a", "b" }, events.ids(kafka.wait_records(app.out, 2)))
  end)

  it("needs no folder under neap check and neap dev", function()
    local folder = app:folder(SCRIPT)
    assert.equal(0, neap.command({ "check", folder }).code)
    neap.dev(folder):ready()
  end)
end)
