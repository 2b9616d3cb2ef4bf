-- Today's binary takes over from the last release. Each test has a broker of its own, so that the
-- hosts can run with the default topics.

local App = require("support.app")
local Broker = require("support.broker")
local events = require("support.events")
local json = require("dkjson")
local kafka = require("support.kafka")
local list = require("support.list")
local neap = require("support.neap")
local release = require("support.release")
local scratch = require("support.scratch")
local tablex = require("pl.tablex")
local wait = require("support.wait")

local RELEASE = "79b3ea9"
local PARTITIONS = 4

-- Whatever is finished leaves one record in `out`, whose id says what it was.
local SCRIPT = [[
  local function done(ctx, id, options)
    ctx:emit($out, { type = "done", id = id, subject = os.getenv("VERSION") }, options)
  end
  local sub = neap.subscribe { group = $group, topics = { $topic } }
  sub:on("plain", function(event, ctx) done(ctx, event.id) end)
  sub:on("delay", function(event, ctx) done(ctx, event.id, { delay = event.data }) end)
  sub:on("forward", function(event, ctx) ctx:emit($out, event, { delay = event.data }) end)
  sub:on("cancel", function(event, ctx) ctx:cancel(event.data) end)
  sub:on("flaky", function(event, ctx)
    if ctx.attempt < 3 then return neap.retry { delay = event.data } end
    done(ctx, event.id .. "/" .. ctx.attempt)
  end)
  sub:on("broken", function(event, ctx)
    if not os.rename($gates .. event.id, $gates .. event.id) then return neap.reject("broken") end
    done(ctx, event.id)
  end)
]]

local WITH_STATE = SCRIPT
  .. [[
  local far = neap.sink { name = "far", topic = $out, brokers = $far, store_and_forward = {} }
  sub:on("store", function(event, ctx) ctx:emit(far, event) end)
  neap.subscribe { group = $latest_group, topics = { $ticks }, start = "latest" }
    :on("*", function(event, ctx) done(ctx, event.id) end)
]]

