local support = require "spec.support"

-- As ClickHouse 18.16 words them.
local BAD_VALUE = "Code: 27, e.displayText() = DB::Exception: Cannot parse input: (at row 1)"
local NO_COLUMN = "Code: 117, e.displayText() = DB::Exception: Unknown field found while parsing"

describe("the ClickHouse writer", function()
  local app, clickhouse

  before_each(function()
    local _
    app, _, clickhouse = support.load { CLICKHOUSE_USER = "writer", CLICKHOUSE_PASSWORD = "secret" }
  end)

  local function click_times(count)
    for i = 1, count do
      support.click(app, { eventId = "e" .. i })
    end
  end

  local function stored_ids()
    local ids = {}
    for i, row in ipairs(clickhouse.rows) do
      ids[i] = row.event_id
    end
    return table.concat(ids, " ")
  end

  it("inserts a second's events together, with its credentials", function()
    click_times(3)
    app:advance("1s")
    assert.equal("e1 e2 e3", stored_ids())
    assert.equal(1, #clickhouse.requests)
    local request = clickhouse.requests[1]
    assert.matches("INSERT%20INTO%20events%20FORMAT%20JSONEachRow", request.url, 1, true)
    assert.equal("writer", request.headers["x-clickhouse-user"])
    assert.equal("secret", request.headers["x-clickhouse-key"])
  end)

  it("writes a flat row, with seconds for its DateTime columns", function()
    support.click(app, {
      timestamp = "2026-03-01T13:00:00.25+01:00",
      properties = { plan = "pro" },
      context = { userAgent = "Googlebot/2.1" },
    })
    local received_at = math.floor(app:now())
    app:advance("1s")
    assert.same({
      event_id = "e1",
      event_type = "page",
      anonymous_id = "a1",
      timestamp = 1772366400,
      timestamp_ms = 1772366400250,
      received_at = received_at,
      properties = '{"plan":"pro"}',
      browser = "Googlebot",
      browser_version = "2.1",
      os = "Other",
      device_type = "bot",
      session_start = 1772366400,
      session_number = 1,
      is_new_session = 1,
    }, clickhouse.rows[1])
  end)

  it("dead-letters the rows that ClickHouse refuses, and stores the others once", function()
    function clickhouse.refuse(row)
      return (row.event_id == "e2" or row.event_id == "e7") and { status = 500, body = BAD_VALUE }
    end
    click_times(8)
    app:advance("1s")
    assert.equal("e1 e3 e4 e5 e6 e8", stored_ids())
    assert.equal(2, #app:dead_letters())
    assert.matches('"e2"', app:dead_letters()[1].event.raw)
    assert.matches("Cannot parse input", app:dead_letters()[1].reason)
  end)

  it("dead-letters an event that was never enriched", function()
    app:deliver("events-enriched", { format = "json_object", data = { type = "page" } })
    app:advance("1s")
    assert.equal("eventId is missing", app:dead_letters()[1].reason)
    assert.same({}, clickhouse.requests)
  end)

  for trouble, answer in pairs {
    ["no answer"] = { nil, "connection refused" },
    ["overload"] = { { status = 500, body = "Code: 252, e.displayText() = Too many parts" } },
    ["a missing column"] = { { status = 500, body = NO_COLUMN } },
    ["a proxy's error"] = { { status = 502, body = "Bad Gateway" } },
  } do
    it("loses nothing to half an hour of " .. trouble, function()
      function clickhouse.refuse()
        return answer[1], answer[2]
      end
      click_times(2)
      app:advance("30m")
      function clickhouse.refuse() end
      app:advance("1m")
      assert.equal("e1 e2", stored_ids())
      assert.same({}, app:dead_letters())
    end)
  end

  it("keeps what it has stored if ClickHouse goes away during the search for a bad row", function()
    function clickhouse.refuse(row)
      if #clickhouse.requests == 3 then
        return nil, "connection refused"
      end
      return row.event_id == "e4" and { status = 500, body = BAD_VALUE }
    end
    click_times(4)
    app:advance("1m")
    assert.equal("e1 e2 e3", stored_ids())
    assert.equal(1, #app:dead_letters())
  end)
end)
