-- Commands that read a topic in which a producer's open transaction hides committed records.

local App = require("support.app")
local events = require("support.events")
local kafka = require("support.kafka")
local list = require("support.list")
local neap = require("support.neap")
local scratch = require("support.scratch")

local function spawn(...)
  return neap.spawn(list.join({ ... }, { "--brokers", kafka.BROKERS }))
end

local function letter(id, partition)
  return events.record { id = id, partition = partition }
end

local function ids(command)
  local found = list.pluck(command:reports(), "id")
  table.sort(found)
  return found
end

-- Returns a topic of dead letters, and the function that ends its transaction.
local function stage()
  local topic = kafka.create_topic(scratch.name("letters"), 2)
  kafka.produce(topic, { letter("before", 0), letter("beside", 1) })
  local finish = kafka.begin_transaction(topic, { letter("inside", 0) })
  kafka.produce(topic, { letter("behind", 0) })
  return topic, finish
end

local function assert_cut_short(command, topic, offset)
  command:wait_exit(1)
  local text = "partition 0 of %s is cut short at offset %d: a producer's transaction is still open"
  assert.matches(text:format(topic, offset), table.concat(command.stderr, "\n"), 1, true)
end

describe("behind an open transaction", function()
  it("neap dlq list waits for the outcome, and then lists the rest", function()
    for outcome, expected in pairs {
      commit = { "before", "behind", "beside", "inside" },
      abort = { "before", "behind", "beside" },
    } do
      local topic, finish = stage()
      local command = spawn("dlq", "list", topic, "--json")
      command:wait_for("it says that it waits", function()
        return (command.stderr[1] or ""):find("waiting for a producer's transaction", 1, true)
      end)
      finish(outcome)
      command:wait_exit(0)
      assert.same(expected, ids(command))
    end
  end)

  it("neap dlq list and replay do what they can and fail, and a later replay goes on", function()
    local topic, finish = stage()
    local out, schedules = kafka.create_topic(scratch.name("out")), scratch.name("schedules")
    local function replay()
      return spawn("dlq", "replay", topic, "--to", out, "--json", "--schedules-topic", schedules)
    end
    local none = spawn("dlq", "list", topic, "--id", "behind")
    for _, command in ipairs { spawn("dlq", "list", topic, "--json"), replay() } do
      assert_cut_short(command, topic, 1)
      assert.same({ "before", "beside" }, ids(command))
    end
    assert_cut_short(none, topic, 1)
    assert.not_matches("has no dead letters", table.concat(none.stderr))

    finish("abort")
    local again = replay()
    again:wait_exit(0)
    assert.same({ "behind" }, ids(again))
    assert.equal(3, #kafka.read(out))
  end)

  it("neap schedules fails, where it would not know of a schedule", function()
    local topic = kafka.create_topic(scratch.name("schedules"))
    local finish = kafka.begin_transaction(topic, { { key = "inside" } })
    kafka.produce(topic, { events.schedule("behind", "out", os.time() + 3600) })
    local flag = "--schedules-topic=" .. topic
    for _, command in ipairs {
      spawn("schedules", "list", flag),
      spawn("schedules", "show", "behind", flag),
    } do
      assert_cut_short(command, topic, 0)
    end
    finish("abort")
  end)

  it("neap state fails", function()
    local group = scratch.name("group")
    local topic = kafka.create_topic(group .. ".__state")
    local finish = kafka.begin_transaction(topic, { { key = "inside" } })
    assert_cut_short(spawn("state", "list", group), topic, 0)
    finish("abort")
  end)

  it("neap dlq replay sends nothing while its bookmarks may be hidden", function()
    local topic = kafka.create_topic(scratch.name("letters"))
    local out, schedules = kafka.create_topic(scratch.name("out")), scratch.name("schedules")
    local control = kafka.create_topic(schedules .. ".__control")
    kafka.produce(topic, { letter("a", 0) })
    local finish = kafka.begin_transaction(control, { { key = "inside" } })
    local command = spawn("dlq", "replay", topic, "--to", out, "--schedules-topic", schedules)
    assert_cut_short(command, control, 0)
    assert.same({}, kafka.read(out))
    finish("abort")
  end)

  it("neap lag counts what is hidden, and does not wait", function()
    local app = App.new()
    kafka.commit(app.group, app.topic, 0)
    local finish = kafka.begin_transaction(app.topic, { letter("inside", 0) })
    app:send { { id = "behind" } }
    local command = spawn("lag", app.group, "--json")
    command:wait_exit(0)
    assert.same({ { 2 }, {} }, { list.pluck(command:reports(), "lag"), command.stderr })
    finish("abort")
  end)
end)
