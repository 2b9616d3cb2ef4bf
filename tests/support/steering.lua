-- What `neap pause`, `resume`, `skip` and `retry` must do on every kind of broker.
--
--   steering.declare_pause({ it = it, assert = assert }, new_app_with_two_partitions)
local events = require("support.events")
local kafka = require("support.kafka")
local list = require("support.list")
local wait = require("support.wait")

local M = {}

-- An event of the type "sick" fails until the gate "cure" is open, and one that is "stuck" hangs.
function M.script(options)
  return ([[
    neap.subscribe {
      group = $group, topics = { $topic }, backoff = { min = "1h" }, timeout = "1h", %s
    }:on("*", function(event, ctx)
      local at = ("%%s/%%d/%%s"):format(ctx.topic, ctx.partition, ctx.offset)
      if event.type == "stuck" then
        report { stuck = event.id }
        await("never")
      elseif event.type == "sick" and not os.rename($gates .. "cure", $gates .. "cure") then
        report { failed = event.id, at = at }
        return neap.retry {}
      end
      report { id = event.id, ok = true, at = at }
    end)
  ]]):format(options or "")
end

function M.ids(host, count)
  return list.pluck(host:wait_reports(count, { ok = true }), "id")
end

local function send_sick(app, host)
  app:send {
    { id = "a", key = "k", type = "sick", partition = 0 },
    { id = "b", key = "k", partition = 0 },
  }
  return host:wait_report({ failed = "a" }).at
end

function M.declare_pause(busted, new_app)
  local assert = busted.assert
  busted.it(
    "pauses a group on every host and across a restart, and still reports its lag",
    function()
      local app = new_app()
      local hosts = { app:run(M.script()), app:run(M.script()) }
      local function count(host, field)
        local sum = 0
        for _, partition in ipairs(host:status().workers[1].subscriptions[1].partitions) do
          sum = sum + (field and (partition[field] or 0) or 1)
        end
        return sum
      end
      wait.till("each host has a partition", function()
        return count(hosts[1]) == 1 and count(hosts[2]) == 1
      end)
      local rebalances = #hosts[1]:logs("partitions ")
      assert.matches("is paused in 2 workers, and no handler", app:succeed("pause", app.group))
      app:send(events.numbered(10, function(n)
        return { partition = n % 2 }
      end))
      wait.till("the lag is reported", function()
        return count(hosts[1], "lag") + count(hosts[2], "lag") == 10
      end)
      assert.equal(rebalances, #hosts[1]:logs("partitions "))
      for _, host in ipairs(hosts) do
        host:stop()
        assert.same({}, host:reports())
      end

      local host = app:run(M.script())
      wait.till("the new host has the records", function()
        return count(host, "open") == 10
      end)
      assert.is_true(host:status().workers[1].subscriptions[1].paused)
      assert.same({}, host:reports())
      assert.matches("is resumed in 1 worker", app:succeed("resume", app.group))
      assert.equal(10, #M.ids(host, 10))
      assert.matches("is not paused", app:succeed("resume", app.group))
    end
  )
end

function M.declare_retries(busted, new_app, options)
  local assert = busted.assert
  busted.it("runs the waiting retries now, with " .. options, function()
    local app = new_app()
    local host = app:run(M.script(options))
    send_sick(app, host)
    app:open("cure")
    wait.till("the retry is found", function() -- A durable one is not until it has been written.
      return app:succeed("retry", app.group):find("runs %d waiting event")
        or host:reports({ id = "a" })[1]
    end)
    local ids = M.ids(host, 2)
    assert.same({ "a", "b" }, options:find("durable") and list.sorted(ids) or ids)
  end)
end

function M.declare_skips(busted, new_app, options)
  local assert = busted.assert
  busted.it("skips a record that waits for a retry, and replays it, with " .. options, function()
    local app = new_app()
    local host = app:run(M.script(options))
    local place = send_sick(app, host)
    assert.matches("dead%-letter", app:succeed("skip", app.group, place))
    local letter = app:wait_dead_letters(1)[1]
    assert.equal("an operator skipped it", kafka.header(letter, "neap-error"))
    assert.same({ "b" }, M.ids(host, 1))

    app:open("cure")
    app:succeed("dlq", "replay", app.dead_letter_topic)
    assert.same({ "b", "a" }, M.ids(host, 2))
  end)
end

function M.declare_durable_skips(busted, new_app)
  local assert = busted.assert
  busted.it("skips a durable retry, and no record that is done with", function()
    local app = new_app()
    local host = app:run(M.script('retry = "durable"'))
    local place = send_sick(app, host)
    local done = host:wait_report({ id = "b" }).at
    wait.till("the group is done with b", function()
      local result = app:command("skip", app.group, done)
      if result.code == 0 then
        app:succeed("skip", app.group, done, "--undo")
      end
      return result.errors:find("is done with")
    end)
    assert.matches("when its retry comes back", app:succeed("skip", app.group, place))
    wait.till("the retry is found", function()
      return app:succeed("retry", app.group):find("runs 1 waiting event")
    end)
    assert.equal("an operator skipped it", kafka.header(app:wait_dead_letters(1)[1], "neap-error"))
  end)
end

return M
