-- The state log at full size, and on a cluster that cannot give it transactions.

local App = require("support.app")
local Broker = require("support.broker")
local kafka = require("support.kafka")
local utils = require("pl.utils")

local MILLION = 1000000

-- What the kernel can take back, such as the pages of the local copy, is left out.
local function anonymous_mb(host)
  local status = utils.readfile(("/proc/%d/status"):format(host:status().workers[1].pid))
  return tonumber(status:match("RssAnon:%s*(%d+) kB")) / 1000
end

describe("a key with a million events behind its retry", function()
  it("takes little memory, holds up no other key, and keeps its order over a crash", function()
    local app = App.new()
    app.count = MILLION
    local script = [[
      local seen = 0
      neap.subscribe {
        group = $group, topics = { $topic }, format = "raw",
        max_attempts = false, backoff = { min = 1, max = 1 },
      }:on("*", function(_, ctx)
        if ctx.key == "other" then
          report { other = true }
        elseif ctx.offset == 0 and not os.rename($gates .. "mend", $gates .. "mend") then
          return neap.retry()
        else
          if ctx.offset ~= seen then report { out_of_order = ctx.offset } end
          seen = ctx.offset + 1
          if seen == $count then report { done = true } end
        end
      end)
    ]]
    local first = app:run(script, App.MORTAL)
    kafka.fill(app.topic, { count = MILLION, bytes = 200, per_batch = 1000, in_key = true })
    kafka.produce(app.topic, { { key = "other", value = "" } })
    local peak = 0
    first:wait_for("the other key is handled", function()
      peak = math.max(peak, anonymous_mb(first))
      return #first:reports { other = true } == 1
    end, 300)
    app:wait_caught_up()
    first:wait_partition(app.topic, 0, "all wait", function(partition)
      return partition.waiting == MILLION
    end)
    first:kill()

    app:open("mend")
    local second = app:start(script)
    second:wait_log("scripts loaded")
    second:wait_for("the key is done", function()
      peak = math.max(peak, #second:reports() == 0 and anonymous_mb(second) or 0)
      return #second:reports() > 0
    end, 600)
    assert.same({ { done = true } }, second:reports())
    print(("# peak: %d MB"):format(peak))
    assert.is_true(peak < 150, ("the peak was %d MB, and the events take 200"):format(peak))
  end)
end)

describe("a lone broker with Kafka's settings for transactions", function()
  it("is named as the cause, and nothing is handled", function()
    kafka.use(Broker.new({ "transaction.state.log.replication.factor=3" }):start().address)
    local app = App.new()
    app:send { { id = "a" } }
    local host = app:start [[
      neap.subscribe { group = $group, topics = { $topic }, exactly_once = true }
        :on("*", function(event) report { id = event.id } end)
    ]]
    local cause = host:wait_log("a transaction failed", "error").cause
    assert.matches("as many brokers as its transaction.state.log.replication.factor", cause)
    assert.is_false(host:status().ready)
    assert.same({}, host:reports())
    host:stop()
  end)
end)
