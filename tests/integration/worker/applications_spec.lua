-- Applications on one cluster keep their schedules apart. These use the default topics, and so a
-- broker of their own.

local App = require("support.app")
local Broker = require("support.broker")
local events = require("support.events")
local json = require("dkjson")
local kafka = require("support.kafka")
local list = require("support.list")
local neap = require("support.neap")
local scratch = require("support.scratch")
local tablex = require("pl.tablex")
local wait = require("support.wait")

local UNNAMED = "neap.schedules"

local REMINDERS = [[
  neap.subscribe { group = $group, retry = "durable", topics = { $topic } }
    :on("*", function(event, ctx)
    local id = "remind-" .. event.id
    if event.type == "cancel" then
      ctx:cancel(id)
    elseif event.type == "retry" then
      return ctx.attempt == 1 and neap.retry { delay = 0 } or report { retried = event.id }
    else
      local delay = event.type == "far" and "1h" or 0
      ctx:emit($out, { type = event.type, id = event.id, schedule_id = id, delay = delay })
    end
  end)
]]
local NAMED = "neap.app($name) " .. REMINDERS

local function new_app()
  local app = App.new()
  app.name = scratch.name("app")
  app:add_topic("out")
  return app
end

local function start(app, script, flags)
  local defaults = { ["schedules-topic"] = false, ["history-topic"] = false }
  return app:start(script, { flags = tablex.union(defaults, flags or {}) })
end

local function handle(app, batch)
  app:send(batch)
  app:wait_caught_up()
end

local function arrived(app)
  local seen = tablex.imap(function(record)
    local event = events.decode(record)
    return event.id .. " " .. event.type
  end, kafka.read(app.out))
  table.sort(seen)
  return seen
end

local function command(...)
  return neap.command({ ... }, { env = { NEAP_BROKERS = kafka.BROKERS } })
end

local function wait_none_pending(...)
  local args = { "schedules", "list", "--count", ... }
  wait.till("nothing is pending", function()
    local count = command(unpack(args)).output
    return count == "0", count
  end)
end

local function wait_outcomes(expected)
  wait.till("the default history has those outcomes", function()
    local found = {}
    for _, record in ipairs(kafka.read("neap.schedule_history")) do
      found[record.key] = expected[record.key] and kafka.header(record, "neap-outcome")
    end
    return tablex.deepcompare(expected, found), json.encode(found)
  end)
end

local function control_of(app)
  return ("neap.%s.schedules.__control"):format(app.name)
end

local function count_records(app, prefix)
  return #tablex.filter(kafka.read(control_of(app)), function(record)
    return record.key:find(prefix, 1, true) == 1
  end)
end

local function pass_a_day(app)
  local former = json.decode(list.where(kafka.read(control_of(app)), "key", "former")[1].value)
  former.since = former.since - 24 * 3600 * 1000
  kafka.produce(control_of(app), { { key = "former", value = json.encode(former) } })
end

