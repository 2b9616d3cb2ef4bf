-- `neap check`, and mistakes in scripts: each is refused at load, with its place and its remedy.

local App = require("support.app")
local kafka = require("support.kafka")
local neap = require("support.neap")
local scratch = require("support.scratch")
local tablex = require("pl.tablex")

local HEAD = 'local neap = require "neap"\n'
local SUBSCRIBE = 'neap.subscribe { group = "g", topics = { "t" }%s }'

local function with_option(text)
  return SUBSCRIBE:format(", " .. text)
end

local function check(files)
  return neap.command({ "check", scratch.folder(files) })
end

describe("neap check", function()
  it("prints the routes and topics of good scripts, with no broker", function()
    local result = check {
      ["orders.lua"] = HEAD .. [[
        local sub = neap.subscribe { group = "order-workers", topics = { "shop.orders" } }
        sub:on("order.placed", function() end)
        sub:on("refund.*", function() end)
      ]],
    }
    assert.equal(0, result.code, result.errors)
    for _, text in ipairs({
      "shop.orders",
      "order.placed",
      "refund.*",
      "order-workers.__deadletter",
    }) do
      assert.matches(text, result.output, 1, true)
    end
  end)

  it("loads top-level scripts once, in name order, and leaves specs and modules alone", function()
    local result = check {
      ["b.lua"] = 'print("loaded b " .. require "lib.tax")',
      ["a.lua"] = HEAD .. 'print("loaded a")\n' .. SUBSCRIBE:format("") .. ':on("*", print)',
      ["a_spec.lua"] = 'error("a spec was loaded")',
      ["lib/tax.lua"] = 'return "with tax"',
      ["lib/unused.lua"] = 'error("a module was loaded")',
    }
    assert.equal(0, result.code, result.errors)
    assert.same(
      { "loaded a", "loaded b with tax" },
      tablex.filter(result.stdout, string.find, "^loaded")
    )
  end)

  it("accepts the billing example", function()
    local result = neap.command({ "check", "scripts/billing" })
    assert.equal(0, result.code, result.errors)
  end)

  for _, case in ipairs({
    { "a syntax error", "local = 1", "expected" },
    { "an error at the top level", 'error("no ledger configured")', "no ledger configured" },
    { "a missing module", 'require "ledger"', "ledger" },
    { "a misspelt option", with_option("max_attemps = 3"), 'did you mean "max_attempts"' },
    {
      "a misspelt back-off option",
      with_option("backoff = { jiter = 0 }"),
      'did you mean "jitter"',
    },
    { "a misspelt ordering", with_option('ordering = "keys"'), '"key"' },
    { "a bad duration", with_option('timeout = "5 minutes"'), "5 minutes" },
    { "a concurrency of zero", with_option("concurrency = 0"), "concurrency" },
    {
      "an unknown Kafka property",
      with_option('properties = { ["fetch.wiat"] = 1 }'),
      "fetch.wiat",
    },
    { "a missing group", 'neap.subscribe { topics = { "t" } }', "group" },
    { "an illegal topic name", 'neap.subscribe { group = "g", topics = { "a b" } }', "a b" },
    {
      "a second subscription in a group",
      (SUBSCRIBE:format("") .. ':on("*", print) '):rep(2),
      '"g"',
    },
    { "a handler that is no function", SUBSCRIBE:format("") .. ':on("*", "handle")', "function" },
    {
      "a misspelt operation",
      'neap.intercept({ "deadLetered" }, print)',
      'did you mean "deadLettered"',
    },
    { "sleeping at load", "neap.sleep(1)", "handler" },
    { "publishing at load", 'neap.publish("t", { type = "t" })', "handler" },
  }) do
    it("refuses " .. case[1], function()
      local result = check { ["orders.lua"] = HEAD .. case[2] }
      assert.equal(2, result.code, result.errors)
      assert.matches("orders.lua:2:", result.errors, 1, true)
      assert.matches(case[3], result.errors, 1, true)
    end)
  end

  it("refuses a folder that is missing or has no scripts", function()
    local empty = scratch.folder()
    for _, dir in ipairs({ empty, empty .. "/missing" }) do
      local result = neap.command({ "check", dir })
      assert.equal(2, result.code, result.errors)
      assert.matches(dir, result.errors, 1, true)
    end
  end)
end)

describe("neap run", function()
  it("exits with 2 on a bad script, before it consumes or creates anything", function()
    local app = App.new()
    app:send { { id = "untouched" } }
    local host = app:start [[
      neap.subscribe { group = $group, topics = { $topic } }:on("*", function() report {} end)
      error("a late mistake")
    ]]
    host:wait_exit(2)
    assert.matches("main%.lua:2: a late mistake", table.concat(host.stderr))
    assert.same({}, host:reports())
    assert.same({}, kafka.committed(app.group, app.topic))
    assert.is_false(kafka.exists(app.retry_topic))
  end)
end)
