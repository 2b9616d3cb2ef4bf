local testing = require "neap.testing"

local app

before_each(function()
  app = testing.load()
end)

local function event(id, key, failures)
  return { type = "add", id = id, key = key, data = { failures = failures } }
end

local function seen()
  local ids = {}
  for i, published in ipairs(app:published("out")) do
    ids[i] = published.id
  end
  return table.concat(ids, " ")
end

local function run(source, key)
  return app:deliver("left", { type = "run", key = key or "k", data = source })
end

describe("an ordered retry", function()
  it("holds its key's later events, and no others", function()
    assert.equal("retry", app:deliver("plain", event("a1", "a", 2)).kind)
    local behind = app:deliver("plain", event("a2", "a"))
    assert.same({ "retry", false }, { behind.kind, behind.count })
    assert.equal("ack", app:deliver("plain", event("b1", "b")).kind)
    app:advance("119s")
    assert.equal("b1", seen())
    app:advance("1s")
    assert.equal("b1 a1 a2", seen())
    assert.equal("ack", app:deliver("plain", event("a3", "a")).kind)
  end)

  it("is listed with those behind it", function()
    app:deliver("plain", event("a1", "a", 1))
    app:deliver("plain", event("a2", "a"))
    local retry, behind = unpack(app:scheduled())
    assert.same(
      { "retry", "a1", 2, app:now() + 60, "plain" },
      { retry.kind, retry.event.id, retry.attempt, retry.due, retry.topic }
    )
    assert.same({ "behind", "a2", 1 }, { behind.kind, behind.event.id, behind.attempt })
    app:advance("1m")
    assert.same({}, app:scheduled())
  end)

  it("lets its key go on once it is dead-lettered, and stops again at the next failure", function()
    app:deliver_all(
      "plain",
      { event("1", "a", 9), event("2", "a"), event("3", "a", 1), event("4", "a") }
    )
    app:advance("2m")
    assert.equal("2", seen())
    assert.same({ "1", 3 }, { app:dead_letters()[1].event.id, app:dead_letters()[1].attempt })
    app:advance("1m")
    assert.equal("2 3 4", seen())
  end)

  it("holds nothing back for a record with no key", function()
    app:deliver_all("plain", { event("1", false, 1), event("2", false) })
    assert.equal("2", seen())
    app:advance("1m")
    assert.equal("2 1", seen())
  end)

  it("keeps a long queue in order, under a key of any length", function()
    local key, events, ids = ("k"):rep(2000), {}, {}
    for n = 1, 3000 do
      events[n], ids[n] = event(tostring(n), key, n % 1000 == 1 and 1 or 0), n
    end
    app:deliver_all("plain", events)
    app:advance("3m")
    assert.equal(table.concat(ids, " "), seen())
  end)

  it("takes back the later events of its key in the same batch", function()
    app:deliver_all("batched", { event("a1", "a", 1), event("b1", "b"), event("a2", "a") })
    assert.equal("b1", seen())
    app:advance("2m")
    assert.equal("b1 a1 a2", seen())
  end)

  it("counts no event twice in what a batch emits as a whole, with exactly_once", function()
    app:deliver_all("totals", { event("a1", "a", 1), event("a2", "a"), event("b1", "b") })
    app:advance("2m")
    assert.equal("b1 a1 a2", seen())
  end)

  it("holds its key in every topic of a subscription with state", function()
    app:deliver("left", event("x", "other"))
    for n = 1, 3 do
      app:deliver("left", event("early" .. n, "a"))
    end
    app:deliver("left", event("1", "a", 1))
    app:deliver("right", event("2", "a"))
    app:deliver("left", event("3", "a"))
    app:advance("1m")
    assert.equal("x early1 early2 early3 1 2 3", seen())
    assert.same({ count = 6 }, app:state("keyed", "a"))
  end)

  it("holds nothing back with no ordering", function()
    app:deliver_all("unordered", { event("1", "a", 1), event("2", "a") })
    assert.equal("2", seen())
    app:advance("1m")
    assert.equal("2 1", seen())
  end)
end)

