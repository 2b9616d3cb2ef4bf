-- neap.cache and neap.bus: what a worker's handlers share, and keep across a reload.

local App = require("support.app")
local scratch = require("support.scratch")

describe("in one worker", function()
  local app, host

  -- Each event's data is Lua to run there.
  setup(function()
    app = App.new()
    host = app:run [[
      neap.cache("top"):set("set", "while loading")
      local memory = {}
      local function run(event)
        local code = "local neap, memory, report = ...; " .. event.data
        local chunk = assert(loadstring(code, "@chunk.lua"))
        report { id = event.id, results = { pcall(chunk, neap, memory, report) } }
      end
      neap.subscribe { group = $group, topics = { $topic }, ordering = "none" }:on("*", run)
    ]]
  end)

  local function start(code)
    local id = scratch.name("chunk")
    app:send { { id = id, data = code } }
    return id
  end

  local function finish(id)
    local results = host:wait_report({ id = id }).results
    assert(table.remove(results, 1), results[1])
    return results
  end

  local function evaluate(code)
    return finish(start(code))
  end

  describe("a cache", function()
    it("works at the top level, apart from caches of other names", function()
      assert.same(
        { "while loading", "nil" },
        evaluate [[return neap.cache("top"):get("set"), type(neap.cache("other"):get("set"))]]
      )
    end)

    it("gives back plain data exactly, as a copy", function()
      local results = evaluate [[
        local cache = neap.cache("exact")
        local text = '[{},[],null,9007199254740993,18446744073709551615,0.1,{"a":[false]}]'
        local original = { json = neap.json.decode(text), [true] = "\0\255", [1.5] = false }
        cache:set("k\0", original)
        original.json = nil
        cache:get("k\0").json = nil
        local copy = cache:get("k\0")
        assert(copy[true] == "\0\255" and copy[1.5] == false and cache:get("k") == nil)
        return text, neap.json.encode(copy.json)
      ]]
      assert.equal(results[1], results[2])
    end)

    it("tells false from missing, takes a number as its digits, and deletes", function()
      local results = evaluate [[
        local cache = neap.cache("keys")
        cache:set("", false)
        cache:set(9007199254740993LL, "long")
        cache:set(1, "deleted")
        cache:set(2, "set to nil")
        cache:delete("1")
        cache:set(2, nil)
        return cache:get(""), cache:get("9007199254740993"), type(cache:get(1)), type(cache:get(2))
      ]]
      assert.same({ false, "long", "nil", "nil" }, results)
    end)

    it("forgets what was used longest ago, by count and by bytes", function()
      local results = evaluate [[
        local function survivors(cache)
          local value, kept = ("x"):rep(1000), ""
          for key in ("abc"):gmatch(".") do cache:set(key, value) end
          cache:get("a")
          cache:set("d", value)
          for key in ("abcd"):gmatch(".") do kept = kept .. (cache:get(key) and key or "") end
          return kept
        end
        return survivors(neap.cache("count", { size = 3 })),
          survivors(neap.cache("bytes", { max_bytes = "3.5KiB" }))
      ]]
      assert.same({ "acd", "acd" }, results)
    end)

    it("holds 10,000 entries by default", function()
      local results = evaluate [[
        local cache = neap.cache("default")
        for i = 1, 10001 do cache:set(i, i) end
        return type(cache:get(1)), cache:get(2)
      ]]
      assert.same({ "nil", 2 }, results)
    end)

    it("refuses an entry larger than itself, leaving the others and no stale value", function()
      local results = evaluate [[
        local cache = neap.cache("small", { max_bytes = 1000 })
        cache:set("other", 1)
        cache:set("k", "stale")
        local ok, err = cache:set("k", ("x"):rep(1000))
        return err, type(ok), type(cache:get("k")), cache:get("other")
      ]]
      assert.matches("raise its max_bytes", table.remove(results, 1))
      assert.same({ "nil", "nil", 1 }, results)
    end)

    it("goes on refusing bad values once the calls are hot enough to compile", function()
      local results = evaluate [[
        local cache, refused = neap.cache("hot"), 0
        for i = 1, 10000 do cache:set(i, i) end
        for _ = 1, 300 do
          cache:set("k", { 1 })
          refused = refused + (pcall(cache.set, cache, "k", { a = { 1, print } }) and 0 or 1)
        end
        return refused
      ]]
      assert.same({ 300 }, results)
    end)

    it("forgets an entry after the cache's ttl, or after its own", function()
      local results = evaluate [[
        local brief, lasting = neap.cache("brief", { ttl = "50ms" }), neap.cache("lasting")
        brief:set("a", 1)
        brief:set("b", 2, "1h")
        lasting:set("c", 3, 0.05)
        local fresh = brief:get("a") + lasting:get("c")
        neap.sleep("60ms")
        return fresh, type(brief:get("a")), brief:get("b"), type(lasting:get("c"))
      ]]
      assert.same({ 4, "nil", 2, "nil" }, results)
    end)
  end)

  describe("the bus", function()
    it("wakes each waiter under the key with a copy, after the publisher has gone on", function()
      local waiters = {}
      for i = 1, 2 do
        waiters[i] = start [[
          local subscription = neap.bus.subscribe("reply")
          report { waiting = true }
          local value = subscription:wait()
          value.count = value.count + 1
          return value.count, memory.has_gone_on
        ]]
      end
      host:wait_reports(2, { waiting = true })
      local counts = evaluate [[
        local elsewhere = neap.bus.publish("another", { count = 10 })
        local here = neap.bus.publish("reply", { count = 1 })
        memory.has_gone_on = true
        return elsewhere, here
      ]]
      assert.same({ 0, 2 }, counts)
      assert.same({ { 2, true }, { 2, true } }, { finish(waiters[1]), finish(waiters[2]) })
    end)

    it("buffers in order from the call to subscribe, then times out", function()
      local results = evaluate [[
        neap.bus.publish(7, "too early")
        local subscription = neap.bus.subscribe(7)
        neap.bus.publish(7, "first")
        neap.bus.publish(7, false)
        local first, second = subscription:wait(0), subscription:wait(0)
        local third, err = subscription:wait("10ms")
        return first, second, type(third), err
      ]]
      assert.same({ "first", false, "nil", "timeout" }, results)
    end)

    it("drops the oldest values beyond its bounds, and says so", function()
      local results = evaluate [[
        local many, large = neap.bus.subscribe("many"), neap.bus.subscribe("large")
        for i = 1, 1005 do neap.bus.publish("many", i) end
        for i = 1, 3 do neap.bus.publish("large", { i, ("x"):rep(6 * 2 ^ 20) }) end
        return many:wait(0), large:wait(0)[1]
      ]]
      assert.same({ 6, 2 }, results)
      assert.equal("many", host:wait_log("bus subscription is full", "warn").key)
    end)

    it("ends a subscription when it is closed, or when its handler returns", function()
      local open = evaluate [[
        memory.kept = neap.bus.subscribe("ending")
        neap.bus.subscribe("ending"):close()
        return neap.bus.publish("ending", true)
      ]]
      local later = evaluate [[
        return neap.bus.publish("ending", true), select(2, pcall(memory.kept.wait, memory.kept, 0))
      ]]
      assert.same({ 1, 0 }, { open[1], later[1] })
      assert.matches("subscription is closed", later[2])
    end)
  end)

  for _, case in ipairs({
    { 'neap.cache("c"):set("k", { a = { 1, print } })', "value.a[2] is a function" },
    {
      'local t = { a = {} }; t.a.b = t.a; neap.bus.publish("k", t)',
      "value.a.b leads back to value.a",
    },
    { 'local t = {}; for _ = 1, 100 do t = { t } end neap.cache("c"):set(1, t)', "100 deep" },
    { 'neap.cache("c"):get(nil)', "the key must be a string or a number, got nil" },
    { 'neap.cache("c").get("k")', "call it with a colon" },
    { 'neap.cache("c", { tll = 1 })', 'did you mean "ttl"' },
    { 'neap.cache("d", { size = 1 }) neap.cache("d", { size = 2 })', "already has another size" },
    { 'neap.bus.publish("k")', "publish true" },
    { 'neap.bus.subscribe("k"):wait("soon")', "soon" },
  }) do
    it("refuses " .. case[1], function()
      local results = host:wait_report({ id = start(case[1]) }).results
      assert.is_false(results[1])
      assert.matches("^chunk.lua:1: ", results[2])
      assert.matches(case[2], results[2], 1, true)
    end)
  end
end)

