-- Records with a null value.

local neap = require "neap"
local testing = require "neap.testing"

local SEE = [[
  local function see(text) assert(neap.publish("seen", { type = "t", key = "k", data = text })) end
]]
local ROUTE = 'sub:on("*", function(event, ctx) see(ctx.key) end);'
local BATCH = [[
  sub:batch({ wait = "1h", size = 3 }, function(events, ctx)
    local keys = {}
    for i in ipairs(events) do keys[i] = ctx.records[i].key end
    neap.sleep(1)
    see("[" .. table.concat(keys, " ") .. "]")
  end);
]]
local DELETE = 'sub:on_tombstone(function(ctx) neap.sleep(1); see("-" .. ctx.key) end);'

local function load(script, options)
  local env = { SCRIPT = SEE .. script, OPTIONS = neap.json.encode(options or {}) }
  return testing.load { env = env }
end

local function tombstone(key)
  return { format = "raw", key = key }
end

-- Each word is the key of an event, or with a minus before it, of a tombstone.
local function deliver(app, words)
  local messages = {}
  for minus, key in words:gmatch "(%-?)(%w+)" do
    messages[#messages + 1] = minus == "-" and tombstone(key) or { type = "t", key = key }
  end
  return app:deliver_all("in", messages, { partition = 0 })
end

local function seen(app)
  local texts = {}
  for i, event in ipairs(app:published "seen") do
    texts[i] = event.data
  end
  return table.concat(texts, " ")
end

describe("a tombstone", function()
  for format in ("cloudevents json_object json_array json_object_line csv raw"):gmatch "%S+" do
    it("goes to its handler, or else is passed over, in " .. format, function()
      for _, handler in ipairs { ROUTE, BATCH } do
        local app = load(handler .. DELETE, { format = format })
        assert.equal("ack", app:deliver("in", tombstone "k").kind)
        assert.equal("-k", seen(app))

        app = load(handler, { format = format })
        assert.equal("ack", app:deliver("in", tombstone "k").kind)
        assert.same({ "", {} }, { seen(app), app:dead_letters() })
      end
    end)
  end

  it("is not an event with no payload, with an empty one, or with its type", function()
    local app = load(ROUTE .. DELETE)
    app:deliver("in", { type = "t", key = "bare", format = "ce_binary" })
    app:deliver("in", { type = "neap.tombstone", key = "named" })
    assert.equal("bare named", seen(app))
    app = load(ROUTE .. DELETE, { format = "raw" })
    app:deliver("in", { format = "raw", key = "empty", data = "" })
    assert.equal("empty", seen(app))
  end)

  it("keeps its place among events", function()
    local app = load(ROUTE .. DELETE)
    deliver(app, "a -a a -b c")
    assert.equal("a -a a -b c", seen(app))
  end)

  it("keeps its place between batches, and none waits to fill on its account", function()
    local app = load(BATCH .. DELETE)
    local start = app:now()
    deliver(app, "a b -a -b a b c -c")
    assert.equal("[a b] -a -b [a b c] -c", seen(app))
    assert.equal(5, app:now() - start)
  end)

  it("holds back only its own key, under key ordering", function()
    local app = load(BATCH .. DELETE, { ordering = "key", concurrency = 1 })
    deliver(app, "a -a -x b a c")
    assert.equal("[a b c] -x -a [a]", seen(app))

    app = load(BATCH .. DELETE, { ordering = "key" })
    deliver(app, "a -x")
    assert.equal("-x [a]", seen(app))
  end)

  it("holds its lane while it is retried in place", function()
    local app = load(BATCH .. [[
      sub:on_tombstone(function(ctx)
        see("-" .. ctx.attempt)
        if ctx.attempt < 3 then return neap.retry() end
      end)
    ]])
    deliver(app, "-a a b c")
    assert.equal("-1 -2 -3 [a b c]", seen(app))
  end)

  it("is retried durably, and dead-lettered as it came", function()
    local app = load(ROUTE .. [[
      sub:on_tombstone(function(ctx) ctx:emit("out", { type = "t" }); error("no store") end)
    ]], { max_attempts = 2 })
    assert.equal("retry", app:deliver("in", tombstone "k").kind)
    app:advance "1m"
    local letter = app:dead_letters()[1]
    assert.same({ "k", 2 }, { letter.event.key, letter.attempt })
    assert.is_nil(letter.event.raw)
    assert.matches("no store", letter.reason)
    assert.same({}, app:published "out")
  end)

  it("passes through handle interceptors, and can be passed on", function()
    local app = load(ROUTE .. [[
      sub:on_tombstone(function(ctx) ctx:emit("out", { format = "raw", key = ctx.key }) end)
      neap.intercept("handle", function(next) return function(ctx)
        see(("%s %s %s"):format(ctx.tombstone, ctx.event.type, next(ctx).kind))
      end end)
    ]])
    app:deliver("in", tombstone "k")
    assert.equal("true neap.tombstone ack", seen(app))
    assert.same({ "k" }, { app:published("out")[1].key, app:published("out")[1].raw })
  end)

  it("has one handler at most, which is a function", function()
    assert.error_matches(function()
      load(ROUTE .. DELETE .. DELETE)
    end, "has a tombstone handler already")
    assert.error_matches(function()
      load(ROUTE .. "sub:on_tombstone()")
    end, "sub:on_tombstone: the handler must be a function")
  end)
end)
