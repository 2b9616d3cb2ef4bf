-- The small functions of the `neap` module, and a script's life from on_start to on_stop.

local App = require("support.app")
local events = require("support.events")
local json = require("dkjson")
local kafka = require("support.kafka")
local list = require("support.list")
local scratch = require("support.scratch")
local tablex = require("pl.tablex")
local wait = require("support.wait")

describe("in a handler", function()
  local app, host

  -- Each event's data is Lua to run there.
  lazy_setup(function()
    app = App.new()
    host = app:run [[
      local memory = {}
      local sub = neap.subscribe { group = $group, topics = { $topic } }
      sub:on("filler", function(event) assert(event.data) end)
      sub:on("test", function(event, ctx)
        local code = "local neap, event, ctx, memory = ...; " .. event.data
        local chunk = assert(loadstring(code, "@chunk.lua"))
        report { id = event.id, results = { pcall(chunk, neap, event, ctx, memory) } }
      end)
    ]]
  end)

  local function protected(code, fields)
    local id = scratch.name("chunk")
    app:send { tablex.union({ id = id, data = code }, fields or {}) }
    return host:wait_report({ id = id }).results, id
  end

  local function evaluate(code, fields)
    local results = protected(code, fields)
    assert(table.remove(results, 1), results[1])
    return results
  end

  local function failure(code)
    local results = protected(code)
    assert.is_false(results[1])
    return results[2]
  end

  it("neap.log writes a structured line with the event's id, at or above --log-level", function()
    local _, id = protected [[
      for _, level in ipairs { "debug", "info", "warn", "error" } do
        neap.log[level]('said "%s"\n' .. level, { amount = 12, tags = { "a" } })
      end
    ]]
    local entry = host:wait_log('said "%s"\nerror')
    assert.same({ "info", "warn", "error" }, list.pluck(host:logs("said"), "level"))
    assert.same({ 12, { "a" } }, { entry.amount, entry.tags })
    assert.is_string(entry.time)
    assert.is_not_nil(entry.worker)
    assert.is_not_nil(list.tally(tablex.values(entry))[id])
  end)

  it("print writes a line to standard output", function()
    evaluate [[print("plain", 1, nil)]]
    assert.is_not_nil(tablex.find(host.stdout, "plain\t1\tnil"))
  end)

  it("neap.sleep takes seconds or a duration, and does not return early", function()
    local slept = evaluate [[
      local start = neap.now()
      neap.sleep(0.1)
      neap.sleep("150ms")
      return neap.now() - start
    ]]
    assert.is_true(slept[1] >= 0.25, tostring(slept[1]))
  end)

  it("neap.sleep refuses what is no duration, at the caller's line", function()
    assert.matches("^chunk%.lua:1: .*soon", failure([[neap.sleep("soon")]]))
    assert.matches("^chunk%.lua:1: .*%-1", failure([[neap.sleep(-1)]]))
  end)

  it("neap.sleep says why it cannot wait inside gsub", function()
    assert.matches("gsub", failure([[string.gsub("a", ".", function() neap.sleep(0.01) end)]]))
  end)

  it("neap.now is the Unix time", function()
    local before = wait.now()
    local now = evaluate("return neap.now()")[1]
    assert.is_true(before - 0.001 <= now and now <= wait.now())
  end)

  it("neap.uuid gives a new UUID each time", function()
    local ids = evaluate("local ids = {} for n = 1, 100 do ids[n] = neap.uuid() end return ids")[1]
    assert.equal(100, tablex.size(list.tally(ids)))
    for _, id in ipairs(ids) do
      assert.equal("xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx", (id:gsub("[0-9a-f]", "x")))
      assert.matches("[89ab]", id:sub(20, 20))
    end
  end)

  it("neap.str keeps every digit", function()
    assert.same(
      { "123456789012345", "9007199254740992", "0.30000000000000004", "9007199254740993", "text" },
      evaluate [[
        return neap.str(123456789012345), neap.str(2 ^ 53), neap.str(0.1 + 0.2),
          neap.str(neap.json.decode("9007199254740993")), neap.str("text")
      ]]
    )
  end)

  it("neap.coalesce passes over nil and null, but not false", function()
    assert.same(
      { "b", "b", false, 0 },
      evaluate [[
      return neap.coalesce(nil, "b"), neap.coalesce(neap.null, "b"), neap.coalesce(false, "b"),
        neap.coalesce(0, "b")
    ]]
    )
  end)

  it("neap.json keeps nulls and empty containers", function()
    assert.same(
      { '[[],{},{"a":null},[1,null,2]]', true },
      evaluate [=[
      local value = neap.json.decode('[[],{},{"a":null},[1,null,2]]')
      return neap.json.encode(value), neap.json.is_null(value[3], "a")
    ]=]
    )
  end)

  it("neap.json refuses what it cannot represent, and names the cause", function()
    assert.matches("JSON", failure([[assert(neap.json.decode('{"a":'))]]))
    assert.matches("128", failure([[assert(neap.json.decode(("["):rep(200) .. ("]"):rep(200)))]]))
    assert.matches("function", failure("assert(neap.json.encode({ print }))"))
    assert.is_string(failure("local loop = {} loop.self = loop assert(neap.json.encode(loop))"))
  end)

  it("an event and its context stay readable after their handler has returned", function()
    local code = "memory.event, memory.ctx = event, ctx"
    evaluate(code, { subject = "kept", region = "eu", key = "k", headers = { { "tenant", "t" } } })
    app:send(events.numbered(2000, function()
      return { type = "filler", data = ("x"):rep(200) }
    end))
    app:wait_caught_up()
    assert.same(
      { "kept", "eu", '"' .. code .. '"', "k", "t" },
      evaluate [[
      collectgarbage()
      event, ctx = memory.event, memory.ctx
      return event.subject, event.extensions.region, event.raw, ctx.key, ctx.headers.tenant
    ]]
    )
  end)

  it("a context kept after its handler refuses to emit", function()
    evaluate("memory.ctx = ctx")
    assert.matches("^chunk%.lua:1: .*handler", failure([[memory.ctx:emit("late", { type = "t" })]]))
  end)
end)

