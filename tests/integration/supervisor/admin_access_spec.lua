-- Who may read the texts in /status, which can quote payloads.

local App = require("support.app")
local browser = require("support.browser")
local list = require("support.list")
local neap = require("support.neap")
local scratch = require("support.scratch")
local uv = require("luv")
local wait = require("support.wait")

local CARD, TOKEN = "4111111111111111", "f00dfeed-open.sesame"
local BEARER = { Authorization = "Bearer " .. TOKEN }

-- Each handler puts the card's number in /status in another way.
local SCRIPT = [[
  local sub = neap.subscribe { group = $group, topics = { $topic }, max_attempts = 1 }
  sub:on("raise", function(event) error("declined " .. event.data.card) end)
  sub:on("reject", function(event) return neap.reject(event.data.card) end)
  sub:on("log", function(event)
    local card = event.data.card
    neap.log.warn("odd card " .. card, { reason = card, type = card, group = card })
  end)
  sub:on("misuse", function(event) neap.sleep(event.data.card .. " parsecs") end)
  sub:on("disguise", function(event) error(event.data.card .. ".lua:1: ", 0) end)
]]

-- An address of this machine's own. A connection to it has that address as its peer.
local function outward_address()
  for _, addresses in pairs(uv.interface_addresses()) do
    for _, address in ipairs(addresses) do
      if address.family == "inet" and not address.internal then
        return address.ip
      end
    end
  end
  error("this test needs a network interface other than loopback, with an IPv4 address")
end

local function run(options)
  local app = App.new()
  local host = app:run(SCRIPT, options)
  local batch = {}
  for i, kind in ipairs { "raise", "raise", "reject", "log", "misuse", "disguise" } do
    batch[i] = { id = CARD .. i, key = CARD, type = kind, data = { card = CARD } }
  end
  app:send(batch)
  app:wait_caught_up()
  return host, app
end

local function shows_card(host, headers, path)
  local code, body = host:get(path or "/status", headers)
  assert.equal(200, code)
  return body:find(CARD, 1, true) ~= nil
end

describe("the admin server, to a peer that is not loopback,", function()
  local host, app

  lazy_setup(function()
    host, app = run {
      flags = { admin = outward_address() .. ":0" },
      env = { NEAP_ADMIN_TOKEN = TOKEN },
    }
  end)

  it("shows no text from a payload, whatever the request claims", function()
    assert.is_false(shows_card(host))
    assert.is_false(shows_card(host, {}, "/metrics"))
    assert.is_false(shows_card(host, { Host = "localhost", ["X-Forwarded-For"] = "127.0.0.1" }))
    assert.is_false(shows_card(host, { Host = "localhost" }))
  end)

  it("still shows an error's file, line, type, group and count", function()
    local status = host:status()
    assert.is_true(status.redacted)
    local raised =
      list.where(list.where(status.errors, "type", "raise"), "message", "handler failed")
    assert.same(
      { "main.lua:2: (hidden)", app.group, 2 },
      { raised[1].detail, raised[1].group, raised[1].count }
    )
    assert.equal(app.group, list.where(status.errors, "type", "reject")[1].group)
    assert.equal(app.topic, status.workers[1].subscriptions[1].partitions[1].topic)
  end)

  it("shows everything for the token, and for nothing like it", function()
    assert.is_true(shows_card(host, BEARER))
    assert.is_nil(host:status(BEARER).redacted)
    for _, given in ipairs { "", TOKEN:sub(1, -2), TOKEN .. "x", TOKEN:upper() } do
      assert.is_false(shows_card(host, { Authorization = "Bearer " .. given }))
    end
  end)
end)

