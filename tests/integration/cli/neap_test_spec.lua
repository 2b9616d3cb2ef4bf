-- `neap test` and neap.testing. Most tests here write a spec, which must then pass.

local kafka = require("support.kafka")
local neap = require("support.neap")
local scratch = require("support.scratch")
local uv = require("luv")

local HEAD = 'local neap = require "neap"\n'

-- Its handlers do what each event's type says.
local APP = HEAD
  .. [[
  local sub = neap.subscribe { group = "g", topics = { "in" }, max_attempts = 2, timeout = "2h" }
  sub:on("echo", function(event, ctx) ctx:emit("out", event) end)
  sub:on("relay", function(event, ctx) ctx:emit("in", { type = "echo", data = event.data }) end)
  sub:on("retry", function() return neap.retry { delay = "30s", reason = "busy" } end)
  sub:on("reject", function() return neap.reject("no good") end)
  sub:on("raise", function() error("broken") end)
  sub:on("sleep", function(event) neap.sleep(event.data) end)
  sub:on("cancel", function(event, ctx) ctx:cancel(event.data) end)
  sub:on("forever", function(event, ctx) ctx:emit("in", { type = "forever" }) end)
  sub:on("env", function(_, ctx) ctx:emit("out", { type = "t", data = os.getenv("COLOUR") }) end)
  sub:on("later", function(event, ctx)
    ctx:emit("out", { type = "due", delay = event.data.delay, schedule_id = event.data.id })
  end)
]]

local function test(files, options)
  return neap.command({ "test", scratch.folder(files) }, options)
end

local function spec_of(body)
  return HEAD
    .. 'local testing = require "neap.testing"\nit("holds", function()\n'
    .. body
    .. "\nend)"
end

local function passes(body, script, options)
  local result = test({ ["app.lua"] = script or APP, ["app_spec.lua"] = spec_of(body) }, options)
  assert.equal(0, result.code, result.output .. result.errors)
  assert.matches("1 success / 0 failures / 0 errors", result.output, 1, true)
  return result
end

describe("neap test", function()
  it("passes the billing example, and logs nothing below a warning", function()
    local result = neap.command({ "test", "scripts/billing" })
    assert.equal(0, result.code, result.output .. result.errors)
    assert.matches("5 successes / 0 failures / 0 errors", result.output, 1, true)
    assert.not_matches("invoice booked", result.errors)
    assert.matches(
      "invoice booked",
      neap.command({ "test", "scripts/billing", "--log-level", "info" }).errors
    )
  end)

  it("exits 1 for a spec that fails, names its line, and leaves no files", function()
    local temporary = scratch.folder()
    local result = test(
      { ["app.lua"] = APP, ["a_spec.lua"] = spec_of("testing.load()\nassert.equal(1, 2)") },
      { env = { TMPDIR = temporary } }
    )
    assert.equal(1, result.code)
    assert.matches("a_spec.lua:5: Expected objects to be equal", result.output, 1, true)
    assert.is_nil(uv.fs_scandir_next(uv.fs_scandir(temporary)))
  end)

  it("exits 1 for a spec that does not compile", function()
    local result = test { ["app.lua"] = APP, ["a_spec.lua"] = "\nit(" }
    assert.equal(1, result.code)
    assert.matches("a_spec.lua:2:", result.output, 1, true)
  end)

  it("exits 1 when a spec or a script exits with 0", function()
    assert.equal(1, test({ ["app.lua"] = APP, ["a_spec.lua"] = spec_of("os.exit(0)") }).code)
    assert.equal(
      1,
      test({ ["app.lua"] = "os.exit(0)", ["a_spec.lua"] = spec_of("testing.load()") }).code
    )
  end)

  it("exits 2 with no specs, no folder or no busted, and gives the remedy", function()
    local files = { ["app.lua"] = APP, ["a_spec.lua"] = spec_of("") }
    for remedy, result in pairs({
      ["ends in _spec.lua"] = test { ["app.lua"] = APP },
      ["name a folder"] = neap.command({ "test", scratch.folder() .. "/missing" }),
      ["test needs a DIR"] = neap.command({ "test" }),
      ["apt install lua-busted"] = test(
        files,
        { env = { LUA_PATH = scratch.folder() .. "/?.lua" } }
      ),
    }) do
      assert.equal(2, result.code, remedy)
      assert.matches(remedy, result.errors, 1, true)
    end
  end)

  it("runs specs in subfolders, with the folder's modules, neap's values and C modules", function()
    local result = test {
      ["app.lua"] = APP,
      ["lib/tax.lua"] = "return { rate = 20 }",
      ["lib/tax_spec.lua"] = spec_of('assert.equal(20, require("lib.tax").rate)'),
      ["a_spec.lua"] = spec_of([[
        assert.equal(neap.null, neap.json.decode("[null]")[1])
        assert.equal("directory", require("lfs").attributes("lib", "mode"))
      ]]),
    }
    assert.equal(0, result.code, result.output .. result.errors)
    assert.matches("2 successes", result.output)
  end)
end)