describe("applications", function()
  setup(function()
    kafka.use(Broker.new():start().address)
  end)

  before_each(function()
    for _, topic in ipairs { UNNAMED, UNNAMED .. ".__control" } do
      if kafka.exists(topic) then
        kafka.delete_topic(topic)
      end
    end
  end)

  it("with names deliver all of their own, though their schedule ids are the same", function()
    local a, b = new_app(), new_app()
    local handlers = {
      start(a, NAMED, { role = "handlers" }),
      start(b, REMINDERS, { role = "handlers", app = b.name }),
    }
    handle(a, { { id = "1", type = "a" } })
    handle(b, { { id = "1", type = "b" }, { id = "2", type = "cancel" } })
    handle(a, { { id = "2", type = "a" } })
    handle(b, { { id = "2", type = "cancel" } })
    tablex.imap(handlers[1].stop, handlers)
    start(a, NAMED)
    start(b, "", { role = "scheduler", app = b.name })
    wait_none_pending("--app", a.name)
    wait_none_pending("--app", b.name)

    assert.same({ { "1 a", "2 a" }, { "1 b" } }, { arrived(a), arrived(b) })
    assert.equal(2, #kafka.read(("neap.%s.schedule_history"):format(a.name)))
    local control = kafka.describe(("neap.%s.schedules.__control"):format(a.name))
    assert.same({ 1, "compact" }, { control.partitions, control.config["cleanup.policy"] })
    assert.is_false(kafka.exists(UNNAMED))
  end)

  it("with no name are refused, once another has the default topic", function()
    local first, second = new_app(), new_app()
    start(first, REMINDERS):ready():stop()
    second:send { { id = "1", type = "t" } }
    local refused = start(second, REMINDERS, { workers = 2 })
    refused:wait_exit(2)
    assert.matches(
      ("with the group %s, uses the schedules topic neap.schedules"):format(first.group),
      table.concat(refused.stderr, "\n"),
      1,
      true
    )
    assert.matches('neap.app \\?"NAME', table.concat(refused.stderr, "\n"))
    assert.same({}, kafka.committed(second.group, second.topic))

    -- One group in common makes it the same application, and the option shares on purpose.
    first.added = scratch.name("added")
    local more = 'neap.subscribe { group = $added, topics = $topic }:on("*", function() end) '
    start(first, more .. REMINDERS):ready():stop()
    start(first, more):ready():stop()
    start(second, REMINDERS, { ["schedules-topic"] = UNNAMED }):ready():stop()
  end)

  it("with no name that start together leave the topic to one of them", function()
    local hosts = { start(new_app(), REMINDERS), start(new_app(), REMINDERS) }
    local loser = wait.till("one has exited", function()
      return not hosts[1]:running() and 1 or not hosts[2]:running() and 2
    end)
    hosts[loser]:wait_exit(2)
    hosts[3 - loser]:ready()
  end)

  it("that take a name finish, cancel and replace what was pending without it", function()
    local app, other = new_app(), new_app()
    local unnamed = start(app, REMINDERS, { role = "handlers" })
    handle(app, {
      { id = "kept", type = "old" },
      { id = "cancelled", type = "old" },
      { id = "replaced", type = "old" },
      { id = "failed", type = "retry" },
    })
    unnamed:stop()
    local named = start(app, NAMED, { role = "handlers" }):ready()
    local sharer = start(other, REMINDERS, { role = "handlers", ["schedules-topic"] = UNNAMED })
    handle(other, { { id = "theirs", type = "other" } })
    sharer:stop()
    handle(app, {
      { id = "cancelled", type = "cancel" },
      { id = "replaced", type = "new" },
      { id = "theirs", type = "cancel" },
    })
    named:stop()

    assert.matches("leave out %-%-app", command("schedules", "list", "--app", app.name).errors)
    assert.matches("cancelled", command("schedules", "show", "remind-cancelled").output)

    named = start(app, NAMED):ready()
    assert.equal(UNNAMED, named:status().workers[1].former_schedules_topic)
    named:wait_report { retried = "failed" }
    wait_none_pending()
    wait_none_pending("--app", app.name)
    assert.same({ "kept old", "replaced new" }, arrived(app))
    assert.same({ "theirs other" }, arrived(other))
  end)

  it("that take a name park what they displace of another's, and record their cancels", function()
    local app, other = new_app(), new_app()
    local unnamed = start(app, REMINDERS)
    handle(app, { { id = "own", type = "far" } })
    unnamed:stop()
    local sharer = start(other, REMINDERS, { ["schedules-topic"] = UNNAMED })
    handle(other, { { id = "shared", type = "far" } })
    sharer:stop()
    start(app, NAMED):ready()
    -- A scheduler records a cancel only if it has read its partition before that is written.
    for partition = 0, 1 do
      local probe = { key = "probe", value = "no schedule", partition = partition }
      kafka.produce(UNNAMED, { probe })
    end
    wait_outcomes { probe = "parked" }
    handle(app, { { id = "own", type = "cancel" }, { id = "shared", type = "far" } })
    wait_outcomes { ["remind-own"] = "cancelled", ["remind-shared"] = "replaced" }
    assert.equal(1, #list.where(kafka.read(UNNAMED .. ".__deadletter"), "key", "remind-shared"))
  end)

  it("with no groups that take a name host by host take over from the last scheduler", function()
    local app = new_app()
    local last = start(app, "", { role = "scheduler" }):ready()
    assert.equal(0, command("publish", app.out, "--type=t", "--id=1", "--delay=1h").code)
    local named = start(app, "neap.app($name)"):ready()
    assert.is_nil(named:status().workers[1].former_schedules_topic)
    last:stop()
    assert.equal(0, command("schedules", "reschedule", "1", "--delay=0s", "--wait=0s").code)
    wait_none_pending()
    assert.same({ "1 t" }, arrived(app))
  end)

  it("that take a name give the default topic up, a day on, once it has drained", function()
    local app = new_app()
    local unnamed = start(app, REMINDERS)
    handle(app, { { id = "1", type = "far" } })
    unnamed:stop()
    start(app, NAMED):ready():stop()
    pass_a_day(app)

    local named = start(app, NAMED):ready()
    wait.till("the empty partition is on record as drained", function()
      return count_records(app, "drained/") == 1
    end)
    assert.equal(UNNAMED, named:status().workers[1].former_schedules_topic)
    handle(app, { { id = "1", type = "cancel" } })
    named:wait_log("the former schedules topic has drained")

    local result = command("publish", app.out, "--type=t", "--delay=1s")
    assert.equal(2, result.code)
    assert.matches("give --app " .. app.name, result.errors, 1, true)
    start(new_app(), REMINDERS):ready()
  end)

  it("that take a name host by host wait for what the last host scheduled without it", function()
    local app = new_app()
    local last = start(app, REMINDERS):ready()
    start(app, NAMED, { role = "handlers" }):ready():stop()
    handle(app, { { id = "1", type = "far" } })
    last:stop()
    pass_a_day(app)

    -- With no scripts, it cannot tell the application's groups from those of another.
    local scheduler = start(app, "", { role = "scheduler", app = app.name }):ready()
    wait.till("the empty partition is on record as drained", function()
      return count_records(app, "drained/") > 0
    end)
    assert.equal(0, command("schedules", "reschedule", "remind-1", "--delay=0s").code)
    scheduler:wait_log("the former schedules topic has drained")
    assert.same({ "1 far" }, arrived(app))
    start(new_app(), REMINDERS):ready()
  end)

  it("that are new leave alone the default topic of another", function()
    local first, second = new_app(), new_app()
    local unnamed = start(first, REMINDERS, { role = "handlers" })
    handle(first, { { id = "1", type = "t" } })
    local named = start(second, NAMED):ready()
    handle(second, { { id = "1", type = "cancel" } })
    assert.is_nil(named:status().workers[1].former_schedules_topic)
    unnamed:stop()
    assert.equal("1", command("schedules", "list", "--count").output)
  end)

  it("keep their name through a reload, and refuse one that changes it", function()
    local app = new_app()
    local folder = app:folder(NAMED)
    local host = neap.run(folder, { flags = { ["schedules-topic"] = false } }):ready()
    scratch.write(folder .. "/main.lua", 'require("neap").app "another"')
    assert.matches("restart the host", host:wait_log("reload refused", "error").error)
  end)
end)

describe("neap.app", function()
  local function check(source, ...)
    return neap.command { "check", scratch.folder { ["a.lua"] = source }, ... }
  end

  it("shows in neap check, and takes only one name that a topic can have", function()
    assert.matches("app: billing\n", check('require("neap").app "billing"').output)
    assert.matches("app: b\n", check('require("neap").app "billing"', "--app", "b").output)
    assert.matches(
      "a.lua:1: neap.app: .*letters, digits",
      check('require("neap").app "a b"').errors
    )
    assert.matches("%-%-app: .*letters, digits", check("", "--app", "a/b").errors)
    local twice = 'local neap = require "neap"\nneap.app "a"\nneap.app "b"'
    assert.matches(
      'a.lua:3: the application is already named "a", at .*a.lua:2',
      check(twice).errors
    )
  end)
end)
