local neap = require "neap"
local support = require "spec.support"

local is_null = neap.json.is_null

describe("enrichment", function()
  local database, app, redis

  setup(function()
    database = os.tmpname()
    local status = os.execute("perl spec/geoip.pl " .. database)
    assert(status == 0 or status == true, "cannot write the test database; see spec/geoip.pl")
  end)

  teardown(function()
    os.remove(database)
  end)

  before_each(function()
    app, redis = support.load { GEOIP_DATABASE = database }
  end)

  -- Returns the enriched event, and its key.
  local function enrich(fields)
    assert.same({ kind = "ack" }, support.click(app, fields))
    local events = app:published("events-enriched")
    return neap.json.decode(events[#events].raw), events[#events].key
  end

  it("brings an old event up to date, and forgets who sent it", function()
    local context = { ip = "192.0.2.1", userAgent = "curl/8.5.0", page = "/home", locale = 5 }
    local event = enrich { timestamp = 1772366400123, context = context }
    assert.equal("1.1", event.schemaVersion)
    assert.equal("2026-03-01T12:00:00.123Z", event.timestamp)
    assert.is_true(is_null(event, "sessionId"))
    assert.equal('{"locale":null,"page":"/home"}', neap.json.encode(event.context))
    assert.near(app:now(), neap.time.parse(event.receivedAt), 0.01)
  end)

  it("keeps what version 1.1 adds", function()
    local event = enrich { schemaVersion = "1.1", sessionId = "s1", context = { locale = "de" } }
    assert.same({ "s1", "de" }, { event.sessionId, event.context.locale })
  end)

  it("keys an event by its user, or else by its visitor", function()
    assert.equal("u1", select(2, enrich { userId = "u1" }))
    assert.equal("a1", select(2, enrich { userId = neap.null }))
    assert.equal("a1", select(2, enrich { userId = "" }))
  end)

  it("dead-letters a malformed event with the cause, and opens no visit", function()
    for i, case in ipairs {
      { "eventId", { eventId = 7 } },
      { "anonymousId", { anonymousId = "" } },
      { "timestamp", { timestamp = "2026-02-30T12:00:00Z" } },
      { "timestamp", { timestamp = 1772366400 } },
      { "timestamp", { timestamp = "2200-01-01T00:00:00Z" } },
      { "schemaVersion", { schemaVersion = "2.0" } },
      { "locale", { schemaVersion = "1.1", context = { locale = 5 } } },
    } do
      assert.equal("reject", support.click(app, case[2]).kind)
      assert.matches(case[1], app:dead_letters()[i].reason)
    end
    assert.same({}, redis.values)
  end)

  it("finds the place of an address", function()
    local munich = { country = "DE", region = "Bavaria", city = "Munich" }
    for ip, place in pairs {
      ["192.0.2.1"] = munich,
      ["::ffff:192.0.2.1"] = munich,
      ["2001:db8::1"] = { country = "JP", region = "Osaka", city = "Sakai" },
      ["198.51.100.1"] = { country = "SG" },
    } do
      assert.same(place, enrich({ context = { ip = ip } }).geo, ip)
    end
    for _, ip in ipairs { "127.0.0.1", "::1", "203.0.113.1", "not an address" } do
      assert.is_true(is_null(enrich { context = { ip = ip } }, "geo"), ip)
    end
  end)

  it("does not load with a database that it cannot open", function()
    assert.error_matches(function()
      support.load { GEOIP_DATABASE = database .. ".missing" }
    end, "GEOIP_DATABASE: cannot open")
  end)

  it("names the browser, system and device, the second time too", function()
    local text = "Mozilla/5.0 (iPad; CPU OS 16_1 like Mac OS X) AppleWebKit/605.1.15 "
      .. "(KHTML, like Gecko) Version/16.1 Mobile/15E148 Safari/604.1"
    for _ = 1, 2 do
      assert.same({
        browser = "Mobile Safari",
        browserVersion = "16.1",
        os = "iOS",
        osVersion = "16.1",
        model = "iPad",
        type = "tablet",
      }, enrich({ context = { userAgent = text } }).device)
    end
    assert.is_true(is_null(enrich(), "device"))
    assert.equal("Other", enrich({ context = { userAgent = ("é; "):rep(50000) } }).device.browser)
  end)

  it("gives up on a pattern that would run for ages", function()
    local regex = require "lib.regex"
    local slow = assert(regex.compile("^(?:(a+)+b|a+c)", false))
    assert.is_table(regex.match(slow, "aaac"))
    assert.is_nil(regex.match(slow, ("a"):rep(20) .. "c"))
  end)

  describe("visits", function()
    -- Returns the visit's start as "HH:MM", its number, and whether the event opened it.
    local function visit(clock)
      local session = enrich({ eventId = clock, timestamp = "2026-03-01T" .. clock .. "Z" }).session
      return { session.sessionStart:sub(12, 16), session.sessionNumber, session.isNewSession }
    end

    it("end after 30 idle minutes", function()
      assert.same({ "12:00", 1, true }, visit("12:00:00"))
      assert.same({ "12:00", 1, false }, visit("12:30:00"))
      assert.same({ "13:00", 2, true }, visit("13:00:00.001"))
      assert.equal(7200, redis.ttls["visits:a1"])
    end)

    it("take in late events, and answer the same when events come again", function()
      for _ = 1, 2 do
        assert.same({ "12:00", 1, true }, visit("12:00:00"))
        assert.same({ "13:00", 2, true }, visit("13:00:00"))
        assert.same({ "13:00", 2, false }, visit("12:45:00"))
        assert.same({ "12:00", 1, false }, visit("12:20:00"))
        assert.same({ "09:00", 3, true }, visit("09:00:00"))
        assert.same({ "13:00", 2, false }, visit("13:25:00"))
      end
    end)

    it("give up on a visitor whose key holds something else", function()
      redis.failure = "WRONGTYPE Operation against a key holding the wrong kind of value"
      support.click(app)
      app:advance("1m")
      assert.equal(1, #app:dead_letters())
    end)

    it("wait for Redis to come back, even without its scripts", function()
      visit("12:00:00")
      redis.is_down, redis.scripts = true, {}
      assert.equal("retry", support.click(app).kind)
      app:advance("10m")
      redis.is_down = false
      app:advance("1m")
      assert.equal(2, #app:published("events-enriched"))
      assert.same({}, app:dead_letters())
    end)
  end)
end)
