-- neap.topic.

local App = require("support.app")
local kafka = require("support.kafka")
local neap = require("support.neap")
local scratch = require("support.scratch")

local function check(script, ...)
  return neap.command({ "check", App.new({ partitions = false }):folder(script), ... })
end

describe("neap.topic", function()
  it("creates what is missing as declared, on a reload too, and alters nothing", function()
    local app = App.new { partitions = false }
    app.out, app.later = scratch.name("out"), scratch.name("later")
    app:add_topic("old", 2, { ["retention.ms"] = "5000000" })
    local script = [[
      neap.subscribe { group = $group, topics = $topic }:on("*", function(event, ctx)
        ctx:emit($out, event, { partition = 5 })
      end)
      neap.topic { name = $topic, partitions = 3, config = { ["retention.ms"] = 2592000000 } }
      neap.topic {
        name = $out, partitions = 6, replication_factor = 3,
        config = { ["min.insync.replicas"] = 2 }
      }
      neap.topic {
        name = $dead_letter_topic, partitions = 2, config = { ["max.message.bytes"] = 9 }
      }
      neap.topic { name = $retry_topic, partitions = 1 }
      neap.topic { name = $old, partitions = 7, config = { ["retention.ms"] = 6000000 } }
    ]]
    local dir = app:folder(script)
    local host = neap.run(dir, { flags = { ["replication-factor"] = 1 } }):ready()
    for topic, expected in pairs {
      [app.topic] = { 3, "retention.ms", "2592000000" },
      [app.out] = { 6, "min.insync.replicas", "1" },
      [app.dead_letter_topic] = { 2, "max.message.bytes", "16842752" },
      [app.retry_topic] = { 1, "max.message.bytes", "16842752" },
      [app.old] = { 2, "retention.ms", "5000000" },
    } do
      local found, name = kafka.describe(topic), expected[2]
      assert.same(expected, { found.partitions, name, found.config[name] })
    end
    local warning = host:wait_log("a topic differs", "warn")
    assert.equal(app.old, warning.topic)
    assert.equal(
      "partitions is 2, not 7; retention.ms is 5000000, not 6000000",
      warning.differences
    )
    assert.equal(1, #host:logs("a topic differs"))
    app:send { { id = "a" } }
    assert.equal(5, kafka.wait_records(app.out, 1)[1].partition)

    local added = ("require('neap').topic { name = %q, partitions = 5 }"):format(app.later)
    scratch.write(dir .. "/more.lua", added)
    host:wait_for("the new topic", function()
      return kafka.exists(app.later)
    end)
    assert.equal(5, kafka.describe(app.later).partitions)
    host:stop()
  end)

  it("only reports under --no-create-topics", function()
    local app = App.new()
    app.out = scratch.name("out")
    local host = app:start(
      [[
      neap.topic { name = $out }
      neap.topic { name = $topic, replication_factor = 3 }
    ]],
      { flags = { ["no-create-topics"] = true, role = "handlers" } }
    )
    host:wait_log(app.out .. " does not exist", "error")
    assert.equal("replication_factor is 1, not 3", host:wait_log("a topic differs").differences)
    assert.is_false(kafka.exists(app.out))
  end)

  it("gives a topic its partitions on the embedded broker", function()
    local host = neap.dev(App.new({ partitions = false }):folder [[
      neap.topic { name = "wide", partitions = 20, replication_factor = 3 }
      neap.on_start(function()
        report(assert(neap.publish("wide", { type = "t", partition = 19 })))
      end)
    ]])
    host:wait_report { topic = "wide", partition = 19 }
    assert.same({}, host:logs("a topic differs"))
  end)

  it("is listed by neap check", function()
    local script = 'neap.topic { name = "t", partitions = 2, config = { ["retention.ms"] = 5 } }'
    assert.matches("topic: t partitions=2 retention.ms=5\n", check(script).output, 1, true)
    assert.same(
      { { topic = { name = "t", partitions = 2, config = { ["retention.ms"] = "5" } } } },
      check(script, "--json"):reports()
    )
  end)

  it("refuses what could not work, at its line", function()
    for cause, script in pairs {
      ["declared already"] = 'neap.topic { name = "t" } neap.topic { name = "t" }',
      ["the scheduler's topic"] = 'neap.topic { name = "neap.schedules" }',
      ["partitions must be a whole number"] = 'neap.topic { name = "t", partitions = 0 }',
      ["no write could succeed"] = [[neap.topic {
        name = "t", replication_factor = 1, config = { ["min.insync.replicas"] = 2 } }]],
      ["compaction would lose"] = [[
        neap.topic { name = "g.__deadletter", config = { ["cleanup.policy"] = "compact" } }
        neap.subscribe { group = "g", topics = "t" }:on("*", print)]],
    } do
      local result = check(script)
      assert.equal(2, result.code)
      assert.matches("main.lua:1: .*" .. cause, result.errors)
    end
  end)
end)
