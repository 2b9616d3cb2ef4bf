-- With default settings, a worker's peak resident memory stays under 400 MB whatever it is sent.

local App = require("support.app")
local Broker = require("support.broker")
local http_server = require("support.http_server")
local kafka = require("support.kafka")
local process = require("support.process")
local redis = require("support.redis")
local scratch = require("support.scratch")
local tablex = require("pl.tablex")
local utils = require("pl.utils")

local MB = 1e6
local LARGE = { ["max.message.bytes"] = 64 * MB }

-- $subscriptions groups read the topic. Each reports once it has seen $count records, and checks
-- that none was skipped or repeated.
local SCRIPT = [[
  for n = 1, $subscriptions do
    local seen, expected = 0, {}
    local group = n == 1 and $group or $group .. n
    neap.subscribe({ group = group, topics = { $topic }, format = "raw", %s })
      :on("*", function(event, ctx)
        if ctx.offset ~= (expected[ctx.partition] or 0) then report { out_of_order = true } end
        expected[ctx.partition] = ctx.offset + 1
        do %s end
        seen = seen + 1
        if seen == $count then report { done = true } end
      end)
  end
]]

local function assert_peak(host)
  local worker = host:status().workers[1]
  local status = assert(utils.readfile(("/proc/%d/status"):format(worker.pid)))
  local peak = tonumber(status:match("VmHWM:%s*(%d+) kB")) * 1024 / MB
  print(("# peak: %d MB"):format(peak))
  assert.equal(0, worker.restarts)
  assert.is_true(peak < 400, ("the peak was %d MB"):format(peak))
end

local function new_app(case)
  local app = App.new { partitions = case.partitions, config = LARGE }
  app.count, app.subscriptions = case.fill.count, case.subscriptions or 1
  app:add_topic("out", 4, LARGE)
  kafka.fill(app.topic, case.fill)
  return app
end

local function drain(app, case)
  local host = app:run(SCRIPT:format(case.options or "", case.code or ""))
  host:wait_for("every record is handled", function()
    return #host:reports { done = true } == app.subscriptions
  end, 240)
  app:wait_caught_up()
  assert.same({}, host:reports { out_of_order = true })
  assert_peak(host)
  return host
end

local function cases(list)
  for name, case in tablex.sort(list) do
    it(name, function()
      drain(new_app(case), case)
    end)
  end
end

local function compressed_file(command, bytes)
  local path = scratch.folder() .. "/body"
  local script = ("head -c %d /dev/zero | %s > %s"):format(bytes, command, path)
  assert.equal(0, process.spawn({ "sh", "-c", script }):wait())
  return assert(utils.readfile(path, true))
end

