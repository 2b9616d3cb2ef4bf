-- What it means when a handler returns the result of one of neap's own calls.

local neap = require "neap"
local testing = require "neap.testing"

local HELPERS = [[
  local redis = neap.redis.connect("redis://cache")
  local function post(status, after)
    return neap.http.post("http://user:secret@ledger/" .. status, { body = after })
  end
  local function posting(status) return function() return post(status) end end
]]

local PLACES = {
  ["a handler"] = 'sub:on("*", function(event, ctx) %s end)',
  ["a handler that takes no ctx"] = 'sub:on("*", function() %s end)',
  ["a batch handler"] = "sub:batch({}, function(events, ctx) %s end)",
  ["an interceptor"] = [[
    sub:on("*", function() end)
    neap.intercept("handle", function(next) return function(ctx) next(ctx); %s end end)
  ]],
  ["a batch's interceptor"] = [[
    sub:batch({}, function() end)
    neap.intercept("handle", function(next) return function(ctx) next(ctx); %s end end)
  ]],
}

local REPLIES = { SET = "OK", INCR = 1, GET = neap.null, KEYS = { "a" }, DUMP = ("x"):rep(1000) }

local function load(script)
  local app = testing.load { env = { SCRIPT = HELPERS .. script } }
  app:stub_http(function(request)
    local status = tonumber(request.url:match "%d+$")
    if status == 0 then
      return nil, "no answer"
    end
    return {
      status = status,
      headers = { ["Retry-After"] = request.body ~= "" and request.body or nil },
    }
  end)
  app:stub_redis(function(command)
    return REPLIES[command], "ERR unknown command"
  end)
  return app
end

local function deliver(app)
  return app:deliver("in", { type = "t" })
end

