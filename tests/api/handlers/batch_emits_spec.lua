-- Which event of a batch an emit belongs to.

local neap = require "neap"
local testing = require "neap.testing"

-- Runs `body` for each event, and then rejects or retries those whose id says so.
local function load(body, options, more)
  local script = ([[
    sub:batch({}, function(events, ctx)
      local verdicts = {}
      for i, event in ipairs(events) do
        local record = ctx.records[i]
        %s
        verdicts[i] = event.id == "bad" and neap.reject()
          or event.id == "late" and record.attempt == 1 and neap.retry()
          or nil
      end
      return verdicts
    end)
  ]]):format(body) .. (more or "")
  return testing.load { env = { SCRIPT = script, OPTIONS = neap.json.encode(options or {}) } }
end

local function deliver(app, ...)
  local events = {}
  for i, id in ipairs { ... } do
    events[i] =
      { id = id, type = "t", partition = 0, extensions = { traceparent = "trace-" .. id } }
  end
  app:deliver_all("in", events)
end

local function ids(items)
  local found = {}
  for i, item in ipairs(items) do
    found[i] = (item.event or item).id
  end
  return table.concat(found, " ")
end

local PASS_ON = 'neap.intercept("publish", function(next) return function(c) next(c) end end)'

describe("an emit for one event of a batch", function()
  for _, call in ipairs {
    'record:emit("out", { type = "t", id = event.id })',
    'record:emit("out", { type = "t" }, { id = event.id })',
    'ctx:emit("out", event)',
  } do
    it("is sent once, when that event acks: " .. call, function()
      for _, more in ipairs { "", PASS_ON } do
        local app = load(call, nil, more)
        deliver(app, "a", "bad", "late", "behind")
        assert.equal("a", ids(app:published "out"))
        app:advance "1m"
        assert.equal("a late behind", ids(app:published "out"))
        assert.equal("trace-late", app:published("out")[2].extensions.traceparent)
      end
    end)
  end

  it("keeps its order among the batch's own emits", function()
    local app = load [[
      ctx:emit("out", { type = "t", id = "all" })
      record:emit("out", { type = "t", id = event.id })
    ]]
    deliver(app, "a", "bad", "b")
    assert.equal("all a all all b", ids(app:published "out"))
  end)

  it("may be delayed, or be a cancel", function()
    local app = load [[
      record:emit("out", { type = "t", id = "new-" .. event.id, delay = "1h" })
      record:cancel("old-" .. event.id)
    ]]
    for _, id in ipairs { "old-a", "old-bad" } do
      app:deliver("out", { type = "t", id = id, delay = "30m" })
    end
    deliver(app, "a", "bad")
    assert.equal("old-bad new-a", ids(app:scheduled()))
  end)

  it("dead-letters only that event when it is refused", function()
    local app = load [[
      record:emit("out", event, { partition = event.id == "b" and 1000 or 0 })
      ctx:emit("audit", { type = "t" })
    ]]
    deliver(app, "a", "b", "c")
    assert.equal("a c", ids(app:published "out"))
    assert.equal("b", ids(app:dead_letters()))
  end)

  it("follows its event when an interceptor drops others", function()
    local drop_first = [[
      neap.intercept("handle", function(next) return function(ctx)
        ctx.events = { unpack(ctx.events, 2) }
        return next(ctx)
      end end)
    ]]
    local app = load('record:emit("out", { type = "t", id = event.id })', nil, drop_first)
    deliver(app, "dropped", "bad", "a")
    assert.equal("a", ids(app:published "out"))
  end)

  it("raises when it is called with a dot, or after its batch", function()
    local app = load 'record.emit("out", event)'
    assert.matches("with a colon", app:deliver("in", { type = "t" }).reason)
    app = load 'KEPT = KEPT or record; KEPT:emit("out", event)'
    app:deliver("in", { type = "t" })
    assert.matches("only while its batch runs", app:deliver("in", { type = "t" }).reason)
  end)
end)