describe("a worker stays under 400 MB", function()
  setup(function()
    kafka.use(Broker.new():start().address)
  end)

  describe("on a repetitive backlog", function()
    local function backlog(codec, count)
      return { count = count or 15000, bytes = 100000, per_batch = 10, codec = codec }
    end
    cases {
      ["of zstd"] = { fill = backlog("zstd") },
      ["of gzip"] = { fill = backlog("gzip", 8000) },
      ["of lz4"] = { fill = backlog("lz4"), partitions = 16 },
      ["on 300 partitions, with a slow handler"] = {
        fill = backlog("zstd", 9000),
        partitions = 300,
        code = "neap.sleep(0.05)",
      },
      ["whose bytes are in its keys"] = {
        fill = tablex.union(backlog("zstd", 8000), { in_key = true }),
        code = "local till = os.clock() + 0.0005 repeat until os.clock() > till",
      },
      ["of two million tiny records in one batch"] = {
        fill = { count = 2e6, bytes = 1, per_batch = 2e6, codec = "zstd" },
      },
    }
  end)

  describe("on 15 MB records", function()
    local fill = { count = 36, bytes = 15 * MB }
    local SLOW = "local data = event.data neap.sleep(0.3) assert(#data > 0)"
    cases {
      ["in 36 partitions"] = { fill = fill, partitions = 36, code = SLOW },
      ["in 4 subscriptions"] = {
        fill = { count = 24, bytes = 15 * MB },
        partitions = 12,
        subscriptions = 4,
        code = SLOW,
      },
      ["that are emitted again"] = {
        fill = fill,
        partitions = 24,
        code = SLOW .. [[ ctx:emit($out, { type = "copy", data = data })]],
      },
    }
  end)

  cases {
    ["on batches that expand to 120 MB"] = {
      fill = { count = 4 * 120, bytes = MB, per_batch = 120, codec = "zstd" },
      partitions = 4,
      code = "neap.sleep(0.01)",
    },
  }

  describe("and names the cause, at a batch that expands to 500 MB", function()
    for _, codec in ipairs { "gzip", "lz4" } do
      it("with " .. codec, function()
        local app = new_app { fill = { count = 500, bytes = MB, per_batch = 500, codec = codec } }
        local host = app:run(SCRIPT:format("", ""))
        local status = host:wait_status("a stall or the end", function(status)
          return (status.stalled[1] or host:reports()[1]) and status
        end)
        assert_peak(host)
        assert.matches("expands to more than 134217728 bytes", status.stalled[1].reason)
      end)
    end
  end)

  describe("when many handlers each meet", function()
    -- Each of `count` (64) makes the call, which must fail with `cause`, or else succeed.
    local function meet(url, call, cause, count)
      count = count or 64
      local case = { fill = { count = count, bytes = 1 }, partitions = count }
      case.code = ("local _, err = %s report { cause = tostring(err) }"):format(call)
      local app = new_app(case)
      app.url = url
      local reports = drain(app, case):reports()
      for i = 1, count do
        assert.matches(cause or "^nil$", reports[i].cause)
      end
    end

    -- Nothing is answered until all have asked.
    local function serve(response)
      local waiting = {}
      return http_server.start(function(request)
        table.insert(waiting, request)
        for _, asker in ipairs(#waiting == 64 and waiting or {}) do
          asker:write(response)
          asker:hang_up()
        end
      end).url
    end

    local GET, OK = "neap.http.get($url)", "HTTP/1.1 200 OK\r\n"

    it("an oversized HTTP body with a Content-Length", function()
      local head = OK .. "Content-Length: 20000000\r\n\r\n"
      meet(serve(head .. ("x"):rep(20 * MB)), GET, "max_response_bytes")
    end)

    it("an oversized HTTP body without one", function()
      meet(serve(OK .. "\r\n" .. ("x"):rep(20 * MB)), GET, "max_response_bytes")
    end)

    it("an oversized HTTP body that is compressed", function()
      local head = OK .. "Content-Encoding: gzip\r\n\r\n"
      meet(serve(head .. compressed_file("gzip", 100 * MB)), GET, "max_response_bytes")
    end)

    it("an HTTP body that expands to just within the limit", function()
      local head = OK .. "Content-Encoding: gzip\r\n\r\n"
      local call = ("nil, #assert(%s).body ~= 16e6 or nil"):format(GET)
      meet(serve(head .. compressed_file("gzip", 16 * MB)), call)
    end)

    it("an HTTP body that is just within the limit", function()
      local chunks = ("2710\r\n" .. ("x"):rep(10000) .. "\r\n"):rep(1600) .. "0\r\n\r\n"
      local call = ("nil, #assert(%s).body ~= 16e6 or nil"):format(GET)
      meet(serve(OK .. "Transfer-Encoding: chunked\r\n\r\n" .. chunks), call)
    end)

    -- Each timeout has a connection of its own.
    local CLIENT = "neap.redis.connect($url, { timeout = 30 + ctx.partition })"

    it("an oversized Redis reply", function()
      local server = redis.start()
      server:call("SETRANGE", "big", tostring(68 * MB), "x")
      meet(server.url, CLIENT .. ":call('GET', 'big')", "over 64 MiB", 16)
    end)

    it("a Redis reply with too many values", function()
      local server = redis.start()
      local push = "for _ = 1, 3000 do redis.call('RPUSH', 'long', unpack(ARGV)) end"
      server:call("EVAL", push, "0", unpack(tablex.new(1000, "1")))
      meet(server.url, CLIENT .. ":call('LRANGE', 'long', 0, -1)", "2000000 values", 4)
    end)

    it("a large Redis reply", function()
      local server = redis.start()
      server:call("SETRANGE", "big", tostring(16 * MB), "x")
      meet(server.url, CLIENT .. ":call('GET', 'big')")
    end)
  end)
end)