for place, template in pairs(PLACES) do
  describe(place .. " that returns", function()
    local function run(body)
      return deliver(load(template:format(body)))
    end

    it("a response acks on 2xx, retries on 408, 429 and 5xx, and rejects otherwise", function()
      local kinds = {}
      for _, status in ipairs { 200, 299, 302, 404, 408, 429, 500, 0 } do
        kinds[#kinds + 1] = run(("return post(%d)"):format(status)).kind
      end
      assert.same({ "ack", "ack", "reject", "reject", "retry", "retry", "retry", "retry" }, kinds)
      assert.same(
        { kind = "retry", reason = "POST http://ledger:80 answered 503", delay = 120 },
        run 'return post(503, "120")'
      )
    end)

    it("a reply of Redis, or the bus's count, acks", function()
      for command in pairs(REPLIES) do
        assert.equal("ack", run(("return redis:call(%q, 'k')"):format(command)).kind)
      end
      assert.equal("retry", run('return redis:call("NOPE")').kind)
      assert.equal("ack", run('return neap.bus.publish("k", true)').kind)
    end)

    it("neap.all acks only if every branch succeeded", function()
      local function all(branches)
        return run("local function quiet() end; return neap.all(" .. branches .. ")").kind
      end
      assert.equal("ack", all "quiet, posting(200), posting(201)")
      assert.equal("retry", all "posting(200), posting(200), posting(500)")
      assert.equal("retry", all "posting(404), posting(429)")
      assert.equal("reject", all "posting(200), posting(404)")
      assert.equal("retry", all "quiet, quiet, posting(0)")
      assert.equal("retry", all "function() return neap.sleep(1) end, posting(0)")
    end)

    it("a neap.all within a neap.all judges the inner branches too", function()
      local function all(inner)
        local body = "return neap.all(function() return neap.all(%s) end, posting(200))"
        return run(body:format(inner)).kind
      end
      assert.equal("retry", all "posting(200), posting(500)")
      assert.equal("retry", all "posting(200), posting(0)")
      assert.equal("reject", all "posting(200), posting(200), posting(404)")
      assert.equal("ack", all "function() end, posting(200)")
    end)

    it("a value of its own is still dead-lettered", function()
      assert.equal("dead_letter", run('redis:call("SET", "k"); return "fine"').kind)
      assert.equal("dead_letter", run("post(200); return { status = 200 }").kind)
    end)

    it("nothing acks, whatever its calls met", function()
      assert.equal("ack", run("post(500); neap.all(os.time, function() end, posting(0))").kind)
    end)
  end)
end

describe("a returned response", function()
  local function delay_for(after)
    local app = load [[sub:on("*", function(event) return post(429, event.data) end)]]
    after = type(after) == "number" and os.date("!%a, %d %b %Y %T GMT", app:now() + after) or after
    return app:deliver("in", { type = "t", data = after }).delay or "back-off"
  end

  it("waits as long as Retry-After asks, up to a day, or else backs off", function()
    assert.equal(90, delay_for(90))
    assert.equal(86400, delay_for "99999999999")
    for _, useless in ipairs { "0", "soon", "-5", -60 } do
      assert.equal("back-off", delay_for(useless))
    end
  end)

  it(
    "decides for one event of a batch through neap.verdict, and retries if it never came",
    function()
      local app = load [[
      sub:batch({}, function(events)
        local verdicts = {}
        for i, event in ipairs(events) do verdicts[i] = neap.verdict(post(event.id)) end
        return verdicts
      end)
    ]]
      for id, kind in pairs { [200] = "ack", [400] = "reject", [500] = "retry" } do
        assert.equal(kind, app:deliver("in", { type = "t", id = id, key = id }).kind)
      end
      assert.same(
        { kind = "retry", reason = "POST http://ledger:80: no answer" },
        deliver(load "sub:batch({}, function() return { neap.verdict(post(0)) } end)")
      )
    end
  )

  it("counts in neap.verdict from every branch of a neap.all", function()
    for branches, kind in pairs {
      ["posting(200), posting(201)"] = "ack",
      ["function() end, posting(200)"] = "ack",
      ["posting(200), posting(500)"] = "retry",
      ["posting(200), posting(0)"] = "retry",
      ["posting(200), posting(200), posting(404)"] = "reject",
    } do
      local script = "sub:batch({}, function() return { neap.verdict(neap.all(%s)) } end)"
      assert.equal(kind, deliver(load(script:format(branches))).kind, branches)
    end
  end)

  it("counts in neap.verdict from only the neap.all that it is given", function()
    local script = [[
      sub:batch({}, function()
        local function nothing() end
        for _ = 1, 100 do neap.verdict(neap.all(nothing, nothing)) end
        return { neap.verdict(%s) }
      end)
    ]]
    assert.equal("ack", deliver(load(script:format "neap.all(nothing, nothing)")).kind)
    assert.equal("retry", deliver(load(script:format "nil")).kind)
  end)

  it("is refused in a batch's table without neap.verdict, as a reply is", function()
    for _, call in ipairs { "post(200)", 'redis:call("SET")' } do
      local outcome = deliver(load(("sub:batch({}, function() return { (%s) } end)"):format(call)))
      assert.equal("dead_letter", outcome.kind)
      assert.matches("neap.verdict", outcome.reason, 1, true)
      local script = ("sub:batch({}, function() return { neap.verdict(%s) } end)"):format(call)
      assert.equal("ack", deliver(load(script)).kind)
    end
  end)
end)

describe("a success", function()
  it("that an interceptor returns does not hide the handler's failure", function()
    for _, handler in ipairs { 'sub:on("*", fail)', "sub:batch({}, fail)" } do
      local calls = { "post(200)", 'redis:call("SET")', 'neap.publish("o", { type = "t" })' }
      for _, call in ipairs(calls) do
        local app = load(([[
          local function fail() return neap.retry() end
          neap.intercept("handle", function(next) return function(ctx) next(ctx); return %s end end)
        ]]):format(call) .. handler)
        assert.equal("retry", deliver(app).kind)
      end
    end
  end)

  it("counts only in the attempt that had it", function()
    local app = load [[
      local reply
      sub:on("*", function() reply = reply or redis:call("SET"); return reply end)
    ]]
    assert.same({ "ack", "dead_letter" }, { deliver(app).kind, deliver(app).kind })
  end)

  it("of neap.all does not hide the dispositions that a branch made for a batch", function()
    local app = load [[
      local function judge() return { neap.reject() } end
      sub:batch({}, function() return neap.all(judge, os.time) end)
    ]]
    assert.equal("reject", deliver(app).kind)
  end)
end)
