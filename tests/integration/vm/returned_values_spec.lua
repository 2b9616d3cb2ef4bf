-- Handlers that return what neap's own calls do, against real servers. The rest of the rules are in
-- tests/api/handlers.

local App = require("support.app")
local http_server = require("support.http_server")
local kafka = require("support.kafka")
local list = require("support.list")
local redis = require("support.redis")
local wait = require("support.wait")

describe("a handler that returns", function()
  it("a response or a reply is settled by it, and waits for Retry-After", function()
    local app, store, busy = App.new(), redis.start(), {}
    local server = http_server.start(function(request)
      if request.path == "/busy" then
        table.insert(busy, wait.now())
        request:respond("", "Retry-After: 1\r\n", #busy == 1 and 429 or 204)
      else
        request:respond("card 4111", nil, tonumber(request.path:sub(2)))
      end
    end)
    app.url, app.redis = server.url, store.url
    app:run(
      [[
      local sub = neap.subscribe {
        group = $group, retry = "durable", topics = { $topic }, backoff = { max = "1ms" },
      }
      sub:on("post", function(event) return neap.http.post($url .. "/" .. event.id) end)
      sub:on("count", function() return neap.redis.connect($redis):call("INCR", "n") end)
    ]],
      { env = { no_proxy = "*" } }
    )
    app:send {
      { id = "200", type = "post" },
      { id = "n", type = "count" },
      { id = "busy", type = "post" },
      { id = "422", type = "post", key = "422" },
    }
    local letter = app:wait_dead_letter("422")
    assert.equal(("POST %s answered 422"):format(server.url), kafka.header(letter, "neap-error"))
    wait.till("the busy server is asked again", function()
      return busy[2]
    end)
    assert.is_true(busy[2] - busy[1] >= 0.999)
    kafka.wait_caught_up(app.retry_group, app.retry_topic)
    assert.same({ "422" }, list.pluck(kafka.read(app.dead_letter_topic), "key"))
    assert.equal("1", store:call("GET", "n"))
  end)
end)
