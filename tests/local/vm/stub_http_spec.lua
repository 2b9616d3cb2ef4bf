-- What neap.http checks before it sends, and `stub_http`. All of it runs in one `neap test`.

local neap = require("support.neap")
local scratch = require("support.scratch")

local APP = [[
  local neap = require "neap"
  local sub = neap.subscribe { group = "g", topics = { "in" }, timeout = "1m" }
  sub:on("call", function(event, ctx)
    local began = neap.now()
    local response, err = neap.http[event.data.call](event.data.url, event.data.options)
    local result = { response = response, err = err, took = neap.now() - began }
    ctx:emit("out", { type = "t", data = result })
  end)
  sub:on("hide", function() pcall(neap.http.get, "http://127.0.0.1:1/") end)
  neap.on_start(function()
    if os.getenv("WARM") then neap.http.get(os.getenv("WARM")) end
  end)
]]

local SPEC = [[
  local testing = require "neap.testing"
  local URL = "http://127.0.0.1:1/a"
  local app, sent

  local function answer(response, cause)
    app:stub_http(function(request)
      sent = request
      return response, cause
    end)
  end

  local function deliver(name, url, options)
    local data = { call = name, url = url, options = options }
    return app:deliver("in", { type = "call", data = data })
  end

  local function call(...)
    assert.same({ kind = "ack" }, deliver(...))
    return table.remove(app:published("out")).data
  end

  before_each(function()
    app, sent = testing.load(), nil
    answer {}
  end)

  it("shows the stub the request, and the handler the response", function()
    answer { status = 201, headers = { ETag = "x" }, json = { 1 } }
    local options = { json = { a = 1 }, headers = { ["X-N"] = 2 ^ 53 } }
    options.query = { q = "a b&c=é", n = 1 }
    local response = call("post", URL .. "?z#part", options).response
    assert.same({
      method = "POST",
      url = URL .. "?z&n=1&q=a%20b%26c%3D%C3%A9",
      headers = { ["content-type"] = "application/json", ["x-n"] = "9007199254740992" },
      body = '{"a":1}',
    }, sent)
    local headers = { etag = "x", ["content-type"] = "application/json" }
    assert.same({ status = 201, headers = headers, body = "[1]" }, response)
  end)

  it("fails the spec for a call with no stub, though the handler hides the error", function()
    app = testing.load()
    assert.error_matches(function() app:deliver("in", { type = "hide" }) end,
      "neap.http was called, .* app:stub_http")
  end)

  it("fails the spec with the stub's own failure, or for a bad answer", function()
    app:stub_http(function() assert.equal("mine", "yours") end)
    assert.error_matches(function() deliver("get", URL) end, "yours")
    answer(nil)
    assert.error_matches(function() deliver("get", URL) end, "return a table such as")
    app:stub_http(function() app:advance(1) end)
    assert.error_matches(function() deliver("get", URL) end, "a stub cannot run an app")
  end)

  it("answers on_start hooks with a stub given at load", function()
    local function stub(request) sent = request return {} end
    testing.load { env = { WARM = URL }, stub_http = stub }
    assert.equal(URL, sent.url)
  end)

  it("names only the origin in a failure", function()
    answer(nil, "refused")
    local result = call("get", "https://u:secret@127.0.0.1/secret?secret")
    assert.equal("GET https://127.0.0.1:443: refused", result.err)
  end)

  it("holds a slow or large answer to the call's limits, and to the handler's", function()
    answer { delay = "2h", body = "abc" }
    local result = call("get", URL, { timeout = "5s" })
    assert.same({ err = "GET http://127.0.0.1:1: timed out after 5s", took = 5 }, result)
    assert.matches("timed out after 60s", deliver("get", URL, { timeout = "3h" }).reason)
    answer { body = "abc" }
    assert.matches("over 2 bytes", call("get", URL, { max_response_bytes = 2 }).err)
  end)

  it("reads Retry-After as seconds, or as a date in any of the three forms", function()
    local function retry_after(text)
      answer { status = 429, headers = { ["Retry-After"] = text } }
      return call("get", URL).response.retry_after
    end
    assert.equal(120, retry_after("120"))
    assert.equal(90, retry_after(os.date("!%a, %d %b %Y %H:%M:%S GMT", app:now() + 90)))
    assert.equal(90, retry_after(os.date("!%A, %d-%b-%y %H:%M:%S GMT", app:now() + 90)))
    assert.equal(90, retry_after(os.date("!%a %b %e %H:%M:%S %Y", app:now() + 90)))
    assert.equal(0, retry_after("Sun, 06 Nov 1994 08:49:37 GMT"))
    assert.equal(36525 * 86400, retry_after(("9"):rep(400)))
    for _, text in ipairs { "", "-1", "1e3", "0x10", "soon", "1:2" } do
      assert.is_nil(retry_after(text), text)
    end
  end)

  it("refuses a bad request at the script's line, sending nothing and quoting no secret", function()
    for _, case in ipairs {
      { "control character at byte 21", URL .. "\r\nsecret: 1" },
      { "control character", URL .. "\0secret" },
      { "a space", URL .. " secret" },
      { "must begin with http", "file:///secret" },
      { "must begin with http", "secret@127.0.0.1" },
      { "malformed", "http://u:secret@127.0.0.1:port/" },
      { 'a part that is "." or ".."', "http://127.0.0.1/secret/../orders" },
      { 'a part that is "." or ".."', "http://127.0.0.1/secret/.?a=1" },
      { "over 65536 bytes", URL .. ("secret"):rep(11000) },
      { "headers.a has a line break", URL, { headers = { a = "secret\r\nb: 1" } } },
      { "headers.a has a line break", URL, { headers = { a = "secret\0" } } },
      { 'forbids after "a"', URL, { headers = { ["a: secret"] = "1" } } },
      { "must map names to values", URL, { headers = { "a: secret" } } },
      { "must be a table", URL, { headers = "a: secret" } },
      { "has a twice", URL, { headers = { a = "secret", A = "secret" } } },
      { "sets content%-length itself", URL, { headers = { ["Content-Length"] = 1 } } },
      { "encoding itself", URL, { headers = { ["Transfer-Encoding"] = "chunked" } } },
      { "method cannot be", URL, { method = "GET / HTTP/1.1\r\n" } },
      { "HEAD request cannot have a body", URL, { method = "HEAD", body = "secret" } },
      { "both set", URL, { body = "secret", json = {} } },
      { "or use json", URL, { body = {} } },
      { 'did you mean "timeout"', URL, { timout = 1 } },
      { "timeout must be longer", URL, { timeout = 0 } },
    } do
      local reason = deliver("request", case[2], case[3]).reason
      assert.matches("app.lua:5: .*" .. case[1], reason)
      assert.not_matches("secret", reason)
    end
    assert.matches("cannot send a PUT", deliver("get", URL, { method = "PUT" }).reason)
    assert.is_nil(sent)
  end)
]]

describe("neap.http under neap test", function()
  it("checks each request, and is answered by the spec alone", function()
    local dir = scratch.folder({ ["app.lua"] = APP, ["app_spec.lua"] = SPEC })
    local result = neap.command({ "test", dir })
    assert.equal(0, result.code, result.output .. result.errors)
    assert.matches("8 successes / 0 failures / 0 errors", result.output, 1, true)
  end)
end)
