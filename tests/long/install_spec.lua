-- `make install` and `make deb`: what they install works away from the checkout.
-- The package is really installed and removed, through sudo unless the tests run as root.

local cleanup = require("support.cleanup")
local events = require("support.events")
local kafka = require("support.kafka")
local neap = require("support.neap")
local path = require("pl.path")
local pinned = require("support.pinned")
local process = require("support.process")
local scratch = require("support.scratch")
local uv = require("luv")

local BUILD_SECONDS = 900

local function make(...)
  -- The job server of the make that runs the tests does not reach this far.
  return process.output({ "env", "-u", "MAKEFLAGS", "-u", "MAKELEVEL", "make", ... }, BUILD_SECONDS)
end

local function as_root(...)
  return process.output(uv.getuid() == 0 and { ... } or { "sudo", ... }, BUILD_SECONDS)
end

-- Makes a starter with `program`, tests it, and has it handle an order from Kafka.
local function assert_runs_a_starter(program)
  assert.not_matches(uv.cwd(), process.output({ "ldd", program }), 1, true)
  pinned.assert_reported(process.output({ program, "--version" }))
  local options = { program = program, cwd = scratch.folder() }
  for _, command in ipairs({ "init", "test" }) do
    local result = neap.command({ command, "app" }, options)
    assert.equal(0, result.code, result.output .. result.errors)
  end

  -- The starter's topics and groups have fixed names, and the broker is shared.
  local prefix, handler = scratch.name(""), options.cwd .. "/app/orders.lua"
  local source = assert(require("pl.file").read(handler))
  for _, name in ipairs({ "orders", "mail", "order%-mail", "mailer" }) do
    source = source:gsub('"(' .. name .. ')"', '"' .. prefix .. '%1"')
  end
  scratch.write(handler, source)

  local host = neap.run("app", options):ready()
  local order = { id = "a", type = "order.placed", data = { email = "a@example.com" } }
  kafka.produce(prefix .. "orders", { events.record(order) })
  assert.equal("a@example.com", host:wait_log("sending mail").to)
  host:stop()
end

describe("make install", function()
  it("puts a working neap and its manual under DESTDIR and PREFIX, and nothing else", function()
    local root = scratch.folder() .. "/a root"
    make("install", "DESTDIR=" .. root, "PREFIX=/opt/neap")
    local home = root .. "/opt/neap"
    assert.truthy(path.isfile(home .. "/share/doc/neap/docs/scripting.md"))
    assert.equal(
      home .. "/bin/neap",
      process.output({ "find", root, "-type", "f", "-not", "-path", home .. "/share/doc/neap/*" })
    )
    assert_runs_a_starter(home .. "/bin/neap")
  end)
end)

describe("make deb", function()
  it("makes a package that installs, runs a starter, and is removed without a trace", function()
    assert(not path.exists("/usr/bin/neap"), "this test would replace the neap that is installed")
    local package = path.abspath(assert(make("deb"):match("build/neap_%S+%.deb$")))
    pinned.assert_not_loaded(process.output({ "dpkg-deb", "--field", package, "Depends" }))

    local function apt(...)
      as_root("apt-get", "--yes", "--option=DPkg::Lock::Timeout=600", ...)
    end
    cleanup.defer(function()
      apt("purge", "neap")
      assert.falsy(path.exists("/usr/bin/neap") or path.exists("/usr/share/doc/neap"))
    end)
    apt("install", "--no-install-recommends", package)
    assert_runs_a_starter("/usr/bin/neap")
  end)
end)