describe("the admin server, to a loopback peer,", function()
  local host

  lazy_setup(function()
    host = run()
  end)

  it("shows everything if the request names this machine", function()
    for _, name in ipairs { host.admin, "localhost", "LOCALHOST:8080", "[::1]:9464" } do
      assert.is_true(shows_card(host, { Host = name }), name)
    end
  end)

  it("shows no text from a payload under another name, or through a proxy", function()
    for _, headers in ipairs {
      { Host = "ops.example.com" },
      { Host = "localhost.example.com" },
      { Host = "127.0.0.1.example.com:9464" },
      { Host = "" },
      { ["x-forwarded-for"] = "127.0.0.1" },
      { Forwarded = "for=unknown" },
      { Host = "ops.example.com", Authorization = "Bearer " }, -- This host has no token.
    } do
      assert.is_false(shows_card(host, headers), select(2, next(headers)))
    end
    assert.equal(200, (host:get("/readyz", { Host = "ops.example.com" })))
  end)
end)

describe("the reason for a stalled partition", function()
  it("is hidden from a stranger, who still sees which partition it is", function()
    local app = App.new()
    local host = app:run [[
      neap.subscribe {
        group = $group, topics = { $topic }, retry = "in_place", max_attempts = 1000,
      }:on("*", function(event)
        if not os.rename($gates .. "go", $gates .. "go") then error(event.data.card) end
      end)
    ]]
    app:send { { id = "a", data = { card = CARD } } }
    host:wait_status("the reason quotes the payload", function(status)
      return status.stalled[1] and status.stalled[1].reason:find(CARD, 1, true)
    end)
    local stranger = { Host = "ops.example.com" }
    assert.is_false(shows_card(host, stranger))
    assert.equal(app.topic, host:status(stranger).stalled[1].topic)
    app:open("go")
  end)
end)

describe("the admin token", function()
  it("must be one word, from one place", function()
    local folder = scratch.folder { blank = "\n", token = TOKEN }
    for problem, flags in pairs {
      ["--admin-token: the token must be one word"] = { "--admin-token", "two words" },
      ["--admin-token-file: the token must be"] = { "--admin-token-file", folder .. "/blank" },
      ["--admin-token-file: cannot read"] = { "--admin-token-file", folder .. "/missing" },
      ["--admin-token-file"] = { "--admin-token", TOKEN, "--admin-token-file", folder .. "/token" },
    } do
      local result = neap.command { "run", folder, unpack(flags) }
      assert.equal(2, result.code)
      assert.matches(problem, result.errors, 1, true)
      assert.not_matches("two words", result.errors)
      assert.not_matches(TOKEN, result.errors, 1, true)
    end
  end)

  it("is asked for by the dashboard, which then shows the texts", function()
    local file = scratch.folder { token = TOKEN .. "\n" } .. "/token"
    local host, app = run { env = { NEAP_ADMIN_TOKEN_FILE = file } }
    local page = browser.open(("http://%s/"):format(host.admin))
    local function wait_form(is_shown)
      wait.till("the form is " .. (is_shown and "shown" or "gone"), function()
        return page:evaluate("document.querySelector('#unlock')?.offsetHeight > 0") == is_shown
      end)
    end
    local function enter(token)
      page:evaluate("document.querySelector('#token').focus()")
      page:call("Input.insertText", { text = token })
      page:call("Input.dispatchKeyEvent", { type = "keyDown", key = "Enter", text = "\r" })
    end
    page:wait_text("#errors", "declined " .. CARD)
    wait_form(false)

    page:call("Network.enable")
    page:call("Network.setExtraHTTPHeaders", { headers = { Via = "1.1 ingress" } })
    page:wait_text("#errors", "main.lua:2: (hidden)")
    page:wait_text("#errors", app.group)
    assert.not_matches(CARD, page:texts("body")[1])
    wait_form(true)
    page:resize(360, 740)
    assert.is_true(page:evaluate("document.documentElement.scrollWidth <= 360"))

    enter("wrong")
    page:wait_text("#unlock output", "not this host's token")
    enter(" " .. TOKEN .. " ")
    page:wait_text("#errors", "declined " .. CARD)
    wait_form(false)
    assert.equal("", page:evaluate("location.search"))
    assert.same({}, page.complaints)
  end)
end)
