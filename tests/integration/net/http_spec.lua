-- neap.http in a real worker, against servers on loopback. The tests share one host.

local App = require("support.app")
local certificates = require("support.certificates")
local http_server = require("support.http_server")
local process = require("support.process")
local scratch = require("support.scratch")
local wait = require("support.wait")

local SCRIPT = [[
  local function call(event)
    local options = event.data.options
    if event.data.body_bytes then options = { body = ("\0x"):rep(event.data.body_bytes / 2) } end
    local response, err = neap.http.request(event.data.url, options)
    report { id = event.id, batch = event.subject, response = response, err = err }
  end
  local function subscribe(name, topic, timeout)
    local sub = neap.subscribe { group = $group .. name, topics = { topic }, timeout = timeout,
      ordering = "none", concurrency = 1000, max_attempts = 1 }
    sub:on("*", call)
    return sub
  end
  local main = subscribe("", $topic, "5m")
  local leaving = subscribe(".leaving", $leaving, "5m")
  subscribe(".hasty", $hasty, "1s")
  main:on("leave", function() leaving:unsubscribe() end)
  neap.on_start(function() report { edition = require "edition" } end)
]]

describe("neap.http", function()
  local app, host, dir

  lazy_setup(function()
    app = App.new()
    app:add_topic("leaving")
    app:add_topic("hasty")
    app.files = { ["edition.lua"] = "return 1" }
    local flags = { ["drain-timeout"] = "200ms", role = "handlers" }
    host = app:run(SCRIPT, { flags = flags, env = { no_proxy = "*" } })
    dir = host.argv[3]
  end)

  local function begin(data, topic)
    local id = scratch.name("call")
    app:send({ { id = id, data = data } }, topic)
    return id
  end

  local function call(url, options)
    local result = host:wait_report { id = begin { url = url, options = options } }
    return result.response, result.err
  end

  local function failure(url, options)
    local response, err = call(url, options)
    assert.is_nil(response)
    return err
  end

  local function answering(bytes)
    return http_server.start(function(request)
      request:write(bytes)
      request:hang_up()
    end).url
  end

  local function ok(request)
    request:respond("ok")
  end

  local function wait_request(server)
    return host:wait_for("the request arrives", function()
      return server.requests[1]
    end)
  end

  local function wait_dropped(server)
    local request = wait_request(server)
    host:wait_for("the connection is closed", function()
      return request.connection.is_closed
    end)
  end

  it("sends the method, query, headers, credentials and body that it is given", function()
    local server = http_server.start(ok)
    local url = server.url:gsub("//", "//user:pass@") .. "/a"
    local headers = { ["X-One"] = "é 1", ["X-Empty"] = "", ["User-Agent"] = "mine" }
    call(url, { method = "PUT", query = { q = "a&b" }, headers = headers, json = { a = 1 } })
    local request = server.requests[1]
    assert.same({ "PUT", "/a?q=a%26b", '{"a":1}' }, { request.method, request.path, request.body })
    for _, line in ipairs {
      "x-one: é 1",
      "x-empty:",
      "user-agent: mine",
      "content-type: application/json",
      "Authorization: Basic dXNlcjpwYXNz",
    } do
      assert.matches("\r\n" .. line .. "\r\n", request.head, 1, true)
    end
    assert.not_matches("neap/", request.head)

    call(server.url, { method = "POST" })
    assert.matches("^POST .*Content%-Length: 0\r\n", server.requests[2].head)
    host:wait_report { id = begin { url = server.url, body_bytes = 2000000 } }
    assert.is_true(("\0x"):rep(1000000) == server.requests[3].body)
    assert.not_matches("expect", server.requests[3].head:lower())
  end)

  it("returns any status, with the final headers in lower case", function()
    local response = call(answering(table.concat({
      "HTTP/1.1 103 Early Hints\r\nLink: early\r\n",
      "HTTP/1.1 503 Busy\r\nRetry-After: 7\r\nVARY: a\r\nVary:  b \r\nX-Long: c\r\n d",
      "Set-Cookie: e\r\nSet-Cookie: f\r\nTransfer-Encoding: chunked\r\n",
      "2\r\nno\r\n1\r\nt\r\n0\r\nRetry-After: 9\r\n\r\n",
    }, "\r\n")))
    local headers = { ["retry-after"] = "7", vary = "a, b", ["x-long"] = "c d" }
    headers["set-cookie"], headers["transfer-encoding"] = "e\nf", "chunked"
    assert.same({ status = 503, body = "not", retry_after = 7, headers = headers }, response)

    local url = answering("HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\n")
    assert.equal("", call(url, { method = "HEAD" }).body)
  end)

  it("follows no redirect", function()
    local server = http_server.start(function(request)
      request:respond("", "Location: /elsewhere\r\n", 302)
    end)
    assert.equal(302, call(server.url).status)
    assert.equal(1, #server.requests)
  end)

  it("keeps its connection between calls and across a reload, and replaces a dead one", function()
    local server = http_server.start(ok)
    call(server.url)
    scratch.write(dir .. "/edition.lua", "return 2")
    host:wait_report { edition = 2 }
    call(server.url)
    assert.same({ 2, 1 }, { #server.requests, #server.connections })

    server.requests[2]:hang_up()
    assert.equal("ok", call(server.url).body)
  end)

  it("has 512 calls to one host under way at once, and queues the rest", function()
    local server, batch, events = nil, scratch.name("batch"), {}
    server = http_server.start(function(request)
      local count = #server.requests
      local due = count == 512 and server.requests or count > 512 and { request } or {}
      for _, held in ipairs(due) do
        held:respond(held.path)
      end
    end)
    for i = 1, 600 do
      local data = { url = server.url .. "/" .. i, options = { timeout = "5m" } }
      events[i] = { id = "/" .. i, subject = batch, data = data }
    end
    app:send(events)
    for _, result in ipairs(host:wait_reports(600, { batch = batch })) do
      assert.equal(result.id, result.response and result.response.body or result.err)
    end
    assert.equal(512, #server.connections)
  end)

  it("caps a response's body, decompressed too, and its headers", function()
    local zeros = scratch.folder() .. "/zeros.gz"
    process.output { "sh", "-c", 'head -c 17000000 /dev/zero | gzip >"$0"', zeros }
    local headers = {
      ["/headers"] = ("A: " .. ("b"):rep(100) .. "\r\n"):rep(1000),
      ["/many"] = ("A: b\r\n"):rep(20000), -- Newer versions of libcurl refuse these first.
    }
    local server = http_server.start(function(request)
      if request.path == "/gzip" then
        request:respond(assert(require("pl.utils").readfile(zeros)), "Content-Encoding: gzip\r\n")
      else
        request:respond("12345", headers[request.path])
      end
    end)
    assert.equal("12345", call(server.url, { max_response_bytes = 5 }).body)
    assert.matches("over 4 bytes; .* raise", failure(server.url, { max_response_bytes = 4 }))
    assert.matches("over 16777216 bytes", failure(server.url .. "/gzip"))
    assert.matches("over 64 KiB of headers", failure(server.url .. "/headers"))
    assert.matches("the response has .* headers", failure(server.url .. "/many"))
  end)

  describe("reads a compressed body", function()
    local TEXT = ("0123456789"):rep(5000)
    local bodies

    local function gzip(bytes)
      local file = scratch.folder { body = bytes } .. "/body"
      process.output { "gzip", "--no-name", file }
      return assert(require("pl.utils").readfile(file .. ".gz", true))
    end

    -- With no length, so that only the compression can tell where the body ends.
    local function until_closed(headers, body, status)
      return answering(("HTTP/1.1 %d OK\r\n%s\r\n\r\n"):format(status or 200, headers) .. body)
    end

    lazy_setup(function()
      local gzipped = gzip(TEXT)
      local deflated = gzipped:sub(11, -9)
      local brotli = "\x1b\x4f\xc3\xf8\xc5\x0d\xc6\xe6\x25\x8d\x38\x30\x14\x00\x60\x17\x00\x94"
        .. "\xd3\xd9\x7b"
      local zstd = "\x28\xb5\x2f\xfd\x00\x68\x95\x00\x00\x50\x30\x31\x32\x33\x34\x35\x36\x37"
        .. "\x38\x39\x01\x00\x43\xc3\xea\x05\x09"
      bodies = {
        { "gzip", gzipped },
        { "X-GZIP", gzip(TEXT:sub(1, 16384)) .. gzip(TEXT:sub(16385)) },
        { "deflate", "\x78\x9c" .. deflated .. "\xc6\xbf\x10\x41" },
        { "deflate", deflated },
        { "br", brotli },
        { "zstd", zstd },
        { "zstd, identity\r\nContent-Encoding: gzip", gzip(zstd) },
      }
    end)

    it("whole, in every coding", function()
      for _, case in ipairs(bodies) do
        local response, err = call(until_closed("Content-Encoding: " .. case[1], case[2]))
        assert(response and response.body == TEXT, case[1] .. ": " .. tostring(err))
      end
      assert.is_true(TEXT == call(until_closed("Content-Encoding: gzip", gzip(TEXT) .. "\0")).body)
    end)

    it("or not at all, wherever it is cut off", function()
      for _, case in ipairs(bodies) do
        for _, size in ipairs { 0, math.floor(#case[2] / 4), #case[2] - 1 } do
          local url = until_closed("Content-Encoding: " .. case[1], case[2]:sub(1, size))
          assert.matches("cut off inside its %S+ body", failure(url))
        end
      end
      local half = gzip(TEXT):sub(1, 60)
      local headers = "Content-Encoding: gzip\r\n"
      assert.matches("cut off", failure(until_closed(headers .. "Content-Length: 60", half)))
      local chunks = "3c\r\n" .. half .. "\r\n0\r\n\r\n"
      assert.matches(
        "cut off",
        failure(until_closed(headers .. "Transfer-Encoding: chunked", chunks))
      )
    end)

    it("but refuses one that is corrupt", function()
      for _, coding in ipairs { "gzip", "br", "zstd" } do
        local url = until_closed("Content-Encoding: " .. coding, ("\255"):rep(20))
        assert.matches("is not the " .. coding, failure(url))
      end
    end)

    it("and leaves alone a body that is empty, or whose coding is no compression", function()
      for _, coding in ipairs { "UTF-8", "none", "identity, binary", "" } do
        assert.equal("done", call(until_closed("Content-Encoding: " .. coding, "done")).body)
      end
      assert.equal("", call(until_closed("Content-Encoding: gzip\r\nContent-Length: 0", "")).body)
      assert.equal("", call(until_closed("Content-Encoding: gzip", "", 204)).body)
      assert.equal("", call(until_closed("Content-Encoding: gzip", ""), { method = "HEAD" }).body)
    end)
  end)

  it("returns no response that ends inside its headers", function()
    for _, start in ipairs { "200 OK\r\nContent-Le", "200 OK\r\nA: b\r\n", "100 Go\r\n\r\n" } do
      assert.is_string(failure(answering("HTTP/1.1 " .. start)))
    end
  end)

  it("names the origin and the cause of a failure, and no secret", function()
    local address = "127.0.0.1:" .. scratch.port()
    local url = "http://secret:secret@" .. address .. "/secret?secret"
    local err = failure(url, { headers = { authorization = "secret" } })
    assert.matches("GET http://" .. address .. ": ", err, 1, true)
    assert.matches("Connection refused", err)
    assert.not_matches("secret", err)

    assert.matches("is not HTTP", failure(answering("hello there\r\n")))
    assert.matches("partial", failure(answering("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nx")))
  end)

  it("gives up on a silent server, at the timeout or during the handshake", function()
    local server = http_server.start()
    assert.matches("timed out after 0.2s", failure(server.url, { timeout = "200ms" }))
    local url = server.url:gsub("http", "https")
    assert.matches("timed out while connecting", failure(url, { connect_timeout = "200ms" }))
  end)

  it("trusts only a certificate for the host, from an authority that it knows", function()
    local authority = certificates.authority("ours")
    local trusting = { ca_file = authority.certificate }
    local function serve(names)
      local own = authority:issue("server", { names = names })
      local argv = { "openssl", "s_server", "-www", "-accept", "127.0.0.1:0" }
      table.move({ "-cert", own.certificate, "-key", own.key }, 1, 4, #argv + 1, argv)
      local server = process.spawn(argv)
      return wait.till("s_server listens", function()
        local address = table.concat(server.stdout, "\n"):match("ACCEPT (%S+)")
        return address and "https://" .. address
      end)
    end
    local url = serve("IP:127.0.0.1")
    assert.matches("s_server", call(url, trusting).body)
    assert.matches("certificate.*ca_file", failure(url))
    local other = certificates.authority("theirs").certificate
    assert.matches("certificate.*ca_file", failure(url, { ca_file = other }))
    assert.matches("must be a PEM file", failure(url, { ca_file = other .. ".missing" }))
    assert.matches("subject name", failure(serve("DNS:other.test"), trusting))
  end)

  it("drops the call of a handler that times out", function()
    local server = http_server.start()
    begin({ url = server.url, options = { timeout = "5m" } }, app.hasty)
    wait_dropped(server)
    assert.matches("timed out after 1s", host:wait_log("handler failed").error)
  end)

  it("drops a call that outlasts a drain, and stops cleanly with one under way", function()
    local server = http_server.start()
    local id = begin({ url = server.url, options = { timeout = "5m" } }, app.leaving)
    wait_request(server)
    app:send { { id = "leave", type = "leave" } }
    wait_dropped(server)
    assert.same({}, host:reports { id = id })

    server = http_server.start()
    begin { url = server.url, options = { timeout = "5m" } }
    wait_request(server)
    host:stop()
  end)
end)
