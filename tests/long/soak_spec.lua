-- A host that does a little of everything for SOAK_MINUTES (20), and must not grow.

local App = require("support.app")
local http_server = require("support.http_server")
local kafka = require("support.kafka")
local list = require("support.list")
local redis = require("support.redis")
local scratch = require("support.scratch")
local utils = require("pl.utils")
local uv = require("luv")
local wait = require("support.wait")

local SECONDS = 60 * (tonumber(os.getenv("SOAK_MINUTES")) or 20)
local ROUND_SECONDS = 5
local GROWTH_MAX = { kib = 1.1, descriptors = 1.1, threads = 1 }

-- Each worker publishes about 500 events a second.
local SCRIPT = [[
  local EDITION = 0
  local store, seen = neap.redis.connect($redis_url), neap.cache("seen", { size = 1000 })
  local handled = neap.metrics.counter("soak_total", { labels = { "kind" } })
  local sink = neap.sink { topic = $out, format = "json_object", store_and_forward = {} }
  local n = 0
  neap.every("100ms", function()
    local calls = {}
    for i = 1, 50 do
      n = n + 1
      local message = { type = "t", data = { n = n }, delay = n % 10 == 0 and "2s" or nil }
      calls[i] = function() assert(neap.publish($topic, message)) end
    end
    neap.all(unpack(calls))
  end)
  local sub = neap.subscribe { group = $group, topics = { $topic }, ordering = "key" }
  sub:on("t", function(event, ctx)
    local kind = event.data.n % 100
    handled:inc(1, { kind = kind % 5 })
    seen:set(event.id, event.data)
    if kind == 1 and ctx.attempt == 1 then
      return neap.retry { delay = "1s" }
    elseif kind == 2 and event.data.n % 1000 == 2 then
      return neap.reject("as planned")
    elseif kind == 3 then
      assert(neap.http.post($http_url, { json = event.data }))
    elseif kind == 4 then
      ctx:emit($topic, { type = "t", id = event.id .. "+", data = { n = 0 }, delay = "1h" })
      ctx:cancel(event.id .. "+")
    elseif kind % 10 == 5 then
      assert(store:call("INCR", "count"))
    end
    ctx:emit(sink, { data = event.data })
  end)
  neap.subscribe({ group = $group .. ".batches", topics = { $out }, format = "json_object" })
    :batch({ size = 500, wait = "200ms" }, function() end)
]]

-- The store's and the queue's files are in the page cache, which the kernel can take back.
local function measure(pids)
  local total = { kib = 0, descriptors = 0, threads = 0 }
  for _, pid in ipairs(pids) do
    local status = assert(utils.readfile(("/proc/%d/status"):format(pid)))
    total.kib = total.kib + status:match("RssAnon:%s*(%d+)")
    total.threads = total.threads + status:match("Threads:%s*(%d+)")
    for _ in uv.fs_scandir_next, assert(uv.fs_scandir(("/proc/%d/fd"):format(pid))) do
      total.descriptors = total.descriptors + 1
    end
  end
  return total
end

local function median_of_quarter(samples, quarter, name)
  local values, size = list.pluck(samples, name), math.floor(#samples / 4)
  values = list.sorted { unpack(values, (quarter - 1) * size + 1, quarter * size) }
  return values[math.ceil(size / 2)]
end

describe("a host under steady load and reloads", function()
  it("keeps its memory, descriptors and threads flat", function()
    local server = http_server.start(function(request)
      request:respond("ok")
    end)
    local app = App.new { partitions = 4 }
    app.http_url, app.redis_url = server.url, redis.start().url
    app:add_topic("out", 4)
    local host = app:run(SCRIPT, { flags = { workers = 2, ["state-dir"] = scratch.disk_folder() } })
    local pids = { host.pid, unpack(list.pluck(host:status().workers, "pid")) }
    local main = host.argv[3] .. "/main.lua"
    local source, samples, began = utils.readfile(main), {}, wait.now()
    while wait.now() < began + SECONDS do
      scratch.write(main, (source:gsub("EDITION = 0", "EDITION = " .. #samples + 1)))
      wait.spin(ROUND_SECONDS)
      assert.equal(200, (host:get("/metrics")))
      table.insert(samples, measure(pids))
      server.requests = {}
    end

    local handled = 0
    for _, offset in pairs(kafka.end_offsets(app.out)) do
      handled = handled + offset
    end
    print(("# %d events, %d reloads"):format(handled, #host:logs("scripts reloaded")))
    assert(handled > 200 * SECONDS, "the load was too light to show a leak")
    assert.same({}, host:logs(nil, "error"))
    for name, growth in pairs(GROWTH_MAX) do
      local early, late = median_of_quarter(samples, 2, name), median_of_quarter(samples, 4, name)
      print(("# %s: %d in the second quarter, %d in the last"):format(name, early, late))
      assert(late <= early * growth, name .. " grew")
    end
  end)
end)
