-- neap try.

local App = require("support.app")
local events = require("support.events")
local http_server = require("support.http_server")
local kafka = require("support.kafka")
local list = require("support.list")
local path = require("pl.path")
local scratch = require("support.scratch")

local SCRIPT = [[
  local sub = neap.subscribe { group = $group, topics = { $topic }, ordering = "key", state = true }
  sub:on("paid", function(event, ctx)
    print("noise")
    ctx.state.cents = (ctx.state.cents or 0) + event.data.cents
    local cents = event.data.cents * RATE
    local data = { cents = cents, id = neap.uuid(), at = neap.now(), a = 1, b = 2 }
    ctx:emit($out, { type = "booked", data = data })
    ctx:emit($out, { type = "reminder", delay = "1h" })
  end)
  sub:on("fetched", function(event, ctx)
    local response, err = neap.http.post($url .. "/price", { json = { id = event.id } })
    if not response then return nil, err end
    ctx:emit($out, { type = "priced", data = response.body })
  end)
]]

describe("neap try", function()
  local app, server

  local function folder(rate, script)
    return app:folder((script or SCRIPT):gsub("RATE", rate))
  end

  local function tally(...)
    local result = app:command("try", "--json", ...)
    assert.equal(0, result.code, result.errors)
    assert.equal(#result.stdout, #result:reports())
    local lines = {}
    for i, row in ipairs(result:reports()) do
      lines[i] = ("%s %s %s %d"):format(row.type, row.result, row.name or "-", row.count)
    end
    return lines, result
  end

  setup(function()
    server = http_server.start(function(request)
      request:respond("real")
    end)
    app = App.new { partitions = 3 }
    app.out, app.url, app.port = scratch.name("out"), server.url, server.port
    app:send(events.numbered(12, function(n)
      return {
        key = "k" .. n % 2,
        type = n <= 8 and "paid" or n <= 11 and "fetched" or "odd",
        data = { cents = n > 6 and n or 0 },
      }
    end))
  end)

  it("takes a rate and a breaker for no difference", function()
    local paced = SCRIPT:gsub("state = true", 'state = true, rate = "1/s", breaker = { after = 5 }')
    local output = app:succeed("try", folder("1", paced), "--against", folder("1"))
    assert.matches("do the same with 12 records, but only up to the calls", output)
  end)

  it("counts what the scripts would do, by type, and changes nothing", function()
    local lines, result = tally(folder("1"))
    assert.same({
      "fetched not made POST 127.0.0.1:" .. server.port .. " 3",
      "fetched retry - 3",
      "odd dead_letter - 1",
      "paid ack - 8",
      "paid delay reminder 8",
      "paid emit booked 8",
      "paid state - 4",
    }, lines)
    assert.matches("3 outside calls failed", result.errors)
    assert.not_matches("assigned", result.errors)
    assert.not_matches("dead%-lettered", result.errors)
    assert.same({}, server.connections)
    assert.same({}, kafka.committed(app.group, app.topic))
    local state_topic = app.group .. ".__state"
    for _, topic in ipairs { app.out, app.dead_letter_topic, app.schedules, state_topic } do
      assert.is_false(kafka.exists(topic), topic)
    end
  end)

  it("lists plain records under the type that their route goes by", function()
    local plain = App.new()
    kafka.produce(plain.topic, {
      { value = '{"kind":"paid"}' },
      { value = '{"kind":"paid"}' },
      { value = '{"kind":"voided"}' },
      { value = "{" },
    })
    local scripts = plain:folder [[
      neap.subscribe {
        group = $group, topics = { $topic }, format = "json_object", type_from = "$.kind",
      }:on("paid", function() end)
    ]]
    assert.same(
      { "paid ack - 2", plain.topic .. " reject - 1", "voided dead_letter - 1" },
      (tally(scripts))
    )
  end)

  it("gives scripts each record's own position", function()
    local other = App.new { partitions = 2 }
    other:send { { id = "1", partition = 1 }, { id = "2", partition = 1 } }
    kafka.delete_records(other.topic, 1, 1)
    local scripts = other:folder [[
      neap.topic { name = $topic, partitions = 1 }
      neap.subscribe { group = $group, topics = { $topic } }:on("*", function(_, ctx)
        ctx:emit("out", { type = ctx.partition .. "/" .. ctx.offset })
      end)
    ]]
    assert.same({ "test ack - 1", "test emit 1/1 1" }, (tally(scripts)))
  end)

  it("answers calls from a file of stubs, and takes only so many records", function()
    local stubs =
      scratch.folder { ["stubs.lua"] = 'return { http = function() return { body = "7" } end }' }
    local lines = tally(folder("1"), "--stubs", stubs .. "/stubs.lua")
    assert.same({ "fetched ack - 3", "fetched emit priced 3" }, { lines[1], lines[2] })
    assert.matches("tried 4 records", app:succeed("try", folder("1"), "--count", "4"))
    assert.same({}, server.connections)
  end)

  it("passes two versions that differ only in their text, their UUIDs and their clock", function()
    local slower = SCRIPT:gsub('print%("noise"%)', "neap.uuid()")
    assert.matches(
      "do the same with 12 records",
      app:succeed("try", folder("1", slower), "--against", folder("1"))
    )
  end)

  it("shows only where two versions differ, and exits with 1", function()
    local result = app:command("try", folder("2"), "--against", folder("1"), "--json")
    assert.equal(1, result.code)
    assert.matches("differ on 2 of 12 records: 2 paid", result.errors)
    local row = list.where(result:reports(), "type", "paid")[1]
    assert.same({ 1, 1 }, { #row.old, #row.new })
    assert.equal(2 * row.old[1]:match('"cents":(%d+)'), tonumber(row.new[1]:match('"cents":(%d+)')))
    local renamed = SCRIPT:gsub('"paid"', '"payed"')
    local text = app:command("try", folder("1", renamed), "--against", folder("1")).output
    assert.matches("+ dead_letter " .. app.group .. ': no route for the type "paid"', text, 1, true)
  end)

  it("keeps any library off the network, and the standard one from changing files", function()
    app.file, app.queue = scratch.folder() .. "/written", scratch.disk_folder() .. "/queue"
    local lines = tally(app:folder [[
      local ffi = require "ffi"
      ffi.cdef "int socket(int, int, int);"
      assert(ffi.C.socket(2, 1, 0) == -1, "the top level has a socket")
      io.open($file, "w")
      local sink = neap.sink {
        topic = "far", brokers = "127.0.0.1:" .. $port, store_and_forward = { path = $queue },
      }
      neap.subscribe { group = $group, topics = { $topic } }:on("*", function(event, ctx)
        assert(ffi.C.socket(2, 1, 0) == -1, "a handler has a socket")
        if event.type == "odd" then
          io.open($file, "a")
          os.execute("touch " .. $file)
          neap.redis.connect("redis://127.0.0.1:" .. $port):call("SET", "k", "v")
          ctx:emit("far", { type = "sent" })
        end
      end)
    ]])
    assert.same({
      "odd ack - 1",
      "odd emit sent 1",
      "odd not made SET 1",
      "odd not made io.open 1",
      "odd not made os.execute 1",
    }, { unpack(lines, 2, 6) })
    assert.same(
      { false, false, {} },
      { path.exists(app.file), path.exists(app.queue), server.connections }
    )
  end)

  it("fails when there is nothing to try, or the scripts do not load", function()
    local empty = app:command("try", folder("1"), "--from", "0s")
    assert.same({ 1, true }, { empty.code, empty.errors:find("give an earlier %-%-from") ~= nil })
    local broken = app:command("try", folder("1"), "--against", app:folder("error('broken')"))
    assert.same({ 2, true }, { broken.code, broken.errors:find("broken") ~= nil })
  end)
end)
