local testing = require "neap.testing"

local app, is_down, calls, handled

local function start(group)
  is_down, calls, handled = false, {}, {}
  app = testing.load {
    env = { GROUP = group },
    stub_http = function(request)
      local key, id, attempt = request.url:match("downstream/(.*)/(.*)/(%d+)")
      calls[#calls + 1] = { key = key, id = tonumber(id), attempt = tonumber(attempt) }
      handled[#handled + 1] = not is_down and calls[#calls] or nil
      return { status = is_down and 503 or 200 }
    end,
  }
end

local function feed(from, to, options)
  options = options or {}
  options.from, options.to = from, to
  app:deliver("feed", { type = "feed", data = options })
end

local function assert_in_key_order()
  local last = {}
  for _, call in ipairs(handled) do
    assert(
      call.id > (last[call.key] or 0),
      ("%d ran after %d"):format(call.id, last[call.key] or 0)
    )
    last[call.key] = call.id
  end
end

describe("an outage that outlasts every attempt", function()
  for _, group in ipairs { "plain", "keyed", "in_place", "durable", "stateful" } do
    for _, keys in ipairs { 10, 3000 } do
      it(("costs %s no event among %d keys, and ends within 30 s"):format(group, keys), function()
        start(group)
        is_down = true
        feed(1, 3000, { keys = keys })
        app:advance("3h")
        assert.same({}, app:dead_letters())
        assert.is_true(#calls < 8000, #calls .. " calls")

        is_down = false
        app:advance("30s")
        assert.is_true(#handled > 1000, #handled .. " handled")
        app:advance("10m")
        assert.equal(3000, #handled)
        assert.same({}, app:dead_letters())
        if group ~= "durable" then
          assert_in_key_order()
        end
      end)
    end
  end

  it("leaves most of a backlog in its topic", function()
    for _, keys in ipairs { 10, 20000 } do
      start("plain")
      is_down = true
      feed(1, 20000, { keys = keys })
      app:advance("10m")
      local written = #app:published("plain.__state")
      assert.is_true(written > 50 and written < 6000, written .. " writes")
    end
  end)

  for group, cost in pairs { keyed_batches = 0, batches = 4 } do
    it(("costs %s %d events"):format(group, cost), function()
      start(group)
      is_down = true
      feed(1, 300)
      app:advance("3h")
      assert.equal(1, calls[#calls].attempt) -- The size of a probe.
      is_down = false
      app:advance("10m")
      local count = 0
      for _, call in ipairs(handled) do
        count = count + call.attempt
      end
      assert.same({ 300 - cost, cost }, { count, #app:dead_letters() })
    end)
  end

  it("dead-letters them all with breaker = false", function()
    start("unguarded")
    is_down = true
    feed(1, 100)
    app:advance("1h")
    assert.equal(100, #app:dead_letters())
  end)
end)

describe("the breaker", function()
  it("opens after as many failures as it is told", function()
    start("early")
    is_down = true
    feed(1, 100)
    app:advance(0.9)
    assert.equal(6, #calls) -- With the first probe.
  end)

  it("stays closed for fewer than five events", function()
    start("early")
    is_down = true
    feed(1, 4)
    app:advance("1h")
    assert.equal(4, #app:dead_letters())
  end)

  it("counts neither rejections nor retries with a delay", function()
    start("plain")
    feed(1, 100, { type = "invalid" })
    feed(101, 200, { type = "later" })
    app:advance("1m")
    assert.equal(200, #app:dead_letters())
  end)

  it("gets past one bad record at the front of a batch", function()
    start("batches")
    feed(1, 1, { type = "bad" })
    feed(2, 200)
    app:advance("30m")
    assert.equal(1, #app:dead_letters())
    assert.equal(201, calls[#calls].id + calls[#calls].attempt)
  end)

  it("gets past a run of bad timers", function()
    start("timers")
    feed(1, 300, { type = "armed" })
    app:advance("4m")
    feed(301, 305)
    app:advance("1s")
    assert.equal(5, #handled)
  end)

  it("takes one failed batch for no outage", function()
    start("batches")
    is_down = true
    feed(1, 100)
    app:advance(0.5)
    is_down = false
    app:advance("5s")
    assert.same({ 100, 100 }, { calls[1].attempt, calls[2].attempt })
  end)
end)

describe("a thousand bad records in a row", function()
  for _, group in ipairs { "plain", "keyed", "in_place", "durable", "stateful" } do
    it(("are passed by %s within four minutes"):format(group), function()
      start(group)
      feed(1, 1000, { type = "bad" })
      feed(1001, 1100)
      app:advance("4m")
      assert.equal(100, #handled)
      for i, call in ipairs(group == "plain" and handled or {}) do
        assert.equal(1000 + i, call.id)
      end
    end)
  end

  it("hold up no later event while they are retried, and are dead-lettered in the end", function()
    start("plain")
    feed(1, 1000, { type = "bad" })
    app:advance("4m")
    for n = 1, 400 do
      feed(1000 + n, 1000 + n)
      app:advance("5s")
      assert.equal(n, #handled)
    end
    assert.equal(1000, #app:dead_letters())
  end)

  for _, group in ipairs { "plain", "strict" } do
    it(("are dead-lettered by %s if every good one is behind them"):format(group), function()
      start(group)
      feed(1, 1000, { type = "bad", keys = 10 })
      feed(1001, 1100, { keys = 10 })
      app:advance("2d")
      assert.equal(100, #handled)
      assert_in_key_order()
    end)
  end
end)

describe("a rate", function()
  it("spaces the handlers evenly, and saves nothing up", function()
    start("paced")
    app:advance("1h")
    feed(1, 100)
    app:advance(0.95)
    assert.equal(10, #handled)
    app:advance("5s")
    assert.equal(60, #handled)
  end)
end)
