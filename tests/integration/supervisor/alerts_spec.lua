-- The alert rules that the manual offers.

local App = require("support.app")
local json = require("dkjson")
local metrics = require("support.metrics")
local process = require("support.process")
local scratch = require("support.scratch")
local tablex = require("pl.tablex")
local utils = require("pl.utils")
local uv = require("luv")

local RULES = uv.fs_realpath("docs/alerts.yml")

local function promtool(...)
  local child = process.spawn({ metrics.PROMTOOL, ... })
  assert.equal(0, child:wait(), child:transcript())
end

describe("the alert rules", function()
  it("are valid", function()
    promtool("check", "rules", "--lint-fatal", RULES)
  end)

  it("fire on a group's lag above 100,000, and on its first dead letter", function()
    local function series(name, values)
      return { series = name, values = values }
    end
    local function fires(alertname, eval_time, summary)
      local labels = { group = "a", severity = "warning" }
      local alert = { exp_labels = labels, exp_annotations = { summary = summary } }
      return { alertname = alertname, eval_time = eval_time, exp_alerts = { alert } }
    end
    local case = {
      interval = "1m",
      input_series = {
        series('neap_lag{group="a",topic="t",partition="0"}', "100000x30"),
        series('neap_lag{group="a",topic="t",partition="1"}', "1x30"),
        series('neap_lag{group="b",topic="t",partition="0",instance="old"}', "100000x30"),
        series('neap_lag{group="b",topic="t",partition="0",instance="new"}', "100000x30"),
        series('neap_dead_letters_total{group="a"}', "_x15 1x15"),
        series('neap_dead_letters_total{group="b"}', "7x30"),
      },
      alert_rule_test = {
        fires("NeapLagHigh", "6m", "a is 100k records behind"),
        fires("NeapDeadLetters", "18m", "a has new dead letters"),
      },
    }
    local file = scratch.folder() .. "/cases.yml"
    scratch.write(file, json.encode { rule_files = { RULES }, tests = { case } })
    promtool("test", "rules", file)
  end)

  it("each have a row in the manual", function()
    local function names(file, pattern)
      local found = {}
      for name in utils.readfile(file):gmatch(pattern) do
        found[#found + 1] = name
      end
      return found
    end
    assert.same(names(RULES, "alert: (%w+)"), names("docs/operations.md", "\n| `(Neap%w+)` |"))
  end)

  it("name only metrics that a host serves", function()
    local app = App.new()
    app.missing = scratch.name("missing")
    app:add_topic("schedules", 1, { ["retention.ms"] = -1 }) -- A fault: it is not compacted.
    app.queue = scratch.disk_folder()
    local script = [[
      neap.sink { name = "stored", topic = $topic, store_and_forward = { path = $queue } }
      neap.sink { name = "held", topic = $topic, delay = "handoff" }
      local sub = neap.subscribe { group = $group, topics = { $topic } }
      neap.subscribe { group = $group .. "-state", topics = { $topic }, state = true }
        :on("*", function() end)
      sub:on("soon", function(_, ctx)
        ctx:emit($topic, { type = "due", delay = "10ms" })
        ctx:emit($topic, { type = "distant", delay = "1h" })
      end)
      sub:on("due", function(_, ctx) ctx:emit($missing, { type = "blocked" }) end)
    ]]
    local host = app:run(script .. 'sub:on("distant", print)')
    app:send { { id = "a", type = "soon" } }
    host:wait_status("the second event is handled", function(status)
      return status.workers[1].blocked_topics[1]
    end)
    app:save(host, script)

    local unseen = {}
    for name in utils.readfile(RULES):gmatch("neap_[%w_]+") do
      unseen[name] = true
    end
    assert.is_true(unseen.neap_lag)
    host:wait_for("/metrics has a sample of each", function()
      for name in select(2, host:get("/metrics")):gmatch("\n(neap_[%w_]+)") do
        unseen[name] = nil
      end
      return next(unseen) == nil, "none of " .. table.concat(tablex.keys(unseen), ", ")
    end)
    app:add_topic("missing")
  end)
end)
