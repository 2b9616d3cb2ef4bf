-- TLS, certificates, tokens and permissions, against one secured Pulsar. Like a stock broker, it
-- creates a topic on first use.

local App = require("support.app")
local Broker = require("support.broker")
local certificates = require("support.certificates")
local events = require("support.events")
local json = require("dkjson")
local neap = require("support.neap")
local process = require("support.process")
local pulsar = require("support.pulsar")
local scratch = require("support.scratch")
local tablex = require("pl.tablex")
local wait = require("support.wait")

local SECRET = "a secret of thirty-two bytes, or more"
local PROVIDER = "org.apache.pulsar.broker.authentication.AuthenticationProvider"

local SIGN = [[
  encode() { basenc --base64url --wrap 0 | tr -d =; }
  signed=$(printf '{"alg":"HS256"}' | encode).$(printf %s "$1" | encode)
  echo "$signed.$(printf %s "$signed" | openssl dgst -sha256 -hmac "$2" -binary | encode)"
]]

local function token(role, seconds, secret)
  local claims = json.encode { sub = role, exp = seconds and os.time() + seconds }
  local signer = process.spawn_unmanaged { "sh", "-c", SIGN, "sh", claims, secret or SECRET }
  assert(signer:wait() == 0, signer:transcript())
  return signer.stdout[1]
end

local function file_of(text)
  return scratch.folder { file = text } .. "/file"
end

local RETRY_THEN_EMIT = [[
  neap.subscribe { group = $group, topics = { $topic } }:on("*", function(event, ctx)
    if ctx.attempt == 1 then
      return neap.retry { delay = "1ms" }
    end
    ctx:emit($out, event)
  end)
]]

describe("on a secured Pulsar,", function()
  local authority, tls

  setup(function()
    authority = certificates.authority("ours")
    local server = authority:issue("broker", { names = "IP:127.0.0.1" })
    local port, admin_port, admin_token = scratch.port(), scratch.port(), token("admin")
    local broker = Broker.new_pulsar({
      "brokerServicePortTls=" .. port,
      "webServicePortTls=" .. admin_port,
      "tlsCertificateFilePath=" .. server.certificate,
      "tlsKeyFilePath=" .. server.key,
      "tlsTrustCertsFilePath=" .. authority.certificate,
      "authenticationEnabled=true",
      "authorizationEnabled=true",
      "superUserRoles=admin",
      "authenticationRefreshCheckSeconds=1",
      "tokenSecretKey=file://" .. file_of(SECRET),
      ("authenticationProviders=%sToken,%sTls"):format(PROVIDER, PROVIDER),
      "brokerClientAuthenticationPlugin=org.apache.pulsar.client.impl.auth.AuthenticationToken",
      "brokerClientAuthenticationParameters=token:" .. admin_token,
      "allowAutoTopicCreation=true",
      "subscriptionExpirationTimeMinutes=600",
    }, { PULSAR_TOKEN = admin_token }):start()
    broker.token = admin_token
    pulsar.use(broker)
    pulsar.admin(
      "POST",
      "namespaces/" .. pulsar.namespace() .. "/permissions/app",
      { "produce", "consume" }
    )
    pulsar.admin("POST", "namespaces/" .. pulsar.namespace() .. "/subscriptionExpirationTime", 0)
    tls = {
      brokers = "pulsar+ssl://127.0.0.1:" .. port,
      ["pulsar-admin"] = "https://127.0.0.1:" .. admin_port,
      ["pulsar-ca-file"] = authority.certificate,
      partitions = 1,
    }
  end)

  local function start(flags, script, env)
    local app = App.new { broker = pulsar }
    app:add_topic("out")
    return app,
      app:start(script or RETRY_THEN_EMIT, { flags = tablex.union(tls, flags), env = env })
  end

  local function assert_passes(app, ids)
    app:send { { id = ids[#ids] } }
    assert.same(ids, events.ids(pulsar.wait_records(app.out, #ids)))
  end

  local function identity(files)
    return { ["pulsar-cert-file"] = files.certificate, ["pulsar-key-file"] = files.key }
  end

  it("a host consumes, retries and emits with a token or a certificate", function()
    local secret = token("admin")
    for _, flags in ipairs {
      { ["pulsar-token"] = secret },
      { ["pulsar-token-file"] = file_of("\239\187\191" .. secret .. " \r\n") },
      identity(authority:issue("admin")),
    } do
      flags["log-level"] = "debug"
      local app, host = start(flags)
      assert_passes(app, { "a" })
      local status = select(2, host:get("/status"))
      host:stop()
      assert.is_nil((status .. table.concat(host.stderr)):find(secret, 1, true))
    end
  end)

  it("so does one that may only produce and consume, where the broker makes its topics", function()
    assert_passes(start { ["pulsar-token"] = token("app") }, { "a" })
  end)

  it("a token in a file is renewed while the host runs", function()
    local expiry = os.time() + 6
    local path = file_of(token("admin", 6))
    local app, host = start { ["pulsar-token-file"] = path }
    host:wait_log("scripts loaded")
    assert(os.rename(file_of(token("admin")), path))
    assert_passes(app, { "a" })
    wait.till("the first token has expired, and the broker has checked", function()
      return os.time() > expiry + 2
    end)
    assert_passes(app, { "a", "b" })
  end)

  it("a sink logs in with its own credential, and is not certified without the policies", function()
    local app = App.new()
    local out = pulsar.create_topic(scratch.name("out"))
    app.out, app.url, app.admin, app.ca =
      pulsar.full_name(out), tls.brokers, tls["pulsar-admin"], authority.certificate
    local host = app:run(
      [[
      local sink = neap.sink {
        topic = $out, brokers = $url, admin = $admin, delay = "auto_fast",
        security = { credential = "far", ca_file = $ca },
      }
      neap.subscribe { group = $group, topics = { $topic } }:on("*", function(event, ctx)
        ctx:emit(sink, event, { delay = "100ms" })
      end)
    ]],
      { env = { NEAP_CREDENTIAL_FAR_TOKEN_FILE = file_of(token("app") .. "\n") } }
    )
    assert.matches("polic", host:wait_log("not certified", "warn").cause)
    app:send { { id = "a" } }
    assert.same({ "a" }, events.ids(pulsar.wait_records(out, 1)))
  end)

  it("a host refuses a namespace that inherits the brokers' subscription expiry", function()
    local _, host =
      start { ["pulsar-token"] = token("admin"), ["pulsar-namespace"] = "public/default" }
    host:wait_exit(2)
    assert.matches("subscriptions that expire", table.concat(host.stderr))
  end)

  it("a command says why it cannot connect", function()
    local theirs = certificates.authority("theirs")
    local good = token("admin")
    for _, case in ipairs {
      { "token", {} },
      { "token", { ["pulsar-token"] = token("admin", nil, SECRET .. "!") } },
      { "permission", { ["pulsar-token"] = token("nobody") } },
      { "certificate", { ["pulsar-token"] = good, ["pulsar-ca-file"] = theirs.certificate } },
      {
        "certificate",
        { ["pulsar-token"] = good, brokers = (tls.brokers:gsub("127.0.0.1", "localhost")) },
      },
    } do
      local flags = tablex.union(tablex.union(pulsar.flags(), tls), case[2])
      local args = { "publish", scratch.name("t"), "--type=t", "--publish-timeout=2s" }
      for name, value in pairs(flags) do
        table.insert(args, ("--%s=%s"):format(name, value))
      end
      local result = neap.command(args)
      assert.equal(1, result.code)
      assert.matches(case[1], result.errors)
    end
  end)
end)
