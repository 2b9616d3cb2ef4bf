-- A script cannot take the host down, and only the event that caused the trouble pays for it.

local App = require("support.app")
local kafka = require("support.kafka")
local tablex = require("pl.tablex")
local uv = require("luv")
local wait = require("support.wait")

local function options(flags)
  return {
    flags = tablex.union({ ["script-stall"] = "300ms", ["script-memory"] = "16MiB" }, flags or {}),
    properties = { ["session.timeout.ms"] = 2000 },
    -- A crash should look as it does in a build without the sanitizer.
    env = { ASAN_OPTIONS = (os.getenv("ASAN_OPTIONS") or "") .. ":handle_segv=0" },
  }
end

local PATIENT = { ["script-stall"] = "1m" }

-- A script in which the handler of the type `i` is `bodies[i]`, on line `i`. Other events wait a
-- moment, so that they are under way beside those.
local function script(bodies, max_attempts)
  local lines = {}
  for i, body in ipairs(bodies) do
    lines[i] = ("sub:on('%d', function(event) %s end)"):format(i, body)
  end
  return (
    [[local sub = neap.subscribe { group = $group, topics = { $topic }, ordering = "none", ]]
    .. [[retry = "in_place", max_attempts = %d, backoff = { min = "10ms" } } %s
    sub:on("*", function(event)
      report { began = event.id }
      neap.sleep(0.05)
      report { handled = event.id }
    end)
  ]]
  ):format(max_attempts or 1, table.concat(lines, "\n"))
end