describe("a script's life", function()
  it("runs on_start when ready, every until the stop, and on_stop after the drain", function()
    local app = App.new()
    app:add_topic("out")
    local host = app:run [[
      neap.subscribe { group = $group, topics = { $topic }, start = "latest" }:on("*", function()
        report { step = "handling" }
        await("signalled")
        neap.sleep(0.3)
        report { step = "handled" }
      end)
      neap.on_start(function()
        report { step = "start" }
        assert(neap.publish($topic, { type = "hello" }))
      end)
      local ticks = 0
      neap.every("50ms", function()
        ticks = ticks + 1
        report { step = "tick" }
        if ticks == 1 then error("a bad tick") end
      end)
      neap.on_stop(function()
        report { step = "stopping" }
        neap.sleep(0.2)
        assert(neap.publish($out, { type = "goodbye", id = "goodbye" }))
      end)
    ]]
    host:wait_report { step = "handling" }
    host:wait_reports(3, { step = "tick" })
    assert.matches("a bad tick", json.encode(host:logs(nil, "error")))
    host:send("sigterm")
    app:open("signalled")
    host:wait_exit(0)

    local steps = list.pluck(host:reports(), "step")
    assert.equal("stopping", steps[#steps])
    assert.same(
      { "start", "handling", "handled", "stopping" },
      tablex.filter(steps, function(step)
        return step ~= "tick"
      end)
    )
    assert.same({ "goodbye" }, events.ids(kafka.read(app.out)))
  end)

  it("ends with neap.stop, which drains every worker and sets the exit status", function()
    local app = App.new()
    app:send { { id = "last" } }
    local host = app:start(
      [[
        neap.subscribe { group = $group, topics = { $topic } }:on("*", function()
          neap.stop(3)
          neap.sleep(0.2)
        end)
      ]],
      { flags = { workers = 2 } }
    )
    host:wait_exit(3)
    assert.equal(1, app:committed())
  end)

  it("may have no subscription at all", function()
    local app = App.new()
    app
      :start([[
      neap.on_start(function()
        assert(neap.publish($topic, { type = "once", id = "once" }))
        neap.stop()
      end)
    ]])
      :wait_exit(0)
    assert.same({ "once" }, events.ids(kafka.read(app.topic)))
  end)
end)
