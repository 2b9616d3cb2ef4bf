-- The script API at its edges: unusual payloads, and the slips that authors make.

local App = require("support.app")
local events = require("support.events")
local kafka = require("support.kafka")
local neap = require("support.neap")
local scratch = require("support.scratch")

describe("a running script", function()
  local app

  -- Each event's subject names the topic to write to.
  lazy_setup(function()
    app = App.new()
    app:run [[
      local sub = neap.subscribe { group = $group, topics = { $topic }, max_attempts = 1 }
      sub:on("address", function() return nil, "db.internal:5432: connection refused" end)
      sub:on("table", function() return nil, { message = "no such account" } end)
      sub:on("null", function() neap.sleep(neap.null) end)
      sub:on("unsent", function()
        return neap.publish("no.such.topic", { type = "t", timeout = "3s" })
      end)
      sub:on("read.*", function(event, ctx)
        local _ = event.data
        ctx:emit(event.subject, event)
      end)
      sub:on("global", function(event, ctx)
        type, pairs, select = event.type, nil, nil
        ctx:emit(event.subject, event)
      end)
      sub:on("finalized", function(event, ctx)
        local cache, is_over = neap.cache("finalized"), false
        cache:set("ours", ("a"):rep(300))
        cache:set("theirs", ("b"):rep(300))
        local function meddle_at_each_collection()
          getmetatable(newproxy(true)).__gc = function()
            return is_over or cache:get("theirs") and meddle_at_each_collection()
          end
        end
        meddle_at_each_collection()
        local pause, mixed_up = collectgarbage("setpause", 0), 0
        for n = 1, 2000 do
          cache:set("ours", ("a"):rep(300) .. n)
          mixed_up = mixed_up + (cache:get("ours") == ("a"):rep(300) .. n and 0 or 1)
        end
        is_over = collectgarbage("setpause", pause)
        return neap.reject(mixed_up .. " were mixed up")
      end)
      local pairs = pairs
      neap.intercept("publish", function(next)
        return function(ctx)
          if ctx.request.type == "read.strip" then
            ctx.request.data = nil
          elseif ctx.request.type == "read.copy" then
            local copy = {}
            for name, field in pairs(ctx.request) do copy[name] = field end
            ctx.request = copy
          end
          next(ctx)
        end
      end)
    ]]
  end)

  local function failure_of(event_type)
    app:send { { id = event_type, key = event_type, type = event_type, subject = "out" } }
    return kafka.header(app:wait_dead_letter(event_type), "neap-error")
  end

  it("gets its own results when a finalizer calls the API in the middle of a call", function()
    assert.equal("0 were mixed up", failure_of("finalized"))
  end)

  -- Has an event with this payload handled. Returns the event that it caused, and its record.
  local function forward(event_type, content_type, payload)
    local topic = kafka.create_topic(scratch.name("out"))
    local headers = {
      { "ce_specversion", "1.0" },
      { "ce_id", "cause" },
      { "ce_source", "test" },
      { "ce_type", event_type },
      { "ce_subject", topic },
      { "content-type", content_type },
    }
    kafka.produce(app.topic, { { value = payload, headers = headers } })
    local record = kafka.wait_records(topic, 1)[1]
    return events.decode(record), record
  end

  it("is told its own line when the error begins with an address", function()
    assert.matches("main.lua:2: db.internal:5432:", failure_of("address"), 1, true)
  end)

  it("is told the message of an error that it returns as a table", function()
    assert.matches("main.lua:3: no such account", failure_of("table"), 1, true)
  end)

  it("is told when the offending value is neap.null", function()
    assert.matches("main.lua:4: neap.sleep.* got neap.null", failure_of("null"))
  end)

  it("learns of a failed publish through an interceptor that returns nothing", function()
    assert.matches("no.such.topic", failure_of("unsent"), 1, true)
  end)

  it("forwards the payload false", function()
    assert.equal("false", forward("read.plain", "application/json", "false").raw)
  end)

  it("forwards bytes that it has read as bytes, though they could pass for text", function()
    local _, record = forward("read.plain", "application/octet-stream", "abc")
    local BINARY_DATA = string.char(6 * 8 + 2) -- The tag of that field of the envelope.
    assert.matches(BINARY_DATA .. "\3abc", record.value, 1, true)
  end)

  it("forwards no payload once an interceptor has removed it", function()
    assert.is_nil(forward("read.strip", "application/json", '{"card":4111}').raw)
  end)

  it("forwards the payload in an interceptor's copy of the request", function()
    assert.equal('{"n":1}', forward("read.copy", "application/json", '{"n":1}').raw)
  end)

  it("keeps the API working when it overwrites standard globals", function()
    assert.equal('{"n":1}', forward("global", "application/json", '{"n":1}').raw)
  end)
end)

describe("neap tail", function()
  it("prints an indented payload on one line, with its text and numbers untouched", function()
    local topic = kafka.create_topic(scratch.name("indented"))
    local payload = '{\r\n  "note": "a\\n  b",\n\t"total": 1.10\n}'
    local sent =
      neap.command { "publish", topic, "-b", kafka.BROKERS, "--type", "t", "--data", payload }
    assert.equal(0, sent.code, sent.errors)
    local lines = neap.command({ "tail", topic, "-b", kafka.BROKERS, "--exit" }).stdout
    assert.equal(1, #lines)
    assert.matches('"data":{"note": "a\\n  b","total": 1.10}', lines[1], 1, true)
  end)
end)

describe("a script that is loading", function()
  local function check(files)
    files["main.lua"] = 'local neap = require "neap"\n' .. files["main.lua"]
    return neap.command { "check", scratch.folder(files) }
  end

  it("is refused when an unset variable leaves a gap in its topics", function()
    local result = check {
      ["main.lua"] = [[neap.subscribe { group = "g", topics = { "a", nil, "c" } }:on("*", print)]],
    }
    assert.equal(2, result.code)
    assert.matches("main.lua:2: topics has nil at position 2", result.errors, 1, true)
  end)

  it("is refused when its operations are a set rather than a list", function()
    local result = check { ["main.lua"] = 'neap.intercept({ "handle", publish = true }, print)' }
    assert.equal(2, result.code)
    assert.matches('main.lua:2: .* must be a list, but has the key "publish"', result.errors)
  end)

  it("gets a module that registers itself instead of returning", function()
    local result = check {
      ["lib/old.lua"] = 'module(...)\nanswer = "old"',
      ["main.lua"] = [[
        neap.subscribe { group = "g", topics = require("lib.old").answer }:on("*", print)
      ]],
    }
    assert.equal(0, result.code, result.errors)
  end)
end)
