-- What the dashboard says of faults and of unknown figures, in a real browser. An outage of the
-- host's own broker is in tests/long/dashboard_outage_spec.lua.

local App = require("support.app")
local browser = require("support.browser")
local events = require("support.events")
local kafka = require("support.kafka")
local list = require("support.list")
local metrics = require("support.metrics")
local scratch = require("support.scratch")
local uv = require("luv")
local wait = require("support.wait")

local SCRIPT = [[
  while os.rename($gates .. "hang", $gates .. "hang") do os.execute("sleep 0.1") end
  neap.subscribe {
    group = $group, topics = { $topic }, ordering = "key", max_attempts = 2,
    backoff = { min = "10ms" },
  }:on("*", function(event, ctx)
    if event.type == "slow" then
      local began = neap.now()
      neap.sleep(0.1)
      report { seconds = neap.now() - began }
    elseif event.type == "hopeless" then
      error("hopeless")
    elseif event.type == "down" then
      assert(os.rename($gates .. "up", $gates .. "up"), "the downstream is down")
    elseif event.type == "huge" then
      ctx:emit($small, { type = "large", data = neap.crypto.random(100000) })
    elseif event.type == "invalid" then
      return neap.reject("no such order: " .. event.id)
    end
  end)
]]

local function of_type(type, count)
  return events.numbered(count, function(n)
    return { type = type, key = type .. n }
  end)
end

describe("the dashboard", function()
  local app, host, page, options

  -- The cells of a type's row, by their headings.
  local function row_of(type)
    return page:evaluate(([[(() => {
      const row = [...document.querySelectorAll("#types tbody tr")]
        .find((tr) => tr.firstChild.textContent === %q);
      return Object.fromEntries([...(row?.children ?? [])]
        .map((td) => [td.dataset.label, td.textContent]));
    })()]]):format(type))
  end

  local function wait_gone(text)
    wait.till("the notice goes: " .. text, function()
      return not table.concat(page:texts("#problems")):find(text, 1, true)
    end)
  end

  setup(function()
    app = App.new()
    app:add_topic("small", 1, { ["max.message.bytes"] = 1000 })
    options = { flags = { admin = "127.0.0.1:" .. scratch.port() } }
    host = app:run(SCRIPT, options)
    page = browser.open("http://" .. options.flags.admin .. "/")
    page:wait_text("#state", "Ready")
  end)

  it("counts dead letters by type and cause, so that its figures add up", function()
    app:send(list.join(of_type("hopeless", 4), of_type("huge", 1), of_type("invalid", 25)))
    page:wait_text("#figure-dead .value", "30")
    local hopeless, huge = row_of("hopeless"), row_of("huge")
    assert.same(
      { "4", "4", "4 attempts" },
      { hopeless.Retry, hopeless["Dead letter"], hopeless["Given up for"] }
    )
    assert.same({ "0", "1", "1 refused" }, { huge.Ack, huge["Dead letter"], huge["Given up for"] })
    assert.equal("25", row_of("invalid").Reject)
  end)

  it("groups errors by their cause, and names their type and group", function()
    local errors = host:status().errors
    assert.same({ 25 }, list.pluck(list.where(errors, "type", "invalid"), "count"))
    assert.equal(app.group, list.where(errors, "message", "handler failed")[1].group)
    page:wait_text("#errors td[data-label=Type]", "hopeless")
  end)

  it("gives each type's latency within a fifth", function()
    app:send(of_type("slow", 21))
    local seconds = list.sorted(list.pluck(host:wait_reports(21), "seconds"))[11]
    local count = ('neap_event_seconds_count{group="%s",type="slow"}'):format(app.group)
    metrics.check(metrics.wait(host, { [count] = 21 }))
    local row = wait.till("the page has them all", function()
      return row_of("slow").Ack == "21" and row_of("slow")
    end)
    local number, unit = row.p50:match("([%d.]+) (%a+)")
    assert.near(seconds, number / (unit == "ms" and 1000 or 1), 0.21 * seconds)
  end)

  it("keeps every count on a phone's screen", function()
    page:resize(360, 740)
    assert.same(
      {},
      page:evaluate(
        [[[...document.querySelectorAll("td, dd")]
      .filter((cell) => cell.getBoundingClientRect().right > 360).map((cell) => cell.textContent)]]
      )
    )
    page:resize(1280, 900)
  end)

  it("shows an open breaker, with what waits beside the lag", function()
    app:send(of_type("down", 500))
    page:wait_text("#state", "Breaker open")
    page:wait_text("#problems", "the downstream is down")
    wait.till("events wait", function()
      return (tonumber(page:texts("#figure-waiting .value")[1]) or 0) >= 10
    end)
    app:open("up")
    wait_gone("breaker")
  end)

  it("shows a pause, a probation and a rollback", function()
    app:succeed("pause", app.group)
    page:wait_text("#state", "Group paused")
    page:wait_text("#partitions", "paused")
    app:succeed("resume", app.group)
    wait_gone("paused")
    app:save(host, (SCRIPT:gsub('"%*"', '"other"')))
    page:wait_text("#problems", "on probation")
    app:send(of_type("plain", 1))
    page:wait_text("#state", "Rolled back")
    app:save(host, SCRIPT)
    wait_gone("rolled back")
  end)

  it("shows no figure for a worker that is being replaced, and keeps its errors", function()
    page:wait_text("#figure-lag .quiet", "0 stalled")
    app:open("hang")
    assert(uv.kill(host:status().workers[1].pid, "sigkill"))
    page:wait_text("#figure-lag .quiet", "not known")
    assert.same({ "–", "–" }, page:texts("#figure-lag .value, #figure-schedules .value"))
    assert.same({ "–" }, page:texts("#lag .legend b"))
    page:wait_text("#errors", "no such order")
    os.remove(app.gates .. "hang")
    page:wait_text("#figure-lag .quiet", "0 stalled")
    assert.matches("M.*M", page:evaluate('document.querySelector("#lag .line").getAttribute("d")'))
  end)

  it("stays truthful while it is paused and the host restarts", function()
    page:evaluate('document.getElementById("pause").click()')
    local shown = page:texts("#state")[1]:match("Page paused at (.+)")
    host:stop()
    page:wait_text("#unreachable", "from " .. shown)
    host = app:run(SCRIPT, options)
    page:wait_text("#state", "Page paused at " .. shown)
    assert.same({ "" }, page:texts("#unreachable"))
    page:evaluate('document.getElementById("pause").click()')
    page:wait_text("#state", "Ready")
  end)

  it("has a notice for each standing fault, while it lasts", function()
    host = host:running() and host or app:run(SCRIPT, options)
    app.nowhere = "127.0.0.1:" .. scratch.port()
    app:save(host, SCRIPT .. [[
      neap.subscribe { group = $group .. "-far", topics = { "far" }, brokers = $nowhere }
        :on("*", print)
      neap.subscribe { group = $group .. "-few", topics = { $small }, partitions = { 0, 5 } }
        :on("*", print)
    ]])
    page:wait_text("#problems", app.group .. "-far cannot reach its own cluster")
    page:wait_text("#problems", app.group .. "-few cannot run as it should")
    page:wait_text("#figure-lag .quiet", "not known")
    app:save(host, SCRIPT)
    wait_gone("cannot")
    kafka.delete_topic(app.schedules)
    page:wait_text("#problems", "The topic " .. app.schedules .. " has a fault")
    assert.same({}, page.complaints)
  end)
end)
