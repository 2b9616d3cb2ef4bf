-- `brokers`, `properties` and `security`, as far as they need no secured broker.

local App = require("support.app")
local kafka = require("support.kafka")
local neap = require("support.neap")
local scratch = require("support.scratch")

local SECRET = "hunter2"
local LOGIN = 'security = { protocol = "SASL_SSL", mechanism = "PLAIN", credential = "far-away" }'
local USERNAME, PASSWORD = "NEAP_CREDENTIAL_FAR_AWAY_USERNAME", "NEAP_CREDENTIAL_FAR_AWAY_PASSWORD"

local function folder(options, spec)
  local script = 'local neap = require "neap"\nneap.sink { topic = "t", %s }\n'
    .. 'neap.subscribe { group = "g", topics = { "in" } }:on("*", function() end)'
  return scratch.folder { ["main.lua"] = script:format(options), ["main_spec.lua"] = spec }
end

local function assert_refused(options, expected, env)
  local result = neap.command({ "check", folder(options) }, { env = env })
  assert.equal(2, result.code, options)
  assert.matches("main.lua:2: ", result.errors, 1, true)
  assert.matches(expected, result.errors, 1, true)
  assert.is_nil(result.errors:find(SECRET), result.errors)
end

describe("an address's scheme", function()
  local UNKNOWN = 'unknown scheme "amqp://"; write a Kafka broker as HOST:PORT, or use one of '
    .. "plaintext://, ssl://, sasl_plaintext://, sasl_ssl://"

  it("is refused with the known ones, in --brokers and in a script", function()
    local brokers = kafka.BROKERS .. ",amqp://" .. kafka.BROKERS
    local result = neap.command { "publish", scratch.name("t"), "--type=t", "--brokers", brokers }
    assert.equal(2, result.code)
    assert.matches("--brokers: " .. UNKNOWN, result.errors, 1, true)
    assert_refused(("brokers = %q"):format(brokers), "brokers: " .. UNKNOWN)
    assert_refused('brokers = "memory://a"', 'unknown scheme "memory://"')
  end)

  it("may be a security protocol, as in Kafka's listeners", function()
    local topic, brokers = kafka.create_topic(scratch.name("t")), "PLAINTEXT://" .. kafka.BROKERS
    neap.command({ "publish", topic, "--type=t", "--brokers", brokers }):wait_exit(0)
    assert.equal(1, #kafka.read(topic))
  end)
end)

describe("neap check names the line of a sink with", function()
  it("properties that cannot work, alone or together", function()
    for properties, expected in pairs {
      ['["value.serializer"] = "x"'] = "neap writes CloudEvents",
      ['["ssl.truststore.location"] = "a.jks"'] = "use ssl.ca.location",
      ['["max.block.ms"] = "5s"'] = "max.block.ms must be a number",
      ["acks = 2"] = 'acks must be "all", 1 or 0',
      ['["delivery.timeout.ms"] = 10'] = "linger.ms (10) must be less than",
      ['["reconnect.backoff.ms"] = 9000'] = "reconnect.backoff.max.ms",
      ['acks = 1, ["enable.gapless.guarantee"] = true'] = "requires `enable.idempotence`",
      ['["security.protocol"] = "SSL", ["ssl.ca.location"] = "no.pem"'] = "cannot read no.pem",
      ['["security.protocol"] = "SASL_SSL", ["sasl.mechanism"] = "PLAIN"'] = "sasl.username",
    } do
      assert_refused(("properties = { %s }"):format(properties), expected)
    end
  end)

  it("brokers that are no addresses", function()
    assert_refused('brokers = "a:99999"', "brokers must look like")
    assert_refused('brokers = "me:hunter2@a:9092"', "takes addresses alone")
    assert_refused('brokers = "a:1", properties = { ["bootstrap.servers"] = "b:1" }', "differ")
  end)

  it("security that is incomplete, or in two places", function()
    local env = { [USERNAME] = "me", [PASSWORD] = SECRET }
    assert_refused('security = { protocol = "SASL_SSL" }', "needs a credential")
    assert_refused('security = { protocol = "SASL_SSL", credential = "a" }', "mechanism must be")
    assert_refused('security = { protocol = "PLAINTEXT", credential = "a" }', "has no login")
    assert_refused('security = "me:hunter2"', "security must look like")
    for _, name in ipairs { "SASL.Password", "Security.Protocol", "ssl.key.password" } do
      local options = ("%s, properties = { [%q] = %q }"):format(LOGIN, name, SECRET)
      assert_refused(options, name .. " cannot be set along with the option security", env)
    end
  end)

  it("a credential that is missing", function()
    local empty, file = scratch.folder { x = "\r\n" } .. "/x", PASSWORD .. "_FILE"
    assert_refused(LOGIN, "set " .. USERNAME, { [PASSWORD] = SECRET })
    assert_refused(LOGIN, "set " .. PASSWORD, { [USERNAME] = "me", [PASSWORD] = "" })
    assert_refused(LOGIN, "is empty", { [USERNAME] = "me", [file] = empty })
    assert_refused(LOGIN, "cannot read", { [USERNAME] = "me", [file] = empty .. "y" })
    assert_refused(LOGIN, "choose one", { [USERNAME] = "me", [PASSWORD] = SECRET, [file] = empty })
  end)
end)

describe("a sink's settings", function()
  it("need neither secrets nor certificates under neap test", function()
    local options = LOGIN .. ', properties = { ["ssl.ca.location"] = "absent.pem" }'
    local spec = 'it("loads", function() assert.truthy(require("neap.testing").load()) end)'
    local result = neap.command { "test", folder(options, spec) }
    assert.equal(0, result.code, result.output .. result.errors)
  end)

  it("are warned of, limit a publish, and refuse a record that the buffer cannot hold", function()
    local app = App.new()
    app:add_topic("out")
    app.nowhere = "127.0.0.1:" .. scratch.port()
    local script = [[
      local small = neap.sink { topic = $out, properties = { acks = 1, ["buffer.memory"] = 4096 } }
      local properties = { ["max.block.ms"] = 50 }
      local far = neap.sink { topic = "t", brokers = $nowhere, properties = properties }
      neap.subscribe { group = $group, topics = { $topic } }:on("*", function(event, ctx)
        report { err = select(2, neap.publish(far, { type = "t" })) }
        ctx:emit(small, { type = "t", data = ("x"):rep(event.id == "large" and 8000 or 8) })
      end)
    ]]
    local warning = "main.lua:1: idempotence is off for this sink because of acks=1"
    assert.matches(warning, neap.command({ "check", app:folder(script) }).output, 1, true)

    local host = app:run(script, { flags = { ["publish-timeout"] = "1h" } })
    host:wait_log(warning, "warn")
    app:send { { id = "large", key = "large" }, { id = "small" } }
    assert.is_string(host:wait_reports(1)[1].err)
    app:wait_dead_letter("large")
    app:wait_caught_up()
    assert.equal(1, #kafka.read(app.out))
  end)
end)
