-- neap.redis against a real server. tests/api/waiting has what needs none.

local App = require("support.app")
local http_server = require("support.http_server")
local redis = require("support.redis")
local scratch = require("support.scratch")
local wait = require("support.wait")

local PASSWORD = "hunter2secret"

-- Each event's data is Lua to run. A "hasty" event has little time for it.
local SCRIPT = [[
  local db = neap.redis.connect($url, { timeout = "1m" })
  local function run(event)
    local chunk = assert(loadstring("local neap, db, url, report = ...; " .. event.data))
    report { id = event.id, results = { pcall(chunk, neap, db, $url, report) } }
  end
  neap.subscribe { group = $group, topics = { $topic }, ordering = "none" }:on("*", run)
  neap.subscribe { group = $group .. "2", topics = { $hasty }, timeout = 0.1, max_attempts = 1 }
    :on("*", run)
  neap.on_start(function() report { version = $version } end)
]]

describe("neap.redis", function()
  local server, app, host

  setup(function()
    server = redis.start { password = PASSWORD }
    app = App.new()
    app.url, app.version = server.url, 1
    app:add_topic("hasty")
    app.scripts = app:folder(SCRIPT)
    local options = { flags = { ["drain-timeout"] = "100ms" }, env = { no_proxy = "*" } }
    host = require("support.neap").run(app.scripts, options)
    host:ready()
  end)

  local function start(code, topic)
    local id = scratch.name("chunk")
    app:send({ { id = id, data = code } }, topic)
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

  local function failure_with(url)
    return evaluate(("return (select(2, neap.redis.connect(%q):call('PING')))"):format(url))[1]
  end

  -- Until `release`, the server holds each write, and all behind it on the same connection.
  local function hold_writes()
    assert.equal("OK", server:call("CLIENT", "PAUSE", "600000", "WRITE"))
  end

  local function wait_held()
    wait.till("a write is held", function()
      return server:call("INFO", "clients"):find("blocked_clients:1")
    end)
  end

  local function release()
    server:call("CLIENT", "UNPAUSE")
  end

  it("does not connect before the first call", function()
    assert.matches("connected_clients:1%s", server:call("INFO", "clients"))
  end)

  it("refuses a reply that is too large, and goes on", function()
    server:call("SETRANGE", "huge", tostring(65 * 2 ^ 20), "x")
    local err = evaluate("return (select(2, db:call('GET', 'huge')))")[1]
    server:call("DEL", "huge")
    assert.matches("a reply was over 64 MiB", err, 1, true)
    wait.till("it has connected again", function()
      return evaluate("return (db:call('PING'))")[1] == "PONG"
    end)
  end)

  it("keeps bytes, 64-bit integers, nils and empty lists exact", function()
    local results = evaluate [[
      local bytes = ("\0\r\n\255"):rep(1e6)
      assert(db:call("SET", "k\0", bytes) == "OK" and db:call("GET", "k\0") == bytes)
      assert(db:call("GET", "k") == neap.null)
      db:call("MSET", "n", 9223372036854775806LL, "f", 0.1 + 0.2, "e", "")
      return neap.json.encode {
        db:call("INCR", "n"), db:call("MGET", "f", "e", "none"), (db:call("KEYS", "none")),
      }
    ]]
    assert.equal('[9223372036854775807,["0.30000000000000004","",null],[]]', results[1])
  end)

  it("returns an error reply as nil and its text", function()
    local results = evaluate [[
      local reply, err = db:call("EVALSHA", ("0"):rep(40), 0)
      return reply == nil, err:match("^%u+"), db:call("EVAL", "return {1, {err='NO x'}}", 0)
    ]]
    assert.same({ true, "NOSCRIPT", { 1, { err = "NO x" } } }, results)
  end)

  it("pipelines calls on one connection, and gives each its own reply", function()
    hold_writes()
    local ids = { start [[return db:call("INCR", "pipelined")]] }
    wait_held()
    for i = 2, 20 do
      ids[i] = start(("return db:call('ECHO', %d)"):format(i))
    end
    wait.till("the server has been sent the last call", function()
      local bytes = server:call("CLIENT", "LIST"):match("flags=b [^\n]- qbuf=(%d+)")
      return tonumber(bytes) >= 19 * #"*2\r\n$4\r\nECHO\r\n$1\r\n2\r\n" + 11
    end)
    release()
    for i, id in ipairs(ids) do
      assert.equal(i, tonumber(finish(id)[1]))
    end
  end)

  it("runs beside HTTP in neap.all, which cancels both when a branch raises", function()
    local web = http_server.start(function(request)
      if request.path == "/quick" then
        request:respond("page")
      end
    end)
    hold_writes()
    local id = start(([[
      local function get(path) return function() return neap.http.get(%q .. path).body end end
      local function call(...)
        local words = { ... }
        return function() return db:call(unpack(words)) end
      end
      local inbox = neap.bus.subscribe("give up")
      local ok = pcall(neap.all, get("/held"), call("INCR", "branch"), function()
        error(inbox:wait())
      end)
      return ok, neap.all(get("/quick"), call("ECHO", "mine"))
    ]]):format(web.url))
    wait_held()
    local held = wait.till("the request arrives", function()
      return web.requests[1]
    end)
    evaluate [[return neap.bus.publish("give up", "now")]]
    wait.till("the request is dropped", function()
      return held.connection.is_closed
    end)
    release()
    assert.same({ false, "page", "mine" }, finish(id))
  end)

  it("logs in as the URL's user, and uses its database", function()
    server:call("ACL", "SETUSER", "app", "on", ">p@ss/1", "~*", "+@all")
    local url = ("redis://app:p%%40ss%%2F1@localhost:%d/3"):format(server.port)
    local code = "local db = neap.redis.connect(%q); db:call('SET', 'in', 3); "
      .. "return db:call('ACL', 'WHOAMI')"
    assert.same({ "app" }, evaluate(code:format(url)))
    assert.same({ "3", "" }, { server:call("-n", "3", "GET", "in"), server:call("GET", "in") })
  end)

  it("sends nothing after a refused password or database", function()
    local wrong = failure_with((server.url:gsub(PASSWORD, PASSWORD .. "x")))
    assert.matches("AUTH was refused (WRONGPASS); check the URL's user", wrong, 1, true)
    assert.matches("database 99: .*was not sent", failure_with(server.url .. "/99"))
  end)

  it("gives the reply to a call that timed out to nobody else", function()
    hold_writes()
    local id = start [[
      local quick = neap.redis.connect(url, { timeout = 0.3 })
      repeat until quick:call("PING")
      local _, err = quick:call("INCR", "late")
      report { gave_up = err }
      local reply
      repeat reply = quick:call("ECHO", "mine") until reply
      return err, reply
    ]]
    host:wait_for("the call times out", function()
      return table.concat(host.stdout):find("gave_up")
    end)
    release()
    local results = finish(id)
    assert.matches("timed out after 0.3s; the command may have run", results[1], 1, true)
    assert.equal("mine", results[2])
  end)

  it("gives the reply to a handler that timed out to nobody else", function()
    hold_writes()
    start([[db:call("INCR", "abandoned")]], app.hasty)
    wait_held()
    host:wait_log("handler failed")
    local id = start [[report { is_behind = true }; return db:call("ECHO", "mine")]]
    host:wait_report { is_behind = true }
    release()
    assert.same({ "mine" }, finish(id))
  end)

  it("refuses a call when too much is waiting", function()
    local err = evaluate([[return (select(2, db:call("SET", "k", ("x"):rep(2 ^ 26))))]])[1]
    assert.matches("64 MiB would be waiting, so this one was not sent", err)
  end)

  it("replaces a connection that has gone silent", function()
    hold_writes()
    local results = evaluate [[
      local quick = neap.redis.connect(url, { timeout = 0.3 })
      local before, after
      repeat before = quick:call("CLIENT", "ID") until before
      quick:call("INCR", "silent")
      repeat after = quick:call("CLIENT", "ID") until after
      return after > before
    ]]
    release()
    assert.same({ true }, results)
  end)

  it("keeps its connection across a reload", function()
    local before = evaluate [[return db:call("CLIENT", "ID")]]
    app.version = 2
    assert(os.rename(app:folder(SCRIPT) .. "/main.lua", app.scripts .. "/main.lua"))
    host:wait_report { version = 2 }
    assert.same(before, evaluate [[return db:call("CLIENT", "ID")]])
  end)

  it("fails calls while the server is away, sends none again, and reconnects", function()
    hold_writes()
    local id = start [[return (select(2, db:call("INCR", "once")))]]
    wait_held()
    server.process:kill()
    assert.matches("the connection was lost: .*the command may have run", finish(id)[1])
    local err = evaluate([[return (select(2, db:call("INCR", "once")))]])[1]
    assert.matches("cannot connect: Connection refused; the command was not sent", err)
    server:start()
    assert.same({ 1 }, evaluate [[return db:call("INCR", "once")]])
    host:wait_log("Redis answers again")
  end)

  it("stops cleanly with a call outstanding, and has never shown the password", function()
    server:start() -- The one that the last test started has ended with it.
    hold_writes()
    start [[neap.log.info("client", { db = db }); db:call("INCR", "last")]]
    wait_held()
    host:stop()
    assert.not_matches(PASSWORD, table.concat(host.stdout) .. table.concat(host.stderr), 1, true)
  end)
end)
