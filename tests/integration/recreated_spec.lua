-- Topics that are deleted and made again under a running host.

local App = require("support.app")
local events = require("support.events")
local kafka = require("support.kafka")
local uv = require("luv")

local SCRIPT = [[
  neap.subscribe { group = $group, topics = { $topic } }:on("*", function(event, ctx)
    report { id = event.id, type = event.type }
    ctx:emit($out, { type = "caused" })
  end)
]]

local function numbered(count, type)
  return events.numbered(count, function()
    return { type = type }
  end)
end

local function caught_up_host()
  local app = App.new()
  app:add_topic("out")
  local host = app:run(SCRIPT)
  app:send(numbered(10, "old"))
  app:wait_caught_up()
  return app, host
end

describe("a topic that is deleted and made again", function()
  it("is read from its start, when it is shorter and the host never saw it gone", function()
    local app, host = caught_up_host()
    local worker = host:status().workers[1].pid
    assert(uv.kill(worker, "sigstop"))
    kafka.delete_topic(app.topic)
    kafka.create_topic(app.topic)
    app:send(numbered(3, "new"))
    assert(uv.kill(worker, "sigcont"))
    host:wait_reports(3, { type = "new" })
    app:wait_caught_up()
  end)

  it("is read and committed after the group has let it go", function()
    local app, host = caught_up_host()
    kafka.delete_topic(app.topic)
    host:wait_log("partitions lost")
    kafka.create_topic(app.topic)
    app:send(numbered(3, "new"))
    host:wait_reports(3, { type = "new" })
    app:wait_caught_up()
  end)

  it("holds the commit of what is emitted to it, visibly, until it is back", function()
    local app, host = caught_up_host()
    kafka.delete_topic(app.out)
    app:send(numbered(3, "new"))
    host:wait_partition(app.topic, 0, "is held", function(entry)
      return entry.held_by
    end)
    kafka.create_topic(app.out)
    app:wait_caught_up()
    assert.equal(3, #kafka.read(app.out))
  end)
end)
