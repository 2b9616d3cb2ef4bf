-- The breaker at full size, with default settings, on the real clock.

local App = require("support.app")
local events = require("support.events")
local kafka = require("support.kafka")
local redis = require("support.redis")
local wait = require("support.wait")

local EVENTS = 200000
local OUTAGE_SECONDS = 660 -- The nine back-offs between ten attempts last 613 s at most.

local SCRIPT = [[
  local redis = neap.redis.connect($redis)
  neap.subscribe { group = $group, topics = { $topic } }:on("*", function(event)
    assert(event.type ~= "bad", "this record is bad")
    return redis:call("SADD", $group, event.id)
  end)
]]

local function new_app(downstream, partitions)
  local app = App.new { partitions = partitions }
  app.redis = downstream.url
  return app
end

local function bytes_of(record)
  local bytes = #(record.key or "") + #(record.value or "")
  for _, header in ipairs(record.headers or {}) do
    bytes = bytes + #header[1] + #(header[2] or "")
  end
  return bytes
end

local function send_backlog(app, key_count)
  app.backlog_bytes = 0
  for first = 0, EVENTS - 1, 5000 do
    local batch = events.numbered(5000, function(n)
      return { id = tostring(first + n), key = "k" .. (first + n) % key_count }
    end)
    for _, event in ipairs(batch) do
      app.backlog_bytes = app.backlog_bytes + bytes_of(events.record(event))
    end
    app:send(batch)
  end
end

-- A record that compaction has removed counts as much as the largest.
local function measure_writes(app)
  local count, bytes = 0, 0
  for _, topic in ipairs { app.group .. ".__state", app.retry_topic, app.schedules, app.history } do
    if kafka.exists(topic) then
      local written, largest = 0, 0
      for _, offset in pairs(kafka.end_offsets(topic)) do
        written = written + offset
      end
      for _, record in ipairs(kafka.read(topic)) do
        largest = math.max(largest, bytes_of(record))
      end
      count, bytes = count + written, bytes + written * largest
    end
  end
  return count, bytes
end

local function count_handled(downstream, app)
  return tonumber(downstream:call("SCARD", app.group))
end

describe("with default settings", function()
  it("a backlog outlasts an outage that is longer than all its attempts", function()
    local downstream, apps = redis.start(), {}
    downstream:stop()
    for _, key_count in ipairs { 100, EVENTS } do
      local app = new_app(downstream, 4)
      app.key_count = key_count
      send_backlog(app, key_count)
      app.host = app:run(SCRIPT)
      table.insert(apps, app)
    end
    wait.throughout(OUTAGE_SECONDS, "the hosts run", function()
      return apps[1].host:running() and apps[2].host:running()
    end)

    downstream:start()
    local recovered = wait.now()
    for _, app in ipairs(apps) do
      wait.till("the backlog moves", function()
        return count_handled(downstream, app) >= 1000
      end)
      app.moved_seconds = wait.now() - recovered
      assert.is_true(app.moved_seconds < 30, app.moved_seconds .. " s")
    end
    for _, app in ipairs(apps) do
      wait.till("every event is handled", function()
        return count_handled(downstream, app) == EVENTS
      end, 400)
      app:wait_caught_up()
      local count, bytes = measure_writes(app)
      local figures = "# %d keys: %d writes, at most %d bytes, for a backlog of %d bytes; "
        .. "%d log lines; moving after %.1f s"
      local lines = #app.host.stderr
      print(
        figures:format(app.key_count, count, bytes, app.backlog_bytes, lines, app.moved_seconds)
      )
      assert.same({}, kafka.read(app.dead_letter_topic))
      assert.is_true(bytes < app.backlog_bytes)
      assert.is_true(lines < 500)
    end
  end)

  it("a thousand bad records in a row do not stop the good ones behind them", function()
    local downstream = redis.start()
    local app = new_app(downstream, 1)
    app:send(events.numbered(2000, function(n)
      return { key = "k" .. n, type = n <= 1000 and "bad" or "good" }
    end))
    app:run(SCRIPT)
    local began = wait.now()
    wait.till("the good ones are handled", function()
      return count_handled(downstream, app) == 1000
    end, 600)
    print(("# passed after %.0f s"):format(wait.now() - began))
  end)
end)
