-- The host writes the usual message without the Lua that checks all others. Both must agree.

local App = require("support.app")
local events = require("support.events")
local kafka = require("support.kafka")
local scratch = require("support.scratch")
local tablex = require("pl.tablex")

local TRACE = "00-7d1f3c5a9b2e4f60a1b2c3d4e5f60718-1a2b3c4d5e6f7081-01"
local TEXT_DATA_TAG = 7 * 8 + 2

local SCRIPT = [[
  local shortcut = require("neap.host.publish").emit_shortcut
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
  }
  local UNUSUAL = {
    {},
    { type = "" },
    { type = "\255" },
    { type = "t", "listed" },
    { type = "t", id = 7 },
    { type = "t", key = false },
    { type = "t", subject = "\255" },
    { type = "t", delay = 1 },
    { type = "t", data = print },
    { type = "t", schema = "shop.Order" },
    { type = "t", schema = "x/shop.Order", data = {} },
    { type = "t", schema = "shop.Order", data = { totl = 1 } },
  }
  neap.subscribe { group = $group, topics = { $topic } }:on("*", function(event, ctx)
    for _, message in ipairs(USUAL) do
      assert(shortcut(event.subject, message, event), "the shortcut refused a usual message")
      ctx:emit(event.subject, message, {}) -- Options send it the long way.
    end
    local taken = 0
    for _, message in ipairs(UNUSUAL) do
      taken = taken + (shortcut(event.subject, message, event) and 1 or 0)
    end
    report { id = event.id, usual = #USUAL, unusual_taken = taken }
  end)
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

describe("the shortcut for the usual message", function()
  local app, host

  lazy_setup(function()
    app = App.new()
    app.files = {
      ["shop.proto"] = [[
        syntax = "proto3";
        package shop;
        message Order { int32 total = 1; string note = 2; }
      ]],
    }
    host = app:run(SCRIPT)
  end)

  for name, trace in pairs({
    ["no trace"] = {},
    ["a trace in attributes"] = { traceparent = TRACE, tracestate = "a=b" },
    ["a trace in headers"] = { headers = { { "traceparent", TRACE }, { "tracestate", "c=d" } } },
    ["only a trace's state"] = { tracestate = "a=b", headers = { { "tracestate", "c=d" } } },
  }) do
    it("writes what the long way does, for an event with " .. name, function()
      local topic = kafka.create_topic(scratch.name("out"))
      app:send { tablex.union({ id = name, subject = topic }, trace) }
      local report = host:wait_report { id = name }
      app:wait_caught_up()
      local records = kafka.read(topic)
      assert.same({ 2 * report.usual, 0 }, { #records, report.unusual_taken })
      for n = 1, #records, 2 do
        assert.same(contents(records[n + 1]), contents(records[n]))
      end
    end)
  end
end)
