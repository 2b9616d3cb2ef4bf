-- What goes on while stalled handlers hold all of the worker's memory budget.

local App = require("support.app")
local http_server = require("support.http_server")
local kafka = require("support.kafka")
local list = require("support.list")
local redis = require("support.redis")

local MB = 1e6

local SCRIPT = [[
  neap.subscribe { group = $group, topics = { $topic }, format = "raw", timeout = "5m" }
    :on("*", function()
      await("go")
      report { kind = "hog" }
    end)

  neap.subscribe { group = $group .. "-other", topics = { $other }, format = "raw" }
    :on("*", function(event, ctx)
      local client = neap.redis.connect($redis, { timeout = 30 + ctx.partition })
      local body = assert(neap.http.get($url)).body
      local reply = assert(client:call("GET", "big"))
      report { kind = "other", bytes = #event.data + #body + #reply }
    end)
]]

describe("with the memory budget spent by a stalled subscription", function()
  it("the others and their replies go on, and its own partitions say what they wait for", function()
    local app = App.new { partitions = 16 }
    local server = redis.start()
    server:call("SETRANGE", "big", tostring(2 * MB - 1), "x")
    app.redis = server.url
    app.url = http_server.start(function(request)
      request:respond(("x"):rep(2 * MB))
    end).url
    app:add_topic("other", 4)
    kafka.fill(app.topic, { count = 16, bytes = 15 * MB, codec = "zstd" })
    local host = app:run(SCRIPT)

    host:wait_status("a partition waits for memory", function(status)
      local reasons = table.concat(list.pluck(status.stalled, "reason"), "\n")
      return reasons:find("waits for memory that unfinished records of other partitions hold")
    end)
    kafka.fill(app.other, { count = 12, bytes = 500000, codec = "zstd" })
    kafka.fill(app.other, { count = 1, bytes = 15 * MB, codec = "zstd" })
    host:wait_reports(12, { bytes = 4.5 * MB })
    host:wait_report { bytes = 19 * MB }

    app:open("go")
    app:wait_caught_up()
    assert.equal(16, #host:wait_reports(16, { kind = "hog" }))
  end)
end)
