-- A worker that has lost its partition may still write waiting events to the state log. Here its
-- writes are copies of records that the log had before.
local App = require("support.app")
local kafka = require("support.kafka")
local list = require("support.list")

-- An event fails until the gate that is named for its type is open.
local SCRIPT = [[
  neap.subscribe {
    group = $group, topics = { $topic }, ordering = "key", max_attempts = false,
    backoff = { min = 0.2, max = 0.2 }, breaker = false,
  }:on("*", function(event, ctx)
    local gate = $gates .. event.type
    if event.type ~= "good" and not os.rename(gate, gate) then return neap.retry() end
    report { done = true, id = event.id, key = ctx.key }
  end)
]]

local function send(app, ...)
  local batch = {}
  for index, text in ipairs { ... } do
    local key, number, kind = text:match("^(%a+)(%d) ?(%a*)$")
    batch[index] = { id = key .. number, key = key, type = kind ~= "" and kind or "good" }
  end
  app:send(batch)
  app:wait_caught_up()
end

local function done(host, key)
  return list.pluck(host:reports { done = true, key = key }, "id")
end

-- The last record of each key that has not been removed.
local function read_log(app)
  local last, records = {}, {}
  for _, record in ipairs(kafka.read(app.group .. ".__state")) do
    last[record.key] = record.value
  end
  for key, value in pairs(last) do
    records[#records + 1] = { key = key, value = value, partition = 0 }
  end
  return records
end

describe("a former owner's late write", function()
  it("is removed by the next owner, and what still waits is not", function()
    local app = App.new()
    local first = app:run(SCRIPT)
    send(app, "c1 later", "a1 soon", "a2", "b1 soon", "c2")
    local late = read_log(app)
    app:open("soon")
    app:wait_waiting(first, 2)
    send(app, "a3", "b2", "b3 later")
    first:stop()
    kafka.produce(app.group .. ".__state", late)

    local second = app:run(SCRIPT)
    send(app, "a4")
    app:open("later")
    app:wait_waiting(second, 0)
    assert.same({ "a4" }, done(second, "a"))
    assert.same({ "b3" }, done(second, "b"))
    assert.same({ "c1", "c2" }, done(second, "c"))
    assert.equal(3, second:wait_log("written late").events)
    second:wait_for("an empty log", function()
      return #read_log(app) == 0
    end)
  end)

  it("is removed by an owner that had found the log empty", function()
    local app = App.new()
    local first = app:run(SCRIPT)
    send(app, "a1 soon")
    local late = read_log(app)
    first:stop()
    kafka.delete_topic(app.group .. ".__state")
    kafka.create_topic(app.group .. ".__state", 1, { ["cleanup.policy"] = "compact" })

    app:open("soon")
    local second = app:run(SCRIPT)
    send(app, "a2")
    kafka.produce(app.group .. ".__state", late)
    send(app, "b1 later", "a3")
    assert.same({ "a2", "a3" }, done(second))
  end)

  it("is not suspected in events that the last commit says nothing of", function()
    local app = App.new()
    local first = app:run(SCRIPT)
    send(app, "a1 later")
    first:stop()
    local metadata = kafka.commit_metadata(app.group, app.topic)
    local second = app:run(SCRIPT)
    send(app, "b1 later")
    second:stop()

    kafka.commit(app.group, app.topic, 2, metadata) -- As a tool that moves a commit may leave it.
    app:open("later")
    local third = app:run(SCRIPT)
    third:wait_report { done = true, id = "a1" }
    third:wait_report { done = true, id = "b1" }
  end)

  it("still runs if its event came from an earlier topic of that name", function()
    local app = App.new()
    local first = app:run(SCRIPT)
    send(app, "a1 soon")
    local late = read_log(app)
    app:open("soon")
    app:wait_waiting(first, 0)
    first:stop()
    late[1].key = late[1].key:gsub("^(w/[^/]+/)[^/]+", "%1another-id")
    kafka.produce(app.group .. ".__state", late)
    app:run(SCRIPT):wait_report { done = true, id = "a1" }
  end)

  it("is not suspected when more keys wait than a commit can list", function()
    local app = App.new()
    local first = app:run(SCRIPT)
    send(app, "a1 later")
    local batch = {}
    for index = 1, 300 do
      batch[index] = { id = "1", key = "k" .. index, type = "later" }
    end
    app:send(batch)
    app:wait_caught_up()
    first:stop()

    app:open("later")
    local second = app:run(SCRIPT)
    second:wait_for("every event", function()
      return #done(second) == 301
    end)
  end)
end)
