-- The /metrics page, and neap.metrics.

local App = require("support.app")
local events = require("support.events")
local kafka = require("support.kafka")
local metrics = require("support.metrics")
local neap = require("support.neap")
local scratch = require("support.scratch")
local uv = require("luv")

local HEAD = 'local neap = require "neap"; local m = neap.metrics\n'
local REPLACEMENT = "\239\191\189"

local function counted(app, event_type, disposition)
  local format = 'neap_events_total{group="%s",type="%s",disposition="%s"}'
  return format:format(app.group, event_type, disposition)
end

local function of_group(app, name)
  return ('%s{group="%s"}'):format(name, app.group)
end

describe("/metrics", function()
  it("tells what became of events and schedules, in a page that promtool accepts", function()
    local app = App.new()
    app:add_topic("out")
    local host = app:run [[
      local seen = neap.metrics.counter("seen_total", {
        help = 'A "line"\nand \\ \255', labels = { "text" },
      })
      local sub = neap.subscribe { group = $group, retry = "durable", topics = { $topic } }
      sub:on("flaky", function(_, ctx) return ctx.attempt > 1 or neap.retry { delay = "1ms" } end)
      sub:on("bad", function() return neap.reject("no") end)
      sub:on("later", function(_, ctx) ctx:emit($out, { type = "due", delay = "1h" }) end)
      sub:on("slow", function() neap.sleep(0.3); await("go") end)
      sub:on("*", function()
        for _, text in ipairs { 'a"} 1\nb\\', "\255\0", "\254\r", ("é"):rep(200) } do
          seen:inc(1, { text = text })
        end
      end)
    ]]
    local hostile = 'x"} 9\n# \\ <é>'
    app:send { { id = "1", type = "flaky" }, { id = "2", type = "bad" } }
    app:send { { id = "3", type = "later" }, { id = "4", type = hostile } }
    kafka.produce(app.topic, {
      { value = "no event" },
      {
        value = "{}",
        headers = {
          { "ce_specversion", "1.0" },
          { "ce_id", "5" },
          { "ce_source", "spec" },
          { "ce_type", "y\255" },
        },
      },
    })
    kafka.produce(app.schedules, { { key = "junk", value = "no schedule" } })
    app:wait_caught_up()
    app:send { { id = "6", type = "slow" }, { id = "7", type = "bad" } }
    local partition = ('{group="%s",topic="%s",partition="0"}'):format(app.group, app.topic)
    metrics.wait(host, { [of_group(app, "neap_in_flight")] = 1, ["neap_lag" .. partition] = 2 })

    app:open("go")
    local page = metrics.wait(host, {
      [counted(app, "flaky", "retry")] = 1,
      [counted(app, "flaky", "ack")] = 1,
      [counted(app, "bad", "reject")] = 2,
      [counted(app, "bad", "ack")] = 0,
      [counted(app, 'x\\"} 9\\n# \\\\ <é>', "ack")] = 1,
      [counted(app, "", "reject")] = 2,
      ['seen_total{text="a\\"} 1\\nb\\\\"}'] = 1,
      [('seen_total{text="%s"}'):format(REPLACEMENT:rep(2))] = 2,
      [('seen_total{text="%s"}'):format(("é"):rep(128))] = 1,
      [of_group(app, "neap_handler_seconds_count")] = 7,
      [of_group(app, "neap_in_flight")] = 0,
      [of_group(app, "neap_offset_resets_total")] = 0,
      ["neap_lag" .. partition] = 0,
      ["neap_partition_stalled" .. partition] = 0,
      neap_schedules_pending = 1,
      neap_schedules_delivered_total = 1,
      neap_schedules_parked_total = 1,
      neap_schedule_lateness_seconds_count = 1,
      neap_ready = 1,
      ['neap_broker_reachable{worker="0"}'] = 1,
      [('neap_build_info{version="%s"}'):format(host:status().version)] = 1,
    })
    assert.is_true(page.values[of_group(app, "neap_handler_seconds_sum")] >= 0.3)
    assert.is_true(page.values['neap_lua_memory_bytes{worker="0"}'] > 0)
    metrics.check(page)
  end)

  it("counts dead letters that no handler asked for", function()
    local app = App.new()
    local host = app:run [[
      local sub = neap.subscribe { group = $group, topics = { $topic }, max_attempts = 1 }
      sub:on("*", function() return neap.retry() end)
    ]]
    metrics.wait(host, { [of_group(app, "neap_dead_letters_total")] = 0 })
    app:send { { id = "1", type = "a" } }
    metrics.wait(host, {
      [counted(app, "a", "retry")] = 0,
      [counted(app, "a", "dead_letter")] = 1,
      [of_group(app, "neap_dead_letters_total")] = 1,
    })
  end)

  it("bounds event types and label sets, and shows writes that are blocked", function()
    local app = App.new()
    app.missing = scratch.name("missing")
    local host = app:run(
      [[
        local ids = neap.metrics.counter("ids_total", { labels = { "id" } })
        for id = 1, 1010 do ids:inc { id = id } end
        local sub = neap.subscribe { group = $group, topics = { $topic } }
        sub:on("*", function() end)
        sub:on("t1", function(event, ctx)
          if event.id == "last" then ctx:emit($missing, { type = "t" }) end
        end)
      ]],
      { flags = { role = "handlers" } }
    )
    app:send(events.numbered(210, function(n)
      return { type = "t" .. n }
    end))
    app:send { { id = "last", type = "t1" } }
    metrics.check(metrics.wait(host, {
      [counted(app, "t1", "ack")] = 1,
      [counted(app, "t200", "ack")] = 1,
      [counted(app, "t201", "ack")] = false,
      [counted(app, "other", "ack")] = 10,
      ['ids_total{id="1000"}'] = 1,
      ['ids_total{id="other"}'] = 10,
      [('neap_blocked_writes{topic="%s"}'):format(app.missing)] = 1,
    }))
    host:wait_log("too many event types", "warn")
    assert.equal("ids_total", host:wait_log("too many sets of labels", "warn").metric)
    assert.equal(1, #host:logs("too many event types"))
    host:kill()
  end)

  it("sums workers, and lets no count fall when one is stuck or dies", function()
    local dir = scratch.folder {
      ["main.lua"] = HEAD
        .. [[
        m.counter("loads_total"):inc(2.5)
        m.gauge("depth"):set(-7)
        local sizes = m.histogram("size_bytes", { buckets = { 0.1, 10 }, labels = { "kind" } })
        for _, size in ipairs { 0, 10, 11 } do sizes:observe(size, { kind = true }) end
      ]],
    }
    local host = neap.run(dir, {
      flags = { workers = 2, role = "handlers" },
      env = { NEAP_METRIC_LABEL = 'app=a"b,zone=1' },
    })
    local common = 'app="a\\"b",zone="1"'
    local function series(name, labels)
      return ("%s{%s%s}"):format(name, labels and labels .. "," or "", common)
    end
    local function bucket(bound)
      return ('size_bytes_bucket{kind="true",%s,le="%s"}'):format(common, bound)
    end
    metrics.check(metrics.wait(host, {
      [series("loads_total")] = 5,
      [series("depth", 'worker="0"')] = -7,
      [series("depth", 'worker="1"')] = -7,
      [bucket("0.1")] = 2,
      [bucket("10")] = 4,
      [bucket("+Inf")] = 6,
      [series("size_bytes_sum", 'kind="true"')] = 42,
      [series("neap_ready")] = 1,
    }))

    local pid = host:status().workers[1].pid
    assert(uv.kill(pid, "sigstop"))
    assert.equal(5, metrics.read(host).values[series("loads_total")])
    assert(uv.kill(pid, "sigkill"))
    host:wait_for("the replacement has counted", function()
      local loads = metrics.read(host).values[series("loads_total")]
      assert.is_true(loads >= 5)
      return loads == 7.5
    end)
    metrics.wait(host, {
      [series("neap_worker_restarts_total", 'worker="0"')] = 1,
      [series("neap_worker_restarts_total", 'worker="1"')] = 0,
    })
  end)

  it("keeps values across reloads, and changes none in a reload that a worker refuses", function()
    local trap = scratch.folder() .. "/trap"
    local dir = scratch.folder {
      ["main.lua"] = HEAD .. [[
        m.counter("loads_total"):inc()
        m.gauge("level"):set(3)
        m.counter("shifty_total"):inc(9)
      ]],
    }
    local host = neap.run(dir, { flags = { role = "handlers", ["no-watch"] = true } }):ready()
    local function reload(script)
      scratch.write(dir .. "/main.lua", HEAD .. script)
      host:send("sighup")
    end

    -- The trial removes the file, so only the worker fails.
    scratch.write(trap, "")
    reload(([[
      m.counter("loads_total"):inc()
      m.histogram("level"):observe(1)
      assert(os.remove(%q))
    ]]):format(trap))
    metrics.wait(host, {
      loads_total = 1,
      ['level{worker="0"}'] = 3,
      level_count = false,
      neap_scripts_error = 1,
      ['neap_reloads_total{result="failed"}'] = 1,
    })

    reload [[
      m.counter("loads_total"):inc()
      m.gauge("level")
      m.counter("shifty_total", { labels = { "a" } }):inc { a = "b" }
    ]]
    local page = metrics.wait(host, {
      loads_total = 2,
      ['level{worker="0"}'] = 3,
      shifty_total = false,
      ['shifty_total{a="b"}'] = 1,
      neap_scripts_error = 0,
      ['neap_reloads_total{result="ok"}'] = 2,
    })
    local version = host:status().scripts.version
    assert.equal(1, page.values[('neap_scripts_info{version="%s"}'):format(version)])
    local warning = host:wait_log("redefined a metric", "warn")
    assert.same(
      { "shifty_total", "a counter with no labels", "a counter with the labels a" },
      { warning.metric, warning.was, warning.is }
    )
    metrics.check(page)
  end)

  it("lets a handler that outlives its scripts finish, though its metric is redefined", function()
    local app = App.new()
    local script = [[
      local steps = neap.metrics.%s("steps_total", { labels = { "%s" } })
      neap.subscribe { group = $group, topics = { $topic } }:on("*", function()
        report { step = "waiting" }
        await("go")
        steps:inc { old = 1 }
        neap.metrics.counter("steps_total", { labels = { "old" } }):inc { old = 1 }
      end)
    ]]
    local dir = app:folder(script:format("counter", "old"))
    local host = neap.run(dir, { flags = { role = "handlers", ["no-watch"] = true } }):ready()
    app:send { { id = "1" } }
    host:wait_report { step = "waiting" }
    assert(os.rename(app:folder(script:format("gauge", "new")) .. "/main.lua", dir .. "/main.lua"))
    host:send("sighup")
    host:wait_log("redefined a metric")
    app:open("go")
    local page = metrics.wait(host, { [counted(app, "test", "ack")] = 1 })
    assert.is_nil(page.text:find("steps_total", 1, true))
  end)
end)

describe("neap.metrics", function()
  local MISTAKES = {
    { 'm.counter("a-b")', 'a metric cannot be called "a-b": use up to 256 letters' },
    { 'm.counter("a\\0b")', "a metric cannot be called" },
    { "m.counter()", "a metric's name must be a string" },
    { 'm.gauge("neap_lag")', "names that begin with neap_ are neap's own" },
    { 'm.gauge("a", { label = {} })', 'unknown option "label" (did you mean "labels"?)' },
    { 'm.gauge("a", { labels = { "__b" } })', 'a label cannot be called "__b"' },
    { 'm.gauge("a", { labels = { "b", "b" } })', 'labels has "b" twice' },
    { 'm.gauge("a", { labels = { "worker" } })', 'neap gives every gauge the label "worker"' },
    { 'm.histogram("a", { labels = { "le" } })', 'neap gives every histogram the label "le"' },
    { 'm.histogram("a", { buckets = { 2, 1 } })', "buckets must rise, but 1 follows 2" },
    { 'm.histogram("a", { buckets = { math.huge } })', "buckets must be finite numbers" },
    { 'm.gauge("c")', "c is already a counter with the labels k; define it in one place" },
    { 'm.counter("c", { labels = { "j" } })', "c is already a counter with the labels k" },
    { 'm.histogram("h", { buckets = { 2 } })', "with no labels and the buckets 1;" },
    { 'm.gauge("h_count")', "h_count clashes with h" },
    { 'm.gauge("g_sum"); m.histogram("g")', "g clashes with g_sum" },
    { "c:inc(-1, { k = 1 })", "c: a counter cannot go down, got -1; use a gauge" },
    { "c:inc(0 / 0, { k = 1 })", "c: the value must be a finite number, got nan" },
    { 'h:observe("1")', 'h: the value must be a finite number, got "1"' },
    { "c:inc()", "c: the label k needs text, a number or a boolean, got nil" },
    { "c:inc { k = 1, j = 2 }", 'c has no label "j"' },
    { "c.inc(1)", "call it with a colon, as in counter:inc(1)" },
    { 'for i = 1, 1000 do m.gauge("n" .. i) end', "scripts can have 1000 metrics" },
  }

  it("refuses each mistake at the script's line, under neap test", function()
    local lines = {
      HEAD .. 'local c = m.counter("c", { labels = { "k" } })',
      'local h = m.histogram("h", { buckets = { 1 } }); assert(m.counter("c") == c)',
    }
    for _, mistake in ipairs(MISTAKES) do
      table.insert(lines, ("print(select(2, pcall(function() %s end)))"):format(mistake[1]))
    end
    local result = neap.command {
      "test",
      scratch.folder {
        ["app.lua"] = table.concat(lines, "\n"),
        ["app_spec.lua"] = 'it("loads", function() require("neap.testing").load {} end)',
      },
    }
    assert.equal(0, result.code, result.output .. result.errors)
    for i, mistake in ipairs(MISTAKES) do
      local message = result.output:match(("app%%.lua:%d: ([^\n]*)"):format(i + 3)) or ""
      assert.matches(mistake[2], message, 1, true)
    end
  end)

  it("refuses a label that --metric-label gives, under neap check", function()
    local dir = scratch.folder { ["a.lua"] = HEAD .. 'm.gauge("g", { labels = { "zone" } })' }
    local flag = "--metric-label"
    assert.equal(0, neap.command({ "check", dir, flag, "app=a,zone=b" }).code)
    local result = neap.command { "check", dir, flag, "zone=b", flag, "app=a" }
    assert.equal(2, result.code)
    assert.matches(
      'a.lua:2: --metric-label gives every metric the label "zone"',
      result.errors,
      1,
      true
    )

    for label, message in pairs {
      zone = '"zone" has no value',
      ["1a=b"] = 'a label cannot be called "1a"',
      ["group=b"] = "choose another, such as app_group",
    } do
      result = neap.command { "check", dir, flag, label }
      assert.equal(2, result.code)
      assert.matches(message, result.errors, 1, true)
    end
  end)
end)
