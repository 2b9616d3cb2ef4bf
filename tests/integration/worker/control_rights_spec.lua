-- Logins that can see the control topic, but may not do all that neap would like with it.

local App = require("support.app")
local kafka = require("support.kafka")
local list = require("support.list")
local neap = require("support.neap")
local scratch = require("support.scratch")
local secured = require("support.secured")
local tablex = require("pl.tablex")

local REPORT = [[
  neap.subscribe { group = $group, topics = $topic, retry = "in_place", dead_letter_topic = false }
    :on("*", function(event) report { id = event.id } end)
]]

describe("a login", function()
  local cluster

  setup(function()
    cluster = secured.start()
  end)

  -- An application whose topics exist, and a login with one right on each topic of the cluster.
  local function prepare(right)
    local app, user = App.new(), scratch.name("user")
    app:run(""):stop()
    kafka.set_password(user, "secret")
    kafka.allow(user, { right }, "TOPIC", "*")
    kafka.allow(user, { "READ" }, "GROUP", "*")
    return app, cluster:login("SASL_PLAINTEXT", "SCRAM-SHA-256", user, "secret")
  end

  local function command(app, login, args)
    tablex.insertvalues(args, { "--brokers", cluster.brokers.sasl })
    tablex.insertvalues(args, { "--schedules-topic", app.schedules })
    for name, value in pairs(login) do
      tablex.insertvalues(args, { "-X", name .. "=" .. value })
    end
    return neap.command(args)
  end

  it("that may write nowhere still runs handlers, and is told what it lacks", function()
    local app, login = prepare("READ")
    local flags = { brokers = cluster.brokers.sasl, role = "handlers" }
    local host = app:run(REPORT, { flags = flags, properties = login })
    app:send { { id = "a" } }
    host:wait_report { id = "a" }
    host:wait_log("running without the control topic", "warn")
    assert.equal(0, host:status().workers[1].restarts)
  end)

  it("that may not use transactions is told so, and goes on once it may", function()
    local app, login = prepare("ALL")
    local script = REPORT:gsub('retry = "in_place"', "exactly_once = true")
    local host =
      app:start(script, { flags = { brokers = cluster.brokers.sasl }, properties = login })
    app:send { { id = "a" } }
    local cause = host:wait_log("a transaction failed", "error").cause
    assert.matches(
      "needs Write on the transactional ids that begin with neap." .. app.group,
      cause,
      1,
      true
    )
    assert.same({}, host:reports())
    kafka.allow(login["sasl.username"], { "WRITE" }, "TRANSACTIONAL_ID", "*")
    host:wait_report { id = "a" }
    app:wait_caught_up()
  end)

  it("that may not read the events that wait lets none overtake them", function()
    local app, user = App.new(), scratch.name("user")
    local script = [[
      neap.subscribe { group = $group, topics = $topic, dead_letter_topic = false }
        :on("*", function(event)
          if event.id == "a1" and not os.getenv("MENDED") then
            return neap.retry { delay = 0.1, count = false }
          end
          report { id = event.id }
        end)
    ]]
    local first = app:run(script)
    app:send { { id = "a1", key = "a" } }
    app:wait_caught_up()
    first:stop()
    app:send { { id = "a2", key = "a" } }

    kafka.set_password(user, "secret")
    kafka.allow(user, { "READ", "WRITE" }, "TOPIC", app.topic)
    kafka.allow(user, { "READ" }, "GROUP", "*")
    local options = {
      flags = { brokers = cluster.brokers.sasl, role = "handlers" },
      properties = cluster:login("SASL_PLAINTEXT", "SCRAM-SHA-256", user, "secret"),
      env = { MENDED = "1" },
    }
    local host = app:start(script, options)
    assert.equal(1, host:wait_log("its waiting events cannot be read", "error").events)
    assert.same({}, host:reports())
    kafka.allow(user, { "READ", "WRITE" }, "TOPIC", app.group .. ".__state")
    assert.same({ "a1", "a2" }, list.pluck(host:wait_reports(2), "id"))
  end)

  it("that may read nowhere still publishes with a delay", function()
    local app, login = prepare("WRITE")
    local result = command(app, login, { "publish", app.topic, "--type=t", "--delay=1h" })
    assert.equal(0, result.code, result.errors)
    assert.not_matches("__control", result.errors)
    assert.equal(1, #kafka.read(app.schedules))
  end)
end)