describe("a bus subscription", function()
  it("ends with a handler that times out, or is dropped by a stop", function()
    local app = App.new()
    local script = [[
      neap.subscribe { group = $group, topics = { $topic }, timeout = "100ms", max_attempts = 1 }
        :on("wait", function() neap.bus.subscribe("k"):wait() end)
        :on("count", function() report { count = neap.bus.publish("k", true) } end)
      neap.on_start(function()
        local subscription = neap.bus.subscribe("never")
        report { waiting = true }
        subscription:wait()
      end)
    ]]
    local host = app:run(script)
    host:wait_report { waiting = true }
    app:send { { id = "a", type = "wait" }, { id = "b", type = "count" } }
    assert.equal(0, host:wait_reports(2)[2].count)
    host:stop()
  end)
end)

describe("across a reload", function()
  local function reload(app, host, script)
    local name = "/main.lua"
    assert(os.rename(app:folder(script) .. name, host.argv[3] .. name))
    host:send("sighup")
    host:wait_report { started = 2 }
  end

  it("a cache keeps its entries, under the new options", function()
    local app = App.new()
    local host = app:run [[
      local cache = neap.cache("kept", { size = 3 })
      neap.on_start(function()
        for key in ("abc"):gmatch(".") do cache:set(key, neap.json.array()) end
        neap.cache("aged"):set("k", "old")
        report { started = 1 }
      end)
    ]]
    host:wait_report { started = 1 }
    local script = [[
      local cache, aged = neap.cache("kept", { size = 2 }), neap.cache("aged", { ttl = "1ms" })
      neap.on_start(function()
        neap.sleep("2ms")
        local held = { a = cache:get("a"), c = cache:get("c"), k = aged:get("k") }
        report { started = 2, held = neap.json.encode(held) }
      end)
    ]]
    reload(app, host, script)
    assert.equal('{"c":[]}', host:wait_report({ started = 2 }).held)
  end)

  it("a handler of the old version hears a publish from the new one", function()
    local app = App.new()
    local script = [[
      neap.subscribe { group = $group, topics = { $topic }, ordering = "none" }
        :on("ask", function()
          local subscription = neap.bus.subscribe("answer")
          report { waiting = true }
          report { heard_by = $version, from = subscription:wait("50s").version }
        end)
        :on("answer", function() neap.bus.publish("answer", { version = $version }) end)
      neap.on_start(function() report { started = $version } end)
    ]]
    app.version = 1
    local host = app:run(script)
    app:send { { id = "a", type = "ask" } }
    host:wait_report { waiting = true }
    app.version = 2
    reload(app, host, script)
    app:send { { id = "b", type = "answer" } }
    assert.equal(2, host:wait_report({ heard_by = 1 }).from)
  end)
end)
