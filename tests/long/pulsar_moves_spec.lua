-- Topics that move between two Pulsar brokers, under load.

local App = require("support.app")
local events = require("support.events")
local json = require("dkjson")
local pulsar = require("support.pulsar")
local pulsar_cluster = require("support.pulsar_cluster")
local tablex = require("pl.tablex")
local wait = require("support.wait")

local MOVES = 24
local KEYS = 50
local EVENTS_PER_SECOND = 1000

local SCRIPT = [[
  local sub = neap.subscribe { group = $group, topics = { $topic }, ordering = "key" }
  sub:on("*", function(event, ctx)
    ctx:emit($out, event)
    if event.id % 20 == 0 then
      local data = { due = neap.now() + 2 }
      ctx:emit($delayed, { type = "t", id = event.id, delay = "2s", data = data })
    end
  end)
]]

local function owner_of(topic)
  return pulsar.admin("GET", pulsar.path(topic .. "-partition-0") .. "/stats").ownerBroker
end

describe("topics that move between two brokers", function()
  it("lose no event, keep each key's order, and fire nothing early", function()
    local cluster = pulsar_cluster.start()
    local app = App.new { broker = pulsar, partitions = 6 }
    app:add_topic("out", 6)
    app:add_topic("delayed", 0)
    local options = { flags = { ["pulsar-admin"] = cluster.admins } }
    local hosts = { app:run(SCRIPT, options), app:run(SCRIPT, options) }
    local producer = pulsar.spawn_producer(app.topic)

    local began, sent = wait.now(), 0
    local function feed()
      while sent < (wait.now() - began) * EVENTS_PER_SECOND do
        sent = sent + 1
        local event = { specversion = "1.0", source = "spec", type = "t", id = tostring(sent) }
        producer:write(("k%d\t%s\n"):format(sent % KEYS, json.encode(event)))
      end
    end
    -- A bundle does not always go where it is sent, so the moves go on until enough have counted.
    local move, changes, owner = 0, 0, owner_of(app.topic)
    while move < MOVES or changes < MOVES / 4 - 1 do
      assert.is_true(move < 4 * MOVES, "its owner changed only " .. changes .. " times")
      local bundles = pulsar_cluster.BUNDLES
      local broker = math.floor(move / #bundles) % 2 + 1
      local _, status = pulsar.try("PUT", cluster:move_path(bundles[move % #bundles + 1], broker))
      assert.is_true(status == 204 or status == 412, status) -- That is, it is there already.
      wait.spin(2, feed)
      local now = owner_of(app.topic)
      move, changes, owner = move + 1, changes + (now == owner and 0 or 1), now
    end
    producer.stdin:shutdown()
    assert.equal(0, producer:wait())
    app:wait_caught_up()

    local last, records = {}, pulsar.read(app.out)
    for _, record in ipairs(records) do
      local n = tonumber(events.decode(record).id)
      local newest = last[record.key] or (n - 1) % KEYS + 1 - KEYS
      assert.is_true(n <= newest + KEYS, "an event of " .. record.key .. " was passed over")
      last[record.key] = math.max(n, newest)
    end
    for n = sent - KEYS + 1, sent do
      assert.equal(n, last["k" .. n % KEYS])
    end
    wait.till("every delayed event has fired", function()
      local fired = {}
      for _, record in ipairs(pulsar.read(app.delayed)) do
        local event = events.decode(record)
        assert.is_true(record.timestamp + 1 >= event.data.due * 1000)
        fired[event.id] = true
      end
      return tablex.size(fired) == math.floor(sent / 20), tostring(tablex.size(fired))
    end)
    for _, host in ipairs(hosts) do
      assert.equal(0, host:ready():status().workers[1].restarts)
      assert.same({}, host:logs(nil, "error"))
    end
    print(("# %d events, %d moves, %d repeats"):format(sent, move, #records - sent))
  end)
end)