describe("neap.testing", function()
  it("returns the first attempt's disposition, and shows retries and dead letters", function()
    passes([[
      local app = testing.load()
      local start = app:now()
      assert.same({ kind = "ack" }, app:deliver("in", { type = "echo" }))
      assert.same({ kind = "reject", reason = "no good" }, app:deliver("in", { type = "reject" }))
      local retry = app:deliver("in", { type = "retry", id = "r", data = { n = 1 } })
      assert.same({ kind = "retry", reason = "busy", delay = 30 }, retry)

      local pending = app:scheduled()[1]
      assert.same({ "retry", "in", start + 30, 2, "r" },
        { pending.kind, pending.topic, pending.due, pending.attempt, pending.event.id })
      app:advance("29999ms")
      assert.equal(1, #app:dead_letters())
      app:advance("1ms")
      local first, second, third = unpack(app:dead_letters())
      assert.same({ "reject", "no good", 1 }, { first.disposition, first.reason, first.attempt })
      assert.same({ "dead_letter", 2, "g", "in", { n = 1 } },
        { second.disposition, second.attempt, second.group, second.topic, second.event.data })
      assert.is_nil(third)
      assert.same({}, app:scheduled())
      assert.matches("^app.lua:7: broken", app:deliver("in", { type = "raise" }).reason)
    ]])
  end)

  it("loops publishes back, and shows only the app's own, decoded", function()
    passes([[
      local app = testing.load()
      local data = { list = { 1, neap.null }, big = 9007199254740993LL }
      app:deliver("in", { type = "relay", data = data })
      app:deliver("in", { type = "echo", key = "k", headers = { h = "v" }, extensions = { n = 1 } })
      local first, second = unpack(app:published("out"))
      assert.equal(neap.null, first.data.list[2])
      assert.equal("9007199254740993", neap.str(first.data.big))
      assert.same({ "echo", "k", "v", 1 },
        { second.type, second.key, second.headers.h, second.extensions.n })
      assert.equal(1, #app:published("in"))
      assert.same({}, app:published("elsewhere"))
    ]])
  end)

  it("places keys as Kafka does", function()
    local topic = scratch.name("placed")
    local keys = { "a", "ab", "abc", "abcd", "abcde", "invoice-17", "größe", "0123456789ab" }
    local placed = {}
    for i, key in ipairs(keys) do
      local result =
        neap.command({ "publish", topic, "-b", kafka.BROKERS, "--type", "t", "--key", key })
      placed[i] = ("[%q] = %d"):format(key, assert(result.output:match('"partition":(%d+)')))
    end
    passes(([[
      local app = testing.load()
      for key, partition in pairs { %s } do
        app:deliver("in", { type = "echo", key = key })
        assert.equal(partition, table.remove(app:published("out")).partition)
      end
    ]]):format(table.concat(placed, ", ")))
  end)

  it("fires schedules exactly when due, after replacements and cancels", function()
    passes([[
      local app = testing.load()
      local start = app:now()
      for _, data in ipairs {
        { id = "far", delay = "400d" }, { id = "near", delay = "1h" },
        { id = "near", delay = "72h" }, { id = "gone", delay = "2h" },
      } do
        app:deliver("in", { type = "later", data = data })
      end
      app:deliver("in", { type = "cancel", data = "gone" })
      local near, far, none = unpack(app:scheduled())
      assert.same({ "near", "out", "schedule", start + 72 * 3600, "due" },
        { near.schedule_id, near.topic, near.kind, near.due, near.event.type })
      assert.equal("far", far.schedule_id)
      assert.is_nil(none)

      app:advance(400 * 86400 - 1)
      assert.equal(1, #app:published("out"))
      app:advance(1)
      assert.equal(2, #app:published("out"))
      assert.equal(start + 400 * 86400, app:now())

      assert.is_nil(app:deliver("in", { type = "echo", delay = "1m" }))
      assert.equal(app:now() + 60, app:scheduled()[1].due)
      app:advance("1m")
      assert.equal(3, #app:published("out"))
    ]])
  end)

  it("moves the clock for a handler that sleeps, up to its timeout", function()
    passes([[
      local app = testing.load()
      local start = app:now()
      assert.equal("ack", app:deliver("in", { type = "sleep", data = "1h" }).kind)
      assert.equal(start + 3600, app:now())
      assert.matches("timed out", app:deliver("in", { type = "sleep", data = "3h" }).reason)
      assert.equal(start + 3 * 3600, app:now())
    ]])
  end)

  it("gives a disposition for each group, whatever its start and way of retrying", function()
    passes(
      [[
      local app = testing.load()
      local a, b = app:deliver("in", { type = "t" })
      assert.same({ "retry", "reject" }, { a.kind, b.kind })
      app:advance("2s")
      assert.equal(2, app:published("out")[1].data)
    ]],
      HEAD
        .. [[
      neap.subscribe { group = "b", topics = { "in" }, start = "latest" }:on("t", function()
        return neap.reject()
      end)
      neap.subscribe { group = "a", topics = { "in" }, retry = "in_place" }:on("t", function(_, ctx)
        if ctx.attempt == 1 then return neap.retry() end
        ctx:emit("out", { type = "t", data = ctx.attempt })
      end)
    ]]
    )
  end)

  it("runs the hooks, and closes apps that the spec leaves open", function()
    local result = passes(
      [[
      local app = testing.load()
      assert.equal(1, #app:published("started"))
      app:advance("1h")
      assert.equal(6, #app:published("ticks"))
      assert.equal(app:now(), app:published("ticks")[6].data)
      app:close()
      assert.equal(1, #app:published("stopped"))
      assert.error_matches(function() app:advance(1) end, "closed; load another")
      for _ = 1, 3 do testing.load() end
    ]],
      HEAD
        .. [[
      neap.on_start(function() neap.publish("started", { type = "t" }) end)
      neap.every("10m", function() neap.publish("ticks", { type = "t", data = neap.now() }) end)
      neap.on_stop(function() neap.publish("stopped", { type = "t" }) print("goodbye") end)
    ]]
    )
    assert.equal(4, select(2, result.output:gsub("goodbye", "")))
  end)

  it("keeps each app's variables, records and clock to itself", function()
    passes(
      [[
      local red = testing.load { env = { COLOUR = "red" } }
      local unset = testing.load { env = { COLOUR = false } }
      local plain = testing.load()
      local start = plain:now()
      red:advance("1h")
      for _, app in ipairs { red, unset, plain } do
        app:deliver("in", { type = "env" })
        assert.equal(1, #app:published("out"))
        assert.equal("grey", os.getenv("COLOUR"))
      end
      assert.equal("red", red:published("out")[1].data)
      assert.is_nil(unset:published("out")[1].data)
      assert.equal("grey", plain:published("out")[1].data)
      assert.equal(start, plain:now())
    ]],
      APP,
      { env = { COLOUR = "grey" } }
    )
  end)

  it("raises a script's error with its file and line", function()
    passes(
      [[assert.same({ false, "app.lua:2: bad start" }, { pcall(testing.load) })]],
      '\nerror("bad start")'
    )
  end)

  it("refuses mistakes, and an app that never rests, with the remedy", function()
    passes([[
      local app = testing.load()
      for remedy, mistake in pairs {
        ['did you mean "env"'] = function() testing.load { evn = {} } end,
        ["env.PORT must be text"] = function() testing.load { env = { PORT = 80 } } end,
        ['reading the topic "inn"'] = function() app:deliver("inn", { type = "echo" }) end,
        ["needs a type"] = function() app:deliver("in", {}) end,
        ["no partition 9"] = function() app:deliver("in", { type = "echo", partition = 9 }) end,
        ["with a colon"] = function() app.advance("1s") end,
        ["the duration"] = function() app:advance("soon") end,
      } do
        assert.error_matches(mistake, remedy, 1, true)
      end
      local function loop() app:deliver("in", { type = "forever" }) end
      assert.error_matches(loop, "never comes to rest")
    ]])
  end)

  it("is refused outside a spec", function()
    local result =
      neap.command({ "check", scratch.folder { ["a.lua"] = 'require "neap.testing"' } })
    assert.equal(2, result.code)
    assert.matches("a.lua:1: neap.testing is for specs", result.errors, 1, true)
  end)
end)