describe("state", function()
  it("is saved only when the handler acks", function()
    run("ctx.state.kept = 1")
    run("ctx.state.kept = 2; ctx:set_timer('ring', { delay = 1 }); return neap.reject('no')")
    assert.same({ kept = 1 }, app:state("keyed", "k"))
    assert.same({}, app:timers("keyed", "k"))
  end)

  it("is nil for a new key, and an error for a group that has none", function()
    assert.is_nil(app:state("keyed", "k"))
    assert.error_matches(function()
      app:state("keyd", "k")
    end, 'has the group "keyd"')
  end)

  it("keeps nested tables, empty lists and 64-bit integers", function()
    run("ctx.state = { big = loadstring('return 9007199254740993LL')(), list = { 0.1, {} } }")
    assert.equal("ack", run("assert(neap.str(ctx.state.big) == '9007199254740993')").kind)
    assert.same({ 0.1, {} }, app:state("keyed", "k").list)
  end)

  it("is deleted when it is empty or nil", function()
    for _, source in ipairs { "ctx.state.a = nil", "ctx.state = nil", "ctx.state = {}" } do
      run("ctx.state.a = 1")
      run(source)
      assert.is_nil(app:state("keyed", "k"), source)
    end
  end)

  it("fails its handler, and is left as it was, when it cannot be saved", function()
    for source, cause in pairs {
      ["ctx.state.f = print"] = "f",
      ["ctx.state.by_minute = { [60] = 1 }"] = "by_minute.* neap.str",
      ["ctx.state.text = ('x'):rep(2 ^ 20)"] = "larger than 1 MiB.* more keys",
      ["ctx.state.text = ('x'):rep(2 ^ 25)"] = "larger than 1 MiB",
      ["ctx.state = 7"] = "must be a table",
    } do
      run("ctx.state.a = 1", source)
      local outcome = run(source, source)
      assert.equal("retry", outcome.kind)
      assert.matches("ctx.state cannot be saved: .*" .. cause, outcome.reason)
      assert.same({ a = 1 }, app:state("keyed", source))
    end
  end)

  it("expires after its last event, and leaves the log", function()
    run("ctx.state.a = 1")
    app:advance("9d")
    run("")
    app:advance("9d")
    assert.same({ a = 1 }, app:state("keyed", "k"))
    app:advance("1d")
    assert.equal("ack", run("assert(next(ctx.state) == nil)").kind)
    run("ctx.state.a = 1", "swept")
    app:advance("12d")
    local last
    for _, record in ipairs(app:published("keyed.__state", { format = "raw" })) do
      last = record.key == "s/swept" and record or last
    end
    assert.is_nil(last.raw)
  end)

  it("is not changed by an event whose emit is refused, nor by what built on that", function()
    local refused = "ctx.state.count = 100; ctx:emit('plain', { type = 'x', partition = 9 })"
    app:deliver_all("left", {
      event("1", "a"),
      { type = "run", key = "a", data = refused },
      event("2", "a"),
    })
    assert.same({ count = 2 }, app:state("keyed", "a"))
    assert.equal("1 2", seen())
    assert.equal(1, #app:dead_letters())
    assert.matches("an emit was refused.*no partition 9", app:dead_letters()[1].reason)
  end)
end)

describe("a timer", function()
  it("runs once, at its time, and replaces one of its name", function()
    run("ctx:set_timer('ring', { delay = '1h' })")
    run("ctx:set_timer('ring', { at = neap.time.format(neap.now() + 7200) })")
    local due = app:now() + 7200
    assert.equal(due, app:timers("keyed", "k").ring.at)
    app:advance("1d")
    assert.equal(1, #app:published("rings"))
    assert.same({ at = due, now = due }, app:published("rings")[1].data)
    assert.same({}, app:timers("keyed", "k"))
  end)

  it("can be cleared, and can set itself again", function()
    run("ctx:set_timer('ring', { delay = 5 })", "cleared")
    run("ctx:clear_timer('ring'); ctx:clear_timer('never set')", "cleared")
    run("ctx:set_timer('ring', { delay = 0, data = { times = 3 } })")
    app:advance("1d")
    assert.same({ rings = 3 }, app:state("keyed", "k"))
    assert.is_nil(app:state("keyed", "cleared"))
  end)

  it("is retried, and then dead-lettered", function()
    run("ctx:set_timer('ring', { delay = 1, data = { failures = 2 } })", "mends")
    run("ctx:set_timer('ring', { delay = 1, data = { failures = 3 } })", "fails")
    app:advance("1h")
    assert.same({ rings = 1 }, app:state("keyed", "mends"))
    local letter = app:dead_letters()[1]
    assert.same(
      { "neap.timer", "fails", "ring" },
      { letter.event.type, letter.event.key, letter.event.data.name }
    )
    assert.same({}, app:timers("keyed", "fails"))
  end)

  it("holds no event back when it fails, even where retries are in place", function()
    app:deliver("in_place", event("set", "a"))
    app:advance("1m")
    app:deliver("in_place", event("later", "a"))
    assert.equal("set later", seen())
  end)

  it("waits behind a retry of its key", function()
    run("ctx:set_timer('ring', { delay = 10 })")
    app:deliver("left", event("1", "k", 1))
    app:advance("59s")
    assert.same({}, app:published("rings"))
    app:advance("1s")
    assert.same({ count = 1, rings = 1 }, app:state("keyed", "k"))
  end)

  it("waits if it has no handler, and holds no other back", function()
    run("ctx:set_timer('unknown', { delay = 1 }); ctx:set_timer('ring', { delay = 2 })")
    app:advance("1d")
    assert.equal("unknown", next(app:timers("keyed", "k")))
    assert.equal(1, #app:published("rings"))
  end)

  it("refuses what it cannot be set by", function()
    for source, cause in pairs {
      ["ctx:set_timer('ring', {})"] = "either delay or at",
      ["ctx:set_timer('ring', { at = 'soon' })"] = "RFC 3339",
      ["ctx:set_timer('ring', { dleay = 1 })"] = 'did you mean "delay"',
      ["ctx:set_timer(('n'):rep(300), { delay = 1 })"] = "at most 256 bytes",
      ["ctx:set_timer('ring', { delay = 1, data = print })"] = "cannot be set",
      ["ctx.set_timer('ring', { delay = 1 })"] = "with a colon",
    } do
      assert.matches(cause, run(source, source).reason)
    end
  end)
end)
