-- The encoder reads a script's own table or event, or the request that interceptors have left. One
-- that only calls `next` must change neither a record nor an error.

local App = require("support.app")
local events = require("support.events")
local kafka = require("support.kafka")
local scratch = require("support.scratch")
local tablex = require("pl.tablex")
local vectors = require("support.vectors")

local TRACE = "00-7d1f3c5a9b2e4f60a1b2c3d4e5f60718-1a2b3c4d5e6f7081-01"
local TEXT_DATA_TAG = 7 * 8 + 2

local SCRIPT = [[
  local USUAL = {
    { type = "t" },
    { type = "t", id = "i", source = "/s", subject = "Grüße", key = "\0\255" },
    { type = "t", id = "i", data = { b = { 1, 2 }, a = neap.null } },
    { type = "t", id = "i", data = false },
    { type = "t", id = "i", data = 0.1 },
    { type = "t", id = "i", data = neap.null },
    { type = "t", id = "i", data = "" },
    { type = "t", id = "i", data = "Grüße" },
    { type = "t", id = "i", data = "\255\0" },
    { type = "t", id = "i", schema = "shop.Order", data = { note = "n", total = 7 } },
    { type = "t", id = "i", schema = "shop.Order", data = {} },
    { type = "t", id = "i", schema = "shop.Order" },
    { type = "t", id = 7, subject = "\255", time = 1.5, partition = 0 },
    { type = "t", id = "i", extensions = { partitionkey = 7, tracestate = "x=y", on = true } },
    { type = "t", id = "i", headers = { n = 0.1, traceparent = "own" }, format = "ce_json" },
  }
  local MISTAKES = {
    {},
    { type = "" },
    { type = "\255" },
    { type = "t", "listed" },
    { type = "t", id = {} },
    { type = "t", time = true },
    { type = "t", partition = -1 },
    { type = "t", format = "cloudevents" },
    { type = "t", headers = { "listed" } },
    { type = "t", extensions = { Upper = 1 } },
    { type = "t", data = print },
    { type = "t", schema = "x/shop.Order", data = {} },
    { type = "t", schema = "shop.Order", data = { totl = 1 } },
  }
  neap.subscribe { group = $group, topics = { $topic } }:on("*", function(event, ctx)
    for _, message in ipairs(USUAL) do
      ctx:emit(event.subject, message)
    end
    local errors, taken = {}, 0
    for i, message in ipairs(MISTAKES) do
      local ok, err = pcall(function() ctx:emit(event.subject, message) end)
      errors[i], taken = err, taken + (ok and 1 or 0)
    end
    report { id = event.id, usual = #USUAL, errors = errors, mistakes_taken = taken }
  end)
]]

local INTERCEPTOR = [[
  neap.intercept("publish", function(next) return function(ctx) return next(ctx) end end)
]]

-- All that a reader can see, but for the time and a made-up id.
local function contents(record)
  local event = events.decode(record)
  local function hide(text)
    return text == event.id and #text == 36 and "a UUID" or text
  end
  local headers = {}
  for _, header in ipairs(record.headers) do
    headers[header[1]] = hide(header[2])
  end
  return {
    key = hide(record.key),
    headers = headers,
    header_count = #record.headers,
    event = tablex.union(event, { id = hide(event.id), time = event.time and "a time" }),
    is_text = event.raw and record.value:sub(-#event.raw - 2):byte() == TEXT_DATA_TAG,
    names_its_message = record.value:find("type.googleapis.com/shop.Order", 1, true) ~= nil,
  }
end

describe("an interceptor that only calls next", function()
  local direct, intercepted

  local function start(script)
    local app = App.new()
    app.files = {
      ["shop.proto"] = [[
        syntax = "proto3";
        package shop;
        message Order { int32 total = 1; string note = 2; }
      ]],
    }
    return { app = app, host = app:run(script, { flags = { source = "/app" } }) }
  end

  lazy_setup(function()
    direct, intercepted = start(SCRIPT), start(SCRIPT .. INTERCEPTOR)
  end)

  for name, trace in pairs({
    ["no trace"] = {},
    ["a trace in attributes"] = { traceparent = TRACE, tracestate = "a=b" },
    ["a trace in headers"] = { headers = { { "traceparent", TRACE }, { "tracestate", "c=d" } } },
    ["only a trace's state"] = { tracestate = "a=b", headers = { { "tracestate", "c=d" } } },
  }) do
    it("changes nothing, for an event with " .. name, function()
      local function outcome(run)
        local topic = kafka.create_topic(scratch.name("out"))
        run.app:send { tablex.union({ id = name, source = "/in", subject = topic }, trace) }
        local report = run.host:wait_report { id = name }
        run.app:wait_caught_up()
        local records = kafka.read(topic)
        assert.same({ report.usual, 0 }, { #records, report.mistakes_taken })
        local seen = { errors = report.errors }
        for n, record in ipairs(records) do
          seen[n] = contents(record)
        end
        return seen
      end
      assert.same(outcome(direct), outcome(intercepted))
    end)
  end
end)

describe("an interceptor that only calls next, around forwards and sinks", function()
  local FORWARDS = [[
    local function sink(options)
      options.topic, options.properties = $out, { ["linger.ms"] = 0 }
      return neap.sink(options)
    end
    local targets = {
      $out,
      sink { format = "ce_json" },
      sink { format = "ce_binary" },
      sink { format = "csv", columns = { "b", "a" } },
    }
    neap.subscribe { group = $group, topics = { $topic } }:on("*", function(event, ctx)
      local errors = {}
      local function send(target, message)
        local ok, err = pcall(neap.publish, target, message)
        table.insert(errors, ok and "" or type(err) == "table" and err.reason or err)
      end
      for _, target in ipairs(targets) do
        send(target, event)
        send(target, { type = "t", id = "i", time = 1, data = { a = 1, b = 2 } })
        send(target, { type = "t", id = "i", time = 1, data = { a = 1 }, format = "json_object" })
      end
      pcall(function() return event.data end)
      send($out, event)
      report { offset = ctx.offset, errors = errors }
    end)
  ]]

  -- Extensions and headers come in the order of a Lua table, which differs between processes.
  local function sorted(bytes)
    local list = {}
    for byte in (bytes or "null"):gmatch(".") do
      table.insert(list, byte)
    end
    table.sort(list)
    return table.concat(list)
  end

  local function outcome(script)
    local app = App.new { partitions = 1 }
    app.out = kafka.create_topic(scratch.name("out"), 1)
    local records = tablex.imap(function(vector)
      return vector.record
    end, vectors.load("cloudevents.jsonl"))
    table.insert(
      records,
      1,
      events.record {
        id = "first",
        notbefore = "2030-01-31T09:30:00Z",
        subject = 7,
        partitionkey = "k",
        traceparent = TRACE,
        headers = { { "x", "1" }, { "null" }, { "x", "2" }, { "tracestate", "a=b" } },
      }
    )
    kafka.produce(app.topic, records)
    local host = app:run(script, { flags = { source = "/app" } })
    app:wait_caught_up(120)
    local seen = { first = host:wait_report({ offset = 0 }).errors }
    for n, record in ipairs(kafka.read(app.out)) do
      local headers = tablex.imap(function(header)
        return header[1] .. "=" .. tostring(header[2])
      end, record.headers)
      table.sort(headers)
      seen[n] = { key = record.key, headers = headers, value = sorted(record.value) }
    end
    return seen
  end

  it("changes nothing, for an event in any form", function()
    local direct = outcome(FORWARDS)
    assert.is_true(#direct > 300)
    assert.same(direct, outcome(FORWARDS .. INTERCEPTOR))
  end)
end)
