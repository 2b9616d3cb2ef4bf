-- What a program inherits when a script or neap starts it.

local App = require("support.app")
local http_server = require("support.http_server")
local neap = require("support.neap")
local redis = require("support.redis")
local scratch = require("support.scratch")
local utils = require("pl.utils")
local uv = require("luv")

local function environment(more)
  more.NEAP_CREDENTIAL_FAR_USERNAME = "user"
  more.NEAP_CREDENTIAL_FAR_PASSWORD = "hush-1"
  more.NEAP_CREDENTIAL_UNUSED_KEY_PASSWORD = "hush-2"
  more.NEAP_KAFKA_SSL_KEY_PASSWORD = "hush-3"
  more.NEAP_ADMIN_TOKEN = "hush-4"
  more.SCRIPTS_OWN = "kept"
  return more
end

local function assert_clean(text)
  assert.matches("SCRIPTS_OWN=kept", text)
  assert.is_nil(text:match("[%w_]+=hush%-%d"))
end

local PRINT_ENVIRONMENT = [[
  neap.sink {
    topic = $topic,
    brokers = $far,
    security = { protocol = "SASL_PLAINTEXT", mechanism = "PLAIN", credential = "far" },
  }
  neap.subscribe { group = $group, topics = { $topic } }:on("*", function() end)
  print(io.popen("env"):read("*a"))
]]

describe("a child program", function()
  local app

  before_each(function()
    app = App.new()
    app.far = "127.0.0.1:" .. scratch.port()
  end)

  it("of a host's script inherits no secret, and finds none in its parents", function()
    local options = { env = environment {}, flags = { role = "handlers" } }
    local host = app:run(PRINT_ENVIRONMENT, options)
    for _, pid in ipairs { host.pid, host:status().workers[1].pid } do
      assert_clean(utils.readfile(("/proc/%d/environ"):format(pid)))
    end
    host:stop()
    assert_clean(table.concat(host.stdout, "\n"))
  end)

  it("cannot read the admin token from the host's command line", function()
    local host = app:run("", { flags = { ["admin-token"] = "hush" } })
    local words = utils.readfile(("/proc/%d/cmdline"):format(host.pid))
    assert.matches("--admin-token\0****\0", words, 1, true)
  end)

  for _, command in ipairs { "check", "test" } do
    it("inherits no secret under neap " .. command, function()
      app.files =
        { ["main_spec.lua"] = 'it("loads", function() require("neap.testing").load() end)' }
      local result = neap.command(
        { command, app:folder(PRINT_ENVIRONMENT) },
        { env = environment {} }
      )
      assert.equal(0, result.code, result.output .. result.errors)
      assert_clean(result.output .. result.errors)
    end)
  end

  it("inherits no secret when it is protoc", function()
    local tools = scratch.folder()
    scratch.write(tools .. "/protoc", ("#!/bin/sh\nenv >%s/seen\nexit 1\n"):format(tools))
    uv.fs_chmod(tools .. "/protoc", tonumber("755", 8))
    app.files = { ["a.proto"] = 'syntax = "proto3";' }
    local env = environment { PATH = tools .. ":" .. os.getenv("PATH") }
    assert.equal(2, neap.command({ "check", app:folder("") }, { env = env }).code)
    assert_clean(utils.readfile(tools .. "/seen"))
  end)

  it("inherits no connection that neap has logged in on, nor its queue", function()
    app.redis_url, app.queue = redis.start({ password = "hush" }).url, scratch.disk_folder()
    app.http_url = http_server.start(function(request)
      request:respond("hello")
    end).url
    local host = app:run [[
      local store = neap.redis.connect($redis_url)
      neap.sink { topic = $topic, store_and_forward = { path = $queue } }
      neap.subscribe { group = $group, topics = { $topic } }:on("*", function()
        assert(store:call("PING"))
        assert(neap.http.get($http_url))
        report { open = io.popen("find /proc/self/fd/ -mindepth 1 -printf '%f %l\\n'"):read("*a") }
      end)
    ]]
    app:send { { id = "a" } }
    local open = host:wait_report({}).open
    assert.matches("^0 /dev/null\n", open)
    local connections = utils.readfile("/proc/net/tcp")
    for inode in open:gmatch("socket:%[(%d+)%]") do
      assert.is_nil(connections:match("[^\n]* " .. inode .. " [^\n]*"))
    end
    assert.not_matches(app.queue, open, 1, true)
  end)
end)
