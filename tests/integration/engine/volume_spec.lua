-- A large backlog, with retries, through a crash.

local App = require("support.app")
local events = require("support.events")
local kafka = require("support.kafka")
local list = require("support.list")
local tablex = require("pl.tablex")
local utils = require("pl.utils")
local wait = require("support.wait")

local EVENTS = 100000

describe("100,000 events", function()
  it("are all handled, with their emits, although the host is killed midway", function()
    local app = App.new { partitions = 4 }
    app:add_topic("out", 2)
    -- One event in twenty succeeds only on its second attempt, and emits then. The gate keeps each
    -- partition from finishing before the kill, however fast the host is. The ids go to a file,
    -- since a host that is killed loses the output that it has queued.
    local script = [[
      local record = assert(io.open($gates .. "handled", "a"))
      local sub = neap.subscribe { group = $group, topics = { $topic }, ordering = "key" }
      sub:on("*", function(event, ctx)
        local n = tonumber(event.id)
        if n > 80000 and n <= 80004 then await("restarted") end
        if n % 20 == 0 then
          if ctx.attempt == 1 then return neap.retry { delay = "200ms" } end
          ctx:emit($out, { type = "done", key = event.id })
        end
        record:write(event.id .. "\n")
        record:flush()
        print(event.id)
      end)
    ]]
    app:send(events.numbered(EVENTS, function(n)
      return { key = tostring(n % 997), partition = n % 4 }
    end))

    local first = app:start(script, App.MORTAL)
    first:wait_for("half are handled", function()
      return #first.stdout >= EVENTS / 2, tostring(#first.stdout)
    end, 3 * wait.DEADLINE_SECONDS)
    first:kill()
    assert.is_true(kafka.lag(app.group, app.topic) > 0)

    app:open("restarted")
    local second = app:start(script)
    second:wait_for("every event is handled", function()
      local count = tablex.size(list.tally(utils.readlines(app.gates .. "handled")))
      return count == EVENTS, EVENTS - count .. " missing"
    end, 3 * wait.DEADLINE_SECONDS)
    local handled = list.tally(utils.readlines(app.gates .. "handled"))
    for n = 1, EVENTS do
      assert(handled[tostring(n)], n .. " was not handled")
    end

    app:wait_caught_up()
    wait.till("every retried event has emitted", function()
      local emitted = tablex.size(list.tally(list.pluck(kafka.read(app.out), "key")))
      return emitted == EVENTS / 20, tostring(emitted)
    end)
    assert.same({}, kafka.read(app.dead_letter_topic))
  end)
end)
