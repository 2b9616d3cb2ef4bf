-- The dashboard, in a real browser.

local App = require("support.app")
local browser = require("support.browser")
local cleanup = require("support.cleanup")
local events = require("support.events")
local scratch = require("support.scratch")
local uv = require("luv")
local wait = require("support.wait")

local TYPE = [[<img class="planted" src=x onerror="window.ran=1"> \n }]]
local ERROR = [[</pre><script class="planted">window.ran=1</script> &amp;]]

local SCRIPT = [[
  local sub = neap.subscribe {
    group = $group, topics = { $topic }, timeout = "10m", max_attempts = 1,
  }
  sub:on("stuck", function() await("go") end)
  sub:on("*", function(event, ctx)
    neap.sleep(0.005)
    if event.type == "later" then
      ctx:emit($topic, { type = "due", delay = "1h" })
    elseif event.type == "hopeless" then
      return neap.retry {}
    elseif event.type == $type then
      neap.log.error($error, { error = $error })
      return neap.reject($error)
    end
  end)
]]

-- Serves the admin server's pages under /ops/neap/ and nowhere else, as an ingress might.
local function start_proxy(admin_port)
  local server, sockets = uv.new_tcp(), {}
  local function hang_up(socket)
    if not socket:is_closing() then
      socket:close()
    end
  end
  local function relay(from, to, change)
    from:read_start(function(_, chunk)
      if not chunk then
        hang_up(from)
        hang_up(to)
      elseif not to:is_closing() then
        to:write((change(chunk)))
      end
    end)
  end
  local function strip_prefix(request)
    return request:gsub("^GET (%S+)", function(path)
      return "GET " .. (path:match("^/ops/neap(/.*)") or "/outside-the-prefix")
    end)
  end
  assert(server:bind("127.0.0.1", 0))
  server:listen(16, function()
    local client, upstream = uv.new_tcp(), uv.new_tcp()
    server:accept(client)
    sockets[client], sockets[upstream] = true, true
    upstream:connect("127.0.0.1", admin_port, function(err)
      if err then
        hang_up(client)
        return hang_up(upstream)
      end
      relay(client, upstream, strip_prefix)
      relay(upstream, client, tostring)
    end)
  end)
  cleanup.defer(function()
    server:close()
    for socket in pairs(sockets) do
      hang_up(socket)
    end
    uv.run("nowait")
  end)
  return ("http://127.0.0.1:%d/ops/neap/"):format(server:getsockname().port)
end