describe("an upgrade", function()
  local programs, app

  lazy_setup(function()
    programs = { old = release.binary(RELEASE), new = neap.BINARY }
  end)

  local function new_app()
    kafka.use(Broker.new():start().address)
    app = App.new { partitions = PARTITIONS }
    app.schedules, app.history = false, false
    app:add_topic("out", PARTITIONS)
  end

  local function start(version, script, flags)
    flags = tablex.union({ partitions = false }, flags or {})
    return app:start(
      script,
      { program = programs[version], flags = flags, env = { VERSION = version } }
    )
  end

  -- Returns the rows that it prints.
  local function command(version, ...)
    local args = list.join({ ... }, { "--brokers", kafka.BROKERS })
    local result = neap.command(args, { program = programs[version] })
    assert.equal(0, result.code, result.errors)
    return tablex.imap(function(line)
      return json.decode(line) or line
    end, result.stdout)
  end

  -- A forward's schedule id ends with its event's.
  local function pending(version, ...)
    return list.sorted(tablex.imap(function(row)
      return row.kind == "retry" and "a retry" or row.id:match("[^/]*$")
    end, command(version, "schedules", "list", "--json", ...)))
  end

  local function finished()
    return list.tally(events.ids(kafka.read(app.out)))
  end

  local function wait_finished(ids)
    wait.till("every event is finished", function()
      local found = finished()
      for _, id in ipairs(ids) do
        if not found[id] then
          return false, "no " .. id
        end
      end
      return true
    end, 180)
  end

  local function wait_nothing_pending(...)
    local flags = { ... }
    wait.till("no schedule is pending", function()
      local ids = pending("new", unpack(flags))
      return #ids == 0, table.concat(ids, " ")
    end)
    kafka.wait_caught_up(app.retry_group, app.retry_topic)
  end

  -- Each event is { type, id, data }. They share a key, and so keep their order.
  local function send(...)
    app:send(tablex.imap(function(event)
      return { type = event[1], id = event[2], data = event[3], key = "k" }
    end, { ... }))
    app:wait_caught_up()
  end

  local function tick(id, partition)
    app:send({ { id = id, partition = partition } }, app.ticks)
  end

  -- Leaves work of every kind unfinished, beside work that must not be done again.
  local function run_release(state)
    tick("before the first start", 0)
    local host = start("old", WITH_STATE, { ["state-dir"] = state }):ready()
    tick("tick", 0)
    send(
      { "plain", "plain" },
      { "delay", "delivered", 0 },
      { "flaky", "retried", 0 },
      { "delay", "distant", "1d" },
      { "delay", "cancelled later", "1d" },
      { "broken", "replayed" },
      { "broken", "dead" },
      { "store", "stored 1" },
      { "store", "stored 2" }
    )
    app:open("replayed")
    command("old", "dlq", "replay", app.dead_letter_topic, "--id", "replayed")
    wait_finished { "tick", "plain", "delivered", "retried/3", "replayed" }
    host:stop()

    -- With no scheduler, these stay pending however slow the machine is.
    host = start("old", WITH_STATE, { ["state-dir"] = state, role = "handlers" }):ready()
    send(
      { "delay", "delayed", 1 },
      { "forward", "forwarded", 1 },
      { "delay", "cancelled", 1 },
      { "cancel", "cancel", "cancelled" },
      { "flaky", "flaky", 1 }
    )
    host:stop()
    assert.same({ "a retry", "cancelled later", "delayed", "distant", "forwarded" }, pending("old"))
    assert.equal(5, tablex.size(finished()))
  end

  local function finish_what_the_release_left(name)
    new_app()
    app.latest_group, app.far = scratch.name("latest"), "127.0.0.1:" .. scratch.port()
    app:add_topic("ticks", 2)
    local state = scratch.disk_folder()
    run_release(state)
    tick("between, after a commit", 0)
    tick("between, in an unused partition", 1)
    app:send { { type = "plain", id = "between" } }

    app.far = kafka.BROKERS
    local naming = name and ("neap.app %q;"):format(name) or ""
    local host = start("new", naming .. WITH_STATE, { ["state-dir"] = state }):ready()
    send({ "cancel", "cancel", "cancelled later" }, { "delay", "new", 0 })
    app:open("dead")
    local flags = name and { "--app", name } or {}
    command("new", "dlq", "replay", app.dead_letter_topic, unpack(flags))
    command("new", "schedules", "reschedule", "distant", "--delay", "0s")

    local expected = list.join(
      { "tick", "plain", "delivered", "retried/3", "replayed" },
      { "delayed", "forwarded", "flaky/3", "distant", "dead", "stored 1", "stored 2" },
      { "between", "between, after a commit", "between, in an unused partition", "new" }
    )
    wait_finished(expected)
    wait_nothing_pending()
    wait_nothing_pending(unpack(flags))
    host:stop()
    assert.same(list.tally(expected), finished())
    assert.equal(2, #kafka.read(app.dead_letter_topic))
    assert.same({}, host:logs(nil, "error"))
  end

  it("finishes all that the release left, and repeats none of it", function()
    finish_what_the_release_left()
  end)

  it("does so too when the application takes a name", function()
    finish_what_the_release_left("billing")
  end)

  it("can roll through a group under traffic, with both versions at work", function()
    new_app()
    local expected, wave = {}, 0
    local function send_wave()
      wave = wave + 1
      local batch = {}
      for partition = 0, PARTITIONS - 1 do
        local function add(kind, name, data, result)
          local id = ("%s-%d-%d"):format(name, wave, partition)
          table.insert(
            batch,
            { type = kind, id = id, data = data, key = id, partition = partition }
          )
          expected[#expected + 1] = result and id .. result
        end
        add("plain", "plain", nil, "")
        add("delay", "delay", 2, "")
        add("forward", "forward", 1, "")
        add("flaky", "flaky", 0.5, "/3")
        add("delay", "doomed", "1d")
        add("cancel", "cancel", ("doomed-%d-%d"):format(wave - 5, partition))
      end
      app:send(batch)
    end
    local function under_traffic(what, condition)
      wait.till(what, function()
        send_wave()
        return condition()
      end, 180)
    end

    -- Until a whole wave has been handled by just these versions, and its delays have run out.
    local function work(...)
      local versions, first = list.tally { ... }, wave + 1
      under_traffic("a wave is finished by " .. table.concat({ ... }, " and "), function()
        local seen = {}
        for _, event in ipairs(tablex.imap(events.decode, kafka.read(app.out))) do
          local number = tonumber(event.id:match("^delay%-(%d+)"))
          if number and number >= first then
            seen[event.subject] = 1
          end
        end
        return tablex.deepcompare(versions, seen)
      end)
    end
    local function join(version)
      local host = start(version, SCRIPT)
      under_traffic("the host is ready", function()
        return host:get("/readyz") == 200
      end)
      return host
    end
    local function leave(host)
      host:send("sigterm")
      under_traffic("the host has stopped", function()
        return not host:running()
      end)
      host:wait_exit(0)
    end

    local hosts = { join("old"), join("old") }
    work("old")
    hosts[3] = join("new")
    work("old", "new")
    leave(hosts[1])
    work("old", "new")
    hosts[4] = join("new")
    leave(hosts[2])
    work("new")

    local last_cancels = {}
    for number = wave - 4, wave do
      for partition = 0, PARTITIONS - 1 do
        local id = ("doomed-%d-%d"):format(number, partition)
        table.insert(last_cancels, { type = "cancel", id = id, data = id, partition = partition })
      end
    end
    app:send(last_cancels)
    app:wait_caught_up()
    wait_finished(expected)
    wait_nothing_pending()
    hosts[3]:stop()
    hosts[4]:stop()
    assert.same(list.tally(expected), finished())
    assert.same({}, kafka.read(app.dead_letter_topic))
    for _, host in ipairs(hosts) do
      assert.same({}, host:logs(nil, "error"))
    end
  end)
end)
