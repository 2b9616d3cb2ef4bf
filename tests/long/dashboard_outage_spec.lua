-- The dashboard in a real browser, while a real broker dies and comes back.

local App = require("support.app")
local Broker = require("support.broker")
local browser = require("support.browser")
local events = require("support.events")
local kafka = require("support.kafka")
local scratch = require("support.scratch")
local uv = require("luv")
local wait = require("support.wait")

local SCRIPT = [[
  neap.subscribe { group = $group, topics = { $topic }, ordering = "key", state = true }
    :on("*", function(event, ctx)
      ctx.state.last = event.id
    end)
]]

describe("the dashboard", function()
  it("shows an outage and a restore, and no figure that it does not know", function()
    local broker = Broker.new():start()
    kafka.use(broker.address)
    local app = App.new { partitions = 2 }
    local admin = "127.0.0.1:" .. scratch.port()
    local host = app:run(SCRIPT, { flags = { admin = admin } })
    local page = browser.open("http://" .. admin .. "/")
    local function figures()
      return page:texts("#figure-lag .value, #figure-schedules .value")
    end
    local function wait_figures(text)
      wait.till("the lag and the schedules read " .. text, function()
        local shown = figures()
        return shown[1] == text and shown[2] == text, table.concat(shown, " ")
      end)
    end
    app:send(events.numbered(100, function(n)
      return { key = "k" .. n }
    end))
    page:wait_text("#state", "Ready")
    wait_figures("0")

    broker:kill()
    page:wait_text("#state", "No broker")
    page:wait_text("#problems", "can reach no broker")
    wait_figures("–")
    wait.throughout(15, "the notice stands, and no figure is made up", function()
      return page:texts("#state")[1] == "No broker" and table.concat(figures()) == "––"
    end)

    broker:start()
    page:wait_text("#state", "Ready")
    wait_figures("0")
    assert.matches("M.*M", page:evaluate('document.querySelector("#lag .line").getAttribute("d")'))

    -- A restore waits for the outcome of a transaction in the state log.
    local finish =
      kafka.begin_transaction(app.group .. ".__state", { { key = "k", partition = 0 } })
    assert(uv.kill(host:status().workers[1].pid, "sigkill"))
    page:wait_text("#problems", "is restoring its state for partition 0")
    page:wait_text("#state", "Restoring")
    finish("abort")
    page:wait_text("#state", "Ready")
    assert.same({}, page.complaints)
  end)
end)
