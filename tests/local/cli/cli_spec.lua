-- The command line: help, mistakes, Kafka properties, and ports.

local cleanup = require("support.cleanup")
local neap = require("support.neap")
local pinned = require("support.pinned")
local process = require("support.process")
local scratch = require("support.scratch")
local uv = require("luv")

local SCRIPT = [[
  local sub = require("neap").subscribe { group = "shop", topics = { "orders", "refunds" } }
  sub:on("order.placed", function() end)
]]

local function script_folder()
  return scratch.folder { ["main.lua"] = SCRIPT }
end

local function assert_refused(args, texts, env)
  local result = neap.command(args, { env = env })
  assert.equal(2, result.code, result.errors)
  assert.equal("", result.output)
  for _, text in ipairs(texts) do
    assert.matches(text, result.errors, 1, true)
  end
  return result
end

-- Listens on a loopback port until the test ends. Returns nil if something else has it.
local function occupy(port)
  local socket = uv.new_tcp()
  cleanup.defer(function()
    socket:close()
    uv.run("nowait")
  end)
  return socket:bind("127.0.0.1", port or 0)
    and socket:listen(1, function() end)
    and socket:getsockname().port
end

describe("neap", function()
  it("prints its version, and those of its libraries", function()
    local output = neap.command({ "--version" }).output
    assert.matches("^neap %d+%.%d+%.%d+\n", output)
    pinned.assert_reported(output)
    for name in
      ("librdkafka LuaJIT libuv OpenSSL libmicrohttpd protobuf-c yyjson LMDB"):gmatch("%S+")
    do
      assert.matches("\n" .. name:gsub("%-", "%%-") .. " %d+%.%d+%.%d+", output)
    end
  end)

  it("lists its commands, and for each one its own options and defaults", function()
    local overview = neap.command({ "--help" })
    assert.equal(0, overview.code)
    assert.not_matches("__", overview.output)
    for command, own in pairs({
      run = "%-%-drain%-timeout DURATION[^\n]*%(default: 25s%)",
      dev = "%-%-port PORT[^\n]*%(default: 9092%)",
      check = "%-%-json",
      publish = "%-%-type TYPE[^\n]*%(required, unless the format is plain%)",
      tail = "%-b, %-%-brokers[^\n]*%(default: 127.0.0.1:9092%)",
    }) do
      assert.matches("\n  " .. command .. " ", overview.output)
      local help = neap.command({ command, "--help" }, { env = { NEAP_LOG_LEVEL = "broken" } })
      assert.equal(0, help.code, help.errors)
      assert.matches(own, help.output)
      assert.equal(command == "dev", help.output:find("--port", 1, true) ~= nil)
    end
  end)

  it("documents every option in the manual", function()
    local manual = assert(require("pl.utils").readfile("docs/cli.md"))
    for _, command in ipairs({ "run", "dev", "check", "publish", "tail", "lag", "dlq replay" }) do
      local words = require("pl.utils").split("help " .. command)
      for flag in neap.command(words).output:gmatch("%-%-[%l-]+") do
        assert.matches(flag, manual, 1, true)
      end
    end
  end)

  for _, case in ipairs({
    { "no command", {}, "Usage:" },
    { "a misspelt command", { "rnu" }, 'did you mean "run"' },
    { "a misspelt option", { "run", "d", "--borkers", "b" }, "did you mean --brokers" },
    { "a long option with one dash", { "run", "d", "-brokers", "b" }, "did you mean --brokers" },
    { "another command's option", { "run", "d", "--port", "1" }, "not an option of neap run" },
    { "a missing value", { "run", "d", "--source", "--workers", "2" }, "--source needs a value" },
    { "an empty value", { "run", "d", "--brokers=" }, "--brokers: the value is empty" },
    { "a bad number", { "run", "d", "--workers", "0" }, '--workers: "0"', "1 to 1024, or auto" },
    { "a bad duration", { "run", "d", "--drain-timeout", "5" }, '--drain-timeout: "5"', "250ms" },
    { "a bad choice", { "run", "d", "--role", "both" }, '"both"', "all|handlers|scheduler" },
    { "a bad topic", { "run", "d", "--history-topic", "a b" }, "--history-topic", "a b" },
    { "one topic for two uses", { "run", "d", "--history-topic", "neap.schedules" }, "its own" },
    { "a bad address", { "run", "d", "-b", "b", "--admin", "9464" }, "--admin", "HOST:PORT" },
    { "run without brokers", { "run", "d" }, "--brokers", "neap dev d" },
    { "run without a folder", { "run", "-b", "b" }, "needs a DIR" },
    { "two topics", { "tail", "a", "b" }, "takes one TOPIC" },
    { "two payloads", { "publish", "t", "--type=t", "--data=1", "--file=f" }, "--data and --file" },
    { "two times", { "publish", "t", "--type=t", "--delay=1s", "--at=x" }, "--delay and --at" },
    { "a time that is none", { "publish", "t", "--type=t", "--at=noon" }, "--at: " },
    { "an unsafe property", { "check", "d", "-X", "acks=1" }, "-X: acks cannot be set" },
    { "a missing properties file", { "check", "d", "-F", "none" }, "cannot read none" },
    { "a command meant for its own use", { "__worker" }, "neap --help" },
  }) do
    it("refuses " .. case[1] .. " with status 2 and the remedy", function()
      assert_refused(case[2], { unpack(case, 3) })
    end)
  end

  it("names the variable that holds a bad value", function()
    assert_refused({ "run", "d" }, { 'NEAP_PARTITIONS: "many"' }, { NEAP_PARTITIONS = "many" })
    assert_refused(
      { "run", "d" },
      { "NEAP_KAFKA_GROUP_ID: group.id" },
      { NEAP_KAFKA_GROUP_ID = "g" }
    )
  end)
end)

