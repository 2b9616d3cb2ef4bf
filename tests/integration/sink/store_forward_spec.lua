-- Store-and-forward, on real Kafka. A port with nothing on it stands for a cluster that is away.

local App = require("support.app")
local events = require("support.events")
local json = require("dkjson")
local kafka = require("support.kafka")
local list = require("support.list")
local metrics = require("support.metrics")
local neap = require("support.neap")
local scratch = require("support.scratch")
local utils = require("pl.utils")
local wait = require("support.wait")

local function series(name, sink)
  return ('neap_store_forward_%s{sink="%s"}'):format(name, sink)
end

describe("store-and-forward", function()
  it("commits during an outage, and after a kill replays or parks every record", function()
    local app = App.new()
    app:add_topic("out", 1, { ["max.message.bytes"] = 2000 })
    app.far = "127.0.0.1:" .. scratch.port()
    local script = [[
      local out = neap.sink {
        name = "../out", topic = $out, brokers = $far, store_and_forward = {} }
      neap.subscribe { group = $group, topics = { $topic } }:on("*", function(event, ctx)
        if event.id == "50" then
          local noise = neap.hex.encode(neap.crypto.random(4000))
          local receipt = assert(neap.publish(out, { id = "big", type = "t", data = noise }))
          report { has_position = receipt.offset ~= nil or receipt.partition ~= nil }
        end
        ctx:emit(out, event)
      end)
    ]]
    local state = scratch.disk_folder()
    local flags = { ["state-dir"] = state, role = "handlers" }
    local host = app:run(script, { flags = flags, properties = App.MORTAL.properties })
    local sent = events.numbered(100)
    app:send(sent)
    app:wait_caught_up()
    assert.is_false(host:wait_report({}).has_position)
    metrics.check(metrics.wait(host, {
      [series("buffered_total", "../out")] = 101,
      [series("queued_records", "../out")] = 101,
    }))
    local path = host:status().workers[1].sinks[1].queue.path
    assert.matches("/queues/%%2E%.%%2Fout$", path)

    local rival = ("neap.sink { topic = $out, store_and_forward = { path = %q } }"):format(path)
    assert.equal(0, neap.command({ "check", app:folder(rival) }).code)
    local second = app:start(rival, { flags = { role = "handlers" } })
    second:wait_exit(2)
    assert.matches("another host is using it", second:transcript())

    host:kill()
    app.far, flags.workers = kafka.BROKERS, 2
    host = app:start(script, { flags = flags })
    metrics.wait(host, {
      [series("replayed_total", "../out")] = 100,
      [series("parked_total", "../out")] = 1,
      [series("queued_records", "../out")] = 0,
      [series("queued_bytes", "../out")] = 0,
    })
    assert.same(list.pluck(sent, "id"), events.ids(kafka.read(app.out)))
    local parked = app.out .. ".__deadletter"
    local listing = neap.command({ "dlq", "list", parked, "--json", "-b", kafka.BROKERS })
    assert.equal(1, #listing.stdout, listing.errors)
    assert.equal("big", json.decode(listing.stdout[1]).id, listing.output)
  end)

  it("blocks or drops when full, and empties a queue that a reload has left behind", function()
    local app = App.new()
    app:add_topic("out")
    app:add_topic("lossy")
    app.far = "127.0.0.1:" .. scratch.port()
    local script = [[
      local function options(when_full)
        return $far ~= $near and { max_bytes = "2KiB", when_full = when_full }
      end
      local out = neap.sink {
        name = "out", topic = $out, brokers = $far, store_and_forward = options "block" }
      local lossy = neap.sink {
        name = "lossy", topic = $lossy, brokers = $far, store_and_forward = options "drop" }
      neap.subscribe { group = $group, topics = { $topic } }:on("*", function(event, ctx)
        ctx:emit(out, event)
        ctx:emit(lossy, event)
      end)
    ]]
    app.near = kafka.BROKERS
    local flags = { ["state-dir"] = scratch.disk_folder(), role = "handlers" }
    local host = app:run(script, { flags = flags })
    local sent = events.numbered(40)
    app:send(sent)
    host:wait_partition(app.topic, 0, "is held", function(entry)
      return entry.held_by and entry.held_by:find("is full", 1, true)
    end)
    local kept = host:wait_for("each record is stored or dropped", function()
      local values = metrics.read(host).values
      local stored = values[series("buffered_total", "lossy")]
      return stored + values[series("dropped_total", "lossy")] == 40 and stored
    end)
    assert.is_true(kept > 0 and kept < 40 and app:committed() < 40)

    app.far = app.near
    scratch.write(host.argv[3] .. "/main.lua", utils.readfile(app:folder(script) .. "/main.lua"))
    assert.matches("/queues/", host:wait_log("no longer name a queue", "warn").path)
    app:wait_caught_up()
    metrics.wait(host, {
      [series("queued_records", "out")] = false,
      [series("queued_records", "lossy")] = false,
    })
    assert.same(list.pluck(sent, "id"), events.ids(kafka.read(app.out)))
    assert.equal(kept, #kafka.read(app.lossy))
  end)

  it("does not replay records so old that their topic would delete them unread", function()
    local app = App.new()
    app:add_topic("brief", 1, { ["retention.ms"] = 2000 })
    app:add_topic("lasting")
    -- A record from the future keeps its segment, so that the test does not race the broker.
    kafka.produce(app.brief, { { value = "", timestamp = math.floor(wait.now() + 1800) * 1000 } })
    app.far = "127.0.0.1:" .. scratch.port()
    local script = [[
      local function sink(topic)
        return neap.sink { topic = topic, brokers = $far, store_and_forward = {} }
      end
      local brief, lasting = sink($brief), sink($lasting)
      neap.subscribe { group = $group, topics = { $topic } }:on("*", function(event, ctx)
        ctx:emit(brief, event)
        ctx:emit(lasting, event)
      end)
    ]]
    local options = { flags = { ["state-dir"] = scratch.disk_folder(), role = "handlers" } }
    local host = app:run(script, options)
    local before_ms = math.floor(wait.now() * 1000)
    app:send { { id = "a" } }
    app:wait_caught_up()
    local stored_ms = math.ceil(wait.now() * 1000)
    host:stop()
    wait.till("the record has outlived the retention", function()
      return wait.now() * 1000 > stored_ms + 2000
    end)

    app.far = kafka.BROKERS
    host = app:start(script, options)
    local kept = kafka.wait_records(app.lasting, 1)[1]
    assert.is_true(kept.timestamp >= before_ms and kept.timestamp <= stored_ms)
    assert.is_nil(kafka.header(kept, "neap-published-at"))
    local redated = kafka.wait_records(app.brief, 2)[2]
    assert.is_true(redated.timestamp >= stored_ms + 2000, "it is older than the retention")
    local published_ms = tonumber(kafka.header(redated, "neap-published-at"))
    assert.is_true(published_ms >= before_ms and published_ms <= stored_ms)
    assert.equal(app.brief, host:wait_log("get a new timestamp", "warn").topic)
  end)

  it("has bad settings refused by neap check, with their line", function()
    for options, problem in pairs {
      ['{}, delivery = "fire_and_forget"'] = 'needs delivery = "wait_for_ack"',
      ["{ max_bytes = 0 }"] = "store_and_forward.max_bytes must be",
      ['{ retry_interval = "0s" }'] = "store_and_forward.retry_interval must be longer",
      ['{ when_full = "dorp" }'] = "store_and_forward.when_full cannot be",
      ['{ path = "q/./a/" }'] = 'the sink "a" has its queue in',
    } do
      local script = ([[
        require("neap").sink { topic = "a", store_and_forward = { path = "q/a" } }
        require("neap").sink { topic = "b", store_and_forward = %s }
      ]]):format(options)
      local result = neap.command({ "check", scratch.folder { ["main.lua"] = script } })
      assert.equal(2, result.code)
      assert.matches("main.lua:2: ", result.errors, 1, true)
      assert.matches(problem, result.errors, 1, true)
    end
  end)
end)