-- Sends an event for each body, among ordinary ones. Each must end as a dead letter that names its
-- line and has `cause`, and every other must be handled.
local function assert_contained(bodies, cause, flags, max_attempts)
  local app = App.new()
  local batch = { { id = "good-0" } }
  for i = 1, #bodies do
    table.insert(batch, { id = "bad-" .. i, key = tostring(i), type = tostring(i) })
    table.insert(batch, { id = "good-" .. i })
  end
  app:send(batch)
  local host = app:start(script(bodies, max_attempts), options(flags))
  app:wait_caught_up()
  for i = 0, #bodies do
    host:wait_report { handled = "good-" .. i }
  end
  local seen = {}
  for _, letter in ipairs(app:wait_dead_letters(#bodies)) do
    local reason = kafka.header(letter, "neap-error")
    assert.matches(("main.lua:%s: "):format(letter.key), reason, 1, true)
    assert.matches(cause, reason)
    seen[tonumber(letter.key)] = true
  end
  assert.equal(#bodies, tablex.size(seen))
  return host, app
end

local function restarts(host)
  return host:status().workers[1].restarts
end

describe("a handler fails, and its worker lives, when it", function()
  it("loops in the interpreter, even if it catches errors", function()
    local host = assert_contained({
      "jit.off(true, true) while true do end",
      "jit.off(true, true) while true do pcall(function() while true do end end) end",
      "jit.off(true, true) coroutine.resume(coroutine.create(function() while true do end end))",
    }, "ran for over 0.3s without waiting.*%-%-script%-stall")
    assert.equal(0, restarts(host))
  end)

  it("allocates without end, even if it catches errors", function()
    local host = assert_contained({
      "local t = {} while true do t[#t + 1] = {} end",
      "local t = {} while true do t[#t + 1] = 1 end",
      "collectgarbage('stop') local t = {} while true do t[#t + 1] = {} end",
      "local s = 'x' while true do s = s .. s end",
      "local t = {} while true do pcall(function() t[#t + 1] = ('x'):rep(1e6) .. #t end) end",
      "local huge = ('x'):rep(1e9) return #huge",
    }, "^gave up after attempt 2: .*more than 16 MiB.*%-%-script%-memory", PATIENT, 2)
    assert.equal(0, restarts(host))
  end)

  it("asks for far too much at once, in a loop that has been compiled", function()
    local bodies = {}
    for i, allocation in ipairs {
      "('x'):rep(size)",
      "require('table.new')(size / 8, 0)",
      "require('ffi').new('char[?]', size)",
      "require('string.buffer').new():reserve(size)",
    } do
      local loop = "for i = 1, 1e4 do local size = 64 + math.floor(i / 1e4) * 2^28; kept = %s end"
      bodies[i] = loop:format(allocation)
    end
    assert.equal(0, restarts(assert_contained(bodies, "more than 16 MiB", PATIENT)))
  end)

  it("fills a global, which takes a new VM to empty", function()
    local body = "hoard = hoard or {} while true do hoard[#hoard + 1] = { event.id } end"
    local host = assert_contained({ body }, "%-%-script%-memory", PATIENT, 3)
    host:wait_log("loading them afresh", "warn")
    assert.equal(3, #host:logs("handler failed"))
    assert.equal(0, restarts(host))
  end)

  it("stalls inside an interceptor, which then has its say", function()
    local app = App.new()
    app:send { { id = "a", type = "1" } }
    app:start(script { "jit.off(true) while true do end" } .. [[
      neap.intercept({ "handle" }, function(next)
        return function(ctx) return neap.reject("seen: " .. next(ctx).error) end
      end)
    ]], options())
    local reason = kafka.header(app:wait_dead_letters(1)[1], "neap-error")
    assert.matches("^seen: .*main.lua:1: ran for over", reason)
  end)

  it("calls os.exit", function()
    assert.equal(0, restarts((assert_contained({ "os.exit(1)" }, "call neap%.stop"))))
  end)
end)

describe("an event that ends a worker alone is dead-lettered when its handler", function()
  it("loops in compiled code, or backtracks in a pattern", function()
    local host = assert_contained({
      "while true do end",
      "pcall(function() while true do end end)",
      "local at = ('a'):rep(300):find(('a*'):rep(20) .. 'b') return at",
    }, "%-%-script%-stall")
    assert.is_true(restarts(host) >= 2)
  end)

  it("crashes through ffi", function()
    local body = "report { crashing = true } require('ffi').cast('int *', 8)[0] = 1"
    local host = assert_contained({ body }, "killed by signal 11", PATIENT)
    assert.equal(2, restarts(host))

    local under_way, beside = {}, {}
    for _, entry in ipairs(host:reports()) do
      if entry.crashing then
        table.insert(beside, tablex.size(under_way))
        under_way = {}
      else
        under_way[entry.began or entry.handled] = entry.began
      end
    end
    assert.equal(2, #beside)
    assert.equal(0, beside[2])
  end)
end)

describe("no event is blamed", function()
  -- Keeps the processor until the gate opens.
  local BUSY = [[report { busy = true } while not os.rename($gates .. "go", $gates .. "go") do end]]

  local function assert_handled(app, host)
    app:wait_caught_up()
    assert.same({}, host:logs("handler failed"))
    assert.same({}, host:logs("dead-lettered"))
  end

  it("for garbage", function()
    local app = App.new()
    app:send { { id = "a", type = "1" } }
    local body = "local kept = ('x'):rep(5e6) for i = 1, 200 do last = kept:sub(1, 1e6) .. i end"
    assert_handled(app, app:run(script { body }, options(PATIENT)))
  end)

  it("for the time that a worker, or the whole host, was frozen", function()
    local app = App.new()
    local settings = options { ["script-stall"] = "2s" }
    settings.properties = nil
    local host = app:run(script { BUSY }, settings)
    local pid = host:status().workers[1].pid
    app:send { { id = "a", type = "1" } }
    host:wait_report { busy = true }
    local function stays_quiet()
      return #host:logs("worker ended") == 0
    end
    assert(uv.kill(pid, "sigstop"))
    wait.throughout(3.2, "the stopped worker is left alone", stays_quiet)
    host:send("sigstop")
    wait.throughout(2.2, "the host is frozen", stays_quiet)
    assert(uv.kill(pid, "sigcont"))
    host:send("sigcont")
    wait.throughout(0.2, "the thawed worker is left alone", stays_quiet)
    app:open("go")
    assert_handled(app, host)
    assert.equal(0, restarts(host))
  end)

  it("for kills from outside, even while it runs alone", function()
    local app = App.new()
    app:send { { id = "a", type = "1" } }
    local host = app:start(script { BUSY }, options(PATIENT))
    for count = 1, 2 do
      host:wait_reports(count, { busy = true })
      assert(uv.kill(host:children()[1], "sigkill"))
    end
    host:wait_reports(3, { busy = true })
    app:open("go")
    assert_handled(app, host)
  end)

  it("for a hook that stalls or exits", function()
    local app = App.new()
    app:open("once")
    local host = app:start(script {} .. [[
      neap.on_start(function() os.exit() end)
      neap.on_start(function() jit.off(true) while true do end end)
      neap.on_start(function() neap.sleep(0) end)
      neap.on_start(function() if os.remove($gates .. "once") then while true do end end end)
    ]], options())
    assert.matches("--script-stall", host:wait_log("worker ended", "error").cause, 1, true)
    local failures = host:logs("hook failed")
    assert.matches("main.lua:7: os.exit", failures[1].error, 1, true)
    assert.matches("main.lua:8: ran for over", failures[2].error, 1, true)
    assert.same({}, host:logs("run alone"))
    app:send { { id = "a" } }
    assert_handled(app, host)
  end)
end)

describe("a top level", function()
  it("is refused when it outgrows the memory limit", function()
    local host = App.new():start("local t = {} while true do t[#t + 1] = {} end", options())
    host:wait_exit(2)
    assert.matches("main.lua:1: out of memory", table.concat(host.stderr, "\n"), 1, true)
  end)
end)