describe("neap check", function()
  it("gives a table, or JSON Lines that a script's own output cannot spoil", function()
    local dir = scratch.folder { ["main.lua"] = SCRIPT .. 'print("hello")' }
    local lines = neap.command({ "check", dir }).stdout
    assert.matches("^GROUP +TOPICS +ROUTES", lines[2])
    assert.matches("^shop +orders +order.placed +partition", lines[3])
    assert.matches("^ +refunds$", lines[4])

    local result = neap.command({ "check", dir, "--json" })
    assert.equal(1, #result.stdout)
    assert.same({ "orders", "refunds" }, result:reports({ group = "shop" })[1].topics)
  end)
end)

describe("Kafka properties", function()
  it("are refused by file and line, whichever editor saved them", function()
    local text = "\239\187\191linger.ms = \\\r\n  5\r\n\r\n# safety\r\nacks = 0\r\n"
    local file = scratch.folder { ["client.properties"] = text } .. "/client.properties"
    assert_refused({ "check", "d", "-F", file }, { file .. ":5: acks cannot be set" })

    scratch.write(file, "\255\254a\0=\0001\0")
    assert_refused({ "check", "d", "-F", file }, { "save it as UTF-8" })
  end)

  it("come from files, then variables, then flags", function()
    -- Only the address that won has a broker behind it.
    local broker = neap.dev(script_folder()):ready()
    local live, dead = "127.0.0.1:" .. broker.flags.port, "127.0.0.1:" .. scratch.port()
    local dir = scratch.folder {
      ["live.properties"] = "bootstrap.servers=" .. live,
      ["dead.properties"] = "bootstrap.servers=" .. dead,
      ["live.secret"] = live .. "\r\n",
    }
    local function assert_publishes(args, env)
      local publish = { "publish", "orders", "--type", "order.placed", unpack(args) }
      local result = neap.command(publish, { env = env, cwd = dir })
      assert.equal(0, result.code, result.errors)
    end
    assert_publishes({ "-F", "dead.properties", "-F", "live.properties" })
    assert_publishes(
      { "-F", "dead.properties" },
      { NEAP_KAFKA_BOOTSTRAP_SERVERS_FILE = "live.secret" }
    )
    assert_publishes(
      { "-X", "bootstrap.servers=" .. live },
      { NEAP_KAFKA_BOOTSTRAP_SERVERS = dead }
    )
  end)

  it("never show a secret in an error", function()
    local dir = scratch.folder { broken = "ssl.key.pem=-----BEGIN KEY-----\nhunter2\n" }
    for _, args in ipairs({
      { "-X", "hunter2" },
      { "-X", "sasl.jaas.config=Login required password='hunter2" },
      { "--sasl-password=hunter2" },
      { "-phunter2" },
      { "-F", dir .. "/broken" },
    }) do
      assert.not_matches("hunter2", assert_refused({ "check", "d", unpack(args) }, {}).errors)
    end
  end)
end)

describe("ports", function()
  it("that were asked for and are in use stop the host, with the remedy", function()
    local port = occupy()
    for option, value in pairs({ port = port, admin = "127.0.0.1:" .. port }) do
      local host = neap.dev(script_folder(), { flags = { [option] = value } })
      host:wait_exit(1)
      local expected = ("--%s: 127.0.0.1:%d is already in use"):format(option, port)
      assert.matches(expected, host.stderr[1], 1, true)
    end
  end)

  it("that neap dev would take by default give way to free ones", function()
    occupy(9092)
    occupy(9464)
    local host = neap.dev(script_folder(), { flags = { port = false, admin = false } }):ready()
    assert.equal(2, #host:logs("the default port is in use", "warn"))

    local address = host:wait_log("embedded broker listening").address
    local kcat = process.spawn({ "kcat", "-L", "-b", address })
    assert.equal(0, kcat:wait(), kcat:transcript())
    assert.matches('topic "orders"', table.concat(kcat.stdout))
  end)
end)
