-- neap offsets, and neap tail from a position or a time.

local App = require("support.app")
local events = require("support.events")
local kafka = require("support.kafka")
local list = require("support.list")
local steering = require("support.steering")
local wait = require("support.wait")

-- Two events in each partition from three hours ago, and two from one hour ago.
local function stage()
  local app = App.new { partitions = 2 }
  app:send(events.numbered(8, function(n)
    local hours = n <= 4 and 3 or 1
    return {
      key = "k" .. n % 2,
      partition = n % 2,
      timestamp = math.floor(wait.now() - hours * 3600) * 1000,
    }
  end))
  return app
end

describe("neap offsets", function()
  for _, options in ipairs { 'retry = "ordered"', "exactly_once = true" } do
    it("moves a group back and ahead while two hosts run it, with " .. options, function()
      local app = stage()
      local hosts = { app:run(steering.script(options)) }
      app:wait_caught_up()
      hosts[2] = app:run(steering.script(options))
      kafka.wait_members(app.group, 2)
      local function wait_counts(expected)
        local counts = wait.till("the events are handled", function()
          local all = list.join(hosts[1]:reports { ok = true }, hosts[2]:reports { ok = true })
          return #all >= expected and list.tally(list.pluck(all, "id"))
        end)
        return table.concat(
          { counts["1"], counts["4"], counts["5"], counts["8"], counts.last },
          " "
        )
      end

      local rows = app:command("offsets", app.group, "--to", "2h", "--dry-run", "--json"):reports()
      assert.same({ topic = app.topic, partition = 1, from = 4, to = 2, change = -2 }, rows[2])
      assert.same({ [0] = 4, 4 }, kafka.committed(app.group, app.topic))
      assert.matches("4 offsets to handle again", app:succeed("offsets", app.group, "--to", "2h"))
      assert.equal("1 1 2 2", wait_counts(12))

      app:succeed("pause", app.group)
      app:send { { id = "1", key = "k1", partition = 1 }, { id = "4", key = "k0", partition = 0 } }
      assert.matches("2 passed over", app:succeed("offsets", app.group, "--to", "latest"))
      app:succeed("resume", app.group)
      app:send { { id = "last", key = "k0", partition = 0 } }
      app:wait_caught_up()
      assert.equal("1 1 2 2 1", wait_counts(13))
    end)
  end

  it("keeps a key in order when it moves back past events that wait", function()
    local app = App.new()
    local host = app:run(steering.script())
    app:send {
      { id = "a", key = "k" },
      { id = "b", key = "k", type = "sick" },
      { id = "c", key = "k" },
    }
    app:wait_waiting(host, 2)
    app:wait_caught_up()
    assert.matches("2 events wait", app:succeed("offsets", app.group, "--to", "earliest"))
    host:wait_reports(2, { id = "a" })
    app:open("cure")
    app:succeed("retry", app.group)
    assert.same({ "a", "a", "b", "c" }, steering.ids(host, 4))
  end)

  it("is refused where older events would run after those that wait", function()
    local app = App.new()
    local host = app:run(steering.script("exactly_once = true"))
    app:send { { id = "a", key = "k" }, { id = "b", key = "k", type = "sick" } }
    app:wait_caught_up()
    local function assert_refused()
      local result = app:command("offsets", app.group, "--to", "earliest")
      assert.matches("nothing was moved: events of .* wait for a retry", result.errors)
      assert.same({ 1, { [0] = 2 } }, { result.code, kafka.committed(app.group, app.topic) })
    end
    assert_refused()
    host:stop()
    assert_refused()
  end)

  it("names what --to takes", function()
    local result = App.new({ partitions = false }):command("offsets", "g", "--to", "yesterday")
    assert.same({ 2, true }, { result.code, result.errors:find("earliest, latest, a time") ~= nil })
    result = App.new({ partitions = false }):command("offsets", "g", "--to", "2972-01-04T10:00:00Z")
    assert.matches("is in the future", result.errors)
  end)
end)

describe("neap tail", function()
  it("starts from a time, a duration or a position", function()
    local app = stage()
    local function ids(...)
      local result = app:command("tail", app.topic, "--exit", ...)
      local found = list.pluck(list.pluck(result:reports(), "event"), "id")
      return result.code == 0 and table.concat(list.sorted(found), " ") or result.errors
    end
    assert.equal("5 6 7 8", ids("--from", "2h"))
    assert.equal("5 6 7 8", ids("--from", events.time(wait.now() - 7200)))
    assert.equal("", ids("--from", "1m"))
    assert.equal("5 7", ids("--from", "2h", "--partition", "1"))
    assert.equal("3 5 7", ids("--partition", "1", "--offset", "1"))
    assert.matches("ends at offset 4", ids("--partition", "1", "--offset", "5"))
    assert.matches("only the partitions 0 to 1", ids("--partition", "2"))
    assert.matches("needs %-%-partition", ids("--offset", "1"))
    assert.matches("must be an offset", ids("--partition", "1", "--offset", "-1"))
  end)
end)
