-- A host that stops while its group waits for another member.

local App = require("support.app")
local events = require("support.events")
local kafka = require("support.kafka")
local list = require("support.list")
local wait = require("support.wait")

describe("a stop during a slow rebalance", function()
  it("waits until it can commit, and so repeats nothing", function()
    local app = App.new { partitions = 6 }
    local script = [[
      neap.subscribe { group = $group, topics = { $topic }, retry = "in_place" }
        :on("*", function(event)
          if not event.id:find("^hold") then
            report { id = event.id, late = true }
          elseif os.getenv("SLOW") then
            report { holding = true }
            await("go")
          end
        end)
    ]]
    local flags = { role = "handlers" }
    local leaving = app:run(script, { flags = flags })
    local slow = app:run(script, { flags = flags, env = { SLOW = "1" } })
    kafka.wait_members(app.group, 2, app.topic)
    local function send(prefix)
      app:send(events.numbered(6, function(n)
        return { id = prefix .. n, partition = n - 1 }
      end))
    end
    send("hold")
    slow:wait_reports(3, { holding = true })

    -- Each must give the newcomer a partition, and the slow one cannot yet.
    local revoked = #leaving:logs("partitions revoked")
    local newcomer = app:start(script, { flags = flags })
    slow:wait_log("partitions revoked")
    leaving:wait_for("the other rejoins", function()
      return #leaving:logs("partitions revoked") > revoked
    end)
    send("")
    leaving:wait_reports(1)

    leaving:send("sigterm")
    wait.spin(8, function() -- Longer than a commit is awaited at any other time.
      return not leaving:running()
    end)
    app:open("go")
    leaving:wait_exit(0)
    app:wait_caught_up()
    local reports = list.join(leaving:reports(), slow:reports(), newcomer:reports())
    reports = list.where(reports, "late", true)
    assert.same(list.tally(list.numbers(6)), list.tally(list.pluck(reports, "id")))
  end)
end)