describe("the dashboard, behind a proxy's prefix", function()
  local app, host, page, options

  local function wait_line_rises(selector)
    wait.till(selector .. " rises from the axis", function()
      -- A poll that times out leaves a gap, so one burst might never be plotted.
      app:send { { id = "a", partition = 0 }, { id = "b", type = TYPE, partition = 0 } }
      return page:evaluate(("document.querySelector(%q)?.getBBox().height > 0"):format(selector))
    end)
  end

  setup(function()
    app = App.new { partitions = 2 }
    app.type, app.error = TYPE, ERROR
    local port = scratch.port()
    options = { flags = { admin = "127.0.0.1:" .. port } }
    host = app:run(SCRIPT, options)
    page = browser.open(start_proxy(port))
    page:wait_text("#state", "Ready")
    page:wait_text("#figure-rate .value", "0")

    app:send(events.numbered(3, function()
      return { type = "stuck", partition = 1 }
    end))
    app:send(events.numbered(25, function(n)
      return { type = n <= 18 and "plain" or n <= 23 and "later" or TYPE, partition = 0 }
    end))
    app:send { { id = "last", type = "hopeless", partition = 0 } }
    page:wait_text("#figure-rate .quiet", "26 in all")
  end)

  it("shows the host's figures", function()
    page:wait_text("#figure-schedules .value", "5")
    assert.same({ host:status().scripts.version }, page:texts("#versions code"))
    assert.same({ "plain", "later", TYPE, "hopeless" }, page:texts("#types td:nth-child(1)"))
    assert.same({ "18", "5", "0", "0" }, page:texts("#types td:nth-child(5)"))
    assert.same({ "0", "0", "2", "0" }, page:texts("#types td:nth-child(7)"))
    local pid = tostring(host:status().workers[1].pid)
    assert.same({ pid }, page:texts("#workers td:nth-child(2)"))
  end)

  it("counts an event that ran out of attempts among the dead letters", function()
    page:wait_text("#figure-dead .value", "3")
  end)

  it("plots throughput, lag and latency", function()
    wait_line_rises("#throughput .ack .line")
    wait_line_rises("#throughput .reject .line")
    wait_line_rises("#lag .line")
    wait_line_rises("#latency .plain .area")
    wait_line_rises("#latency .tail .area")
  end)

  it("reads an earlier moment of a plot from the keyboard", function()
    page:wait_text("#lag .legend b", "3")
    page:evaluate("document.querySelector('#lag .plot').focus()")
    wait.till("the legend reaches a moment before the lag", function()
      page:call("Input.dispatchKeyEvent", { type = "keyDown", key = "ArrowLeft" })
      return page:texts("#lag .legend b")[1] == "0"
    end)
  end)

  it("shows the text of events and scripts as text", function()
    page:wait_text("#errors", ERROR .. ERROR)
    page:wait_text("#types", TYPE)
    assert.same({}, page:texts(".planted"))
    assert.is_nil(page:evaluate("window.ran"))
  end)

  it("shows why a reload was refused", function()
    scratch.write(host.argv[3] .. "/main.lua", ("error(%q)"):format(ERROR))
    page:wait_text("#problems", ERROR)
    assert.same({}, page:texts(".planted"))
  end)

  it("fits a narrow screen, and follows the choice of light or dark", function()
    page:resize(360, 740)
    assert.is_true(page:evaluate("document.documentElement.scrollWidth <= 360"))
    local function background(scheme)
      local features = { { name = "prefers-color-scheme", value = scheme } }
      page:call("Emulation.setEmulatedMedia", { features = features })
      return tonumber(page:evaluate("getComputedStyle(document.body).backgroundColor"):match("%d+"))
    end
    assert.is_true(background("dark") < 64)
    assert.is_true(background("light") > 192)
  end)

  it("counts from zero when the counters fall between two polls", function()
    local points = page:evaluate([=[(async () => {
      const { parse } = await import("./prometheus.js");
      const timeline = new (await import("./timeline.js")).Timeline();
      for (const [time, events, quick] of [[0, 900, 0], [2e4, 1300, 0], [4e4, 100, 80]]) {
        timeline.add(time, parse([
          `neap_events_total{group="g",type="t",disposition="ack"} ${events}`,
          `neap_handler_seconds_bucket{group="g",le="1"} ${quick}`,
          `neap_handler_seconds_bucket{group="g",le="2"} ${events}`,
          `neap_handler_seconds_bucket{group="g",le="+Inf"} ${events}`,
        ].join("\n")));
      }
      return timeline.points.slice(1).map(({ rate, p50 }) => [rate, p50]);
    })()]=])
    assert.same({ { 20, math.sqrt(2) }, { 5, 0.5 } }, points)
  end)

  it("names a stalled partition, with the reason", function()
    page:wait_text("#problems", app.topic .. " [1]: 3 behind")
    page:wait_text("#problems", "is still in its handler")
    assert.same({ "Stalled" }, page:texts("#state"))
  end)

  it("says when the host is unreachable, and goes on when another takes its place", function()
    app:open("go")
    app:wait_caught_up()
    host:stop()
    page:wait_text("#unreachable", "neap is unreachable")
    assert.same({ "Unreachable" }, page:texts("#state"))

    app:run(SCRIPT, options)
    app:send { { id = "a", type = "again" } }
    page:wait_text("#types", "again")
    assert.same({ "" }, page:texts("#unreachable"))
    assert.same({ "1 in all" }, page:texts("#figure-rate .quiet"))
  end)

  it("has raised nothing, and runs under a policy that refuses markup from strings", function()
    assert.same({}, page.complaints)
    local attempt = "try { document.body.innerHTML = '<p>'; } catch (error) { error.name }"
    assert.equal("TypeError", page:evaluate(attempt))
  end)
end)
