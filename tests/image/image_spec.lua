-- The worker image ($NEAP_IMAGE), run as a careful operator would: with a read-only root, no
-- capabilities, and a folder of scripts that it may only read.

local App = require("support.app")
local cleanup = require("support.cleanup")
local file = require("pl.file")
local json = require("dkjson")
local kafka = require("support.kafka")
local neap = require("support.neap")
local path = require("pl.path")
local pinned = require("support.pinned")
local process = require("support.process")
local scratch = require("support.scratch")
local tablex = require("pl.tablex")
local uv = require("luv")

local IMAGE = assert(os.getenv("NEAP_IMAGE"), "run this with `make test-image`")
local SIZE_MAX_BYTES = 150e6

local RUNNER = process.output({ ".ci/image", "runner" })

-- Runs Docker or Podman to its end, and returns what it printed.
local function engine(...)
  return process.output({ RUNNER, ... })
end

-- Starts a container without waiting for it. `options` go before the image, and `args` after it.
local function start(options, args)
  local name = scratch.name("container")
  local argv = { "run", "--name", name, "--read-only", "--cap-drop=all", "--network=host" }
  if RUNNER == "podman" then
    -- Docker mounts no tmpfs unasked. The rest lets Podman itself run inside a container.
    table.insert(argv, 1, "--runtime=runc")
    tablex.insertvalues(argv, {
      "--read-only-tmpfs=false",
      "--no-healthcheck", -- Podman would need systemd for its timer.
      "--ulimit=nofile=4096:4096",
      "--ulimit=nproc=4096:4096",
    })
  end
  tablex.insertvalues(argv, options)
  tablex.insertvalues(argv, { IMAGE, unpack(args or {}) })
  local container = neap.spawn(argv, { program = RUNNER, env = { TMPDIR = uv.os_tmpdir() } })
  container.name = name
  cleanup.defer(function()
    engine("rm", "--force", "--volumes", name)
  end)
  return container
end

-- Runs a container to a successful end, and returns its output.
local function run(options, args)
  local container = start(options, args)
  container:wait_exit(0)
  return table.concat(container.stdout, "\n")
end

local function mount(folder)
  process.output({ "chmod", "-R", "a+rX", folder })
  return "--volume=" .. path.abspath(folder) .. ":/scripts:ro"
end

-- Runs the image's own command on `folder`.
local function launch_worker(app, folder, options)
  return start({
    mount(folder),
    "--env=NEAP_BROKERS=" .. kafka.BROKERS,
    "--env=NEAP_ADMIN=127.0.0.1:" .. scratch.port(), -- The network is the host's.
    "--env=NEAP_SCHEDULES_TOPIC=" .. app.schedules,
    "--env=NEAP_HISTORY_TOPIC=" .. app.history,
    unpack(options or {}),
  })
end

local function start_worker(app, folder, options)
  return launch_worker(app, folder, options):ready()
end

local function shell(container, script)
  return engine("exec", container.name, "sh", "-c", script)
end

describe("the image", function()
  local details = json.decode(engine("image", "inspect", IMAGE))[1]

  it("is smaller than 150 MB", function()
    assert.is_true(details.Size < SIZE_MAX_BYTES, details.Size .. " bytes")
  end)

  it("has the pinned libraries inside its binary, and their licences", function()
    pinned.assert_reported(run({}, { "--version" }))
    pinned.assert_not_loaded(run({ "--entrypoint=ldd" }, { "/usr/bin/neap" }))
    local files = run({ "--entrypoint=cat" }, { "/usr/share/doc/neap/copyright" })
    assert.matches("librdkafka.*LuaJIT", files)
  end)

  it("serves the admin pages on all interfaces", function()
    assert.truthy(tablex.find(details.Config.Env, "NEAP_ADMIN=:9464"))
  end)

  it("takes a script that is edited outside, and stops cleanly on SIGTERM", function()
    local app = App.new()
    local folder = app:folder [[
      neap.subscribe { group = $group, topics = { $topic } }:on("*", function(event)
        report { id = event.id, greeting = "hello" }
        if event.id == "slow" then
          neap.sleep(2)
          report { finished = event.id }
        end
      end)
    ]]
    local worker = start_worker(app, folder)
    app:send { { id = "before" } }
    worker:wait_report { id = "before", greeting = "hello" }

    local script, version = folder .. "/main.lua", worker:status().scripts.version
    scratch.write(script, (file.read(script):gsub("hello", "bonjour")))
    worker:wait_status("the worker has the edit", function(status)
      return status.workers[1].versions[1] ~= version
    end)
    app:send { { id = "slow" } }
    worker:wait_report { id = "slow", greeting = "bonjour" }

    engine("kill", "--signal=TERM", worker.name)
    worker:wait_exit(0)
    assert.equal(1, #worker:reports { finished = "slow" })
    assert.equal(2, app:committed())
  end)

  describe("with a worker running", function()
    local app, worker

    lazy_setup(function()
      app = App.new()
      local folder = app:folder [[
        neap.subscribe { group = $group, topics = { $topic } }:on("*", function()
          report { orphan = io.popen("sleep 1 >/dev/null & echo $!"):read("*n") }
        end)
      ]]
      worker = start_worker(app, folder)
    end)

    it("has no process that is root, and can write to its state folder alone", function()
      local users = shell(worker, "grep -h ^Uid: /proc/[0-9]*/status | cut -f 2- | sort -u")
      assert.equal("10001\t10001\t10001\t10001", users)
      local script = "for d in / /tmp /scripts /var/lib/neap; do [ ! -w $d ] || echo $d; done"
      assert.equal("/var/lib/neap", shell(worker, script))
    end)

    it("reaps a process that a script leaves behind", function()
      app:send { { id = "a" } }
      local pid = worker:wait_report().orphan
      worker:wait_for("the orphan is gone, and is no zombie", function()
        return shell(worker, ("[ -e /proc/%d ] || echo gone"):format(pid)) == "gone"
      end)
    end)

    it("has a health check that passes, and fails while the host is frozen", function()
      local check = (details.Config.Healthcheck or details.Healthcheck).Test
      assert.equal("CMD", check[1])
      local function check_status()
        return process.spawn({ RUNNER, "exec", worker.name, unpack(check, 2) }):wait()
      end
      assert.equal(0, check_status())
      local supervisor = shell(worker, "grep -l '^PPid:.1$' /proc/[0-9]*/status"):match("%d+")
      shell(worker, "kill -STOP " .. supervisor)
      local frozen = check_status()
      shell(worker, "kill -CONT " .. supervisor)
      assert.equal(1, frozen)
    end)
  end)

  it("delivers a delayed event as any user, with its state on a tmpfs", function()
    local app = App.new()
    local folder = app:folder [[
      neap.subscribe { group = $group, topics = { $topic } }:on("*", function(event, ctx)
        report { type = event.type }
        if event.type ~= "later" then ctx:emit($topic, { type = "later", delay = "100ms" }) end
      end)
    ]]
    local worker = start_worker(app, folder, { "--user=4242", "--tmpfs=/var/lib/neap" })
    app:send { { id = "a" } }
    worker:wait_report { type = "later" }
  end)

  it("keeps a store-and-forward queue only in a folder that was chosen, on a disk", function()
    local app = App.new()
    local folder = app:folder [[
      local out = neap.sink { name = "out", topic = $topic, store_and_forward = {} }
      neap.subscribe { group = $group, topics = { $topic } }:on("*", function() end)
    ]]
    local function refusal(options)
      local worker = launch_worker(app, folder, options)
      worker:wait_exit(2)
      return table.concat(worker.stderr, "\n")
    end
    local chosen = "--env=NEAP_STATE_DIR=/var/lib/neap"
    assert.matches("set NEAP_STATE_DIR=/var/lib/neap", refusal {}, 1, true)
    assert.matches("is in memory", refusal { chosen, "--tmpfs=/var/lib/neap" })
    start_worker(app, folder, { chosen }):wait_status("the queue is open", function(status)
      local queue = status.workers[1].sinks[1].queue
      return queue and queue.path == "/var/lib/neap/queues/out"
    end)
  end)

  it("compiles .proto files that import the well-known ones", function()
    local folder = scratch.folder {
      ["main.lua"] = [[
        local neap = require "neap"
        local bytes = neap.proto.encode("Call", { took = "1.500s" })
        print("took " .. neap.proto.decode("Call", bytes).took)
        neap.subscribe { group = "g", topics = { "t" } }:on("*", function() end)
      ]],
      ["call.proto"] = [[
        syntax = "proto3";
        import "google/protobuf/duration.proto";
        message Call { google.protobuf.Duration took = 1; }
      ]],
    }
    assert.matches("took 1.500s", run({ mount(folder) }, { "check", "/scripts" }), 1, true)
  end)

  it("runs the billing example's specs", function()
    local folder = scratch.folder()
    process.output({ "cp", "-R", "scripts/billing/.", folder })
    assert.matches(
      "[1-9]%d* successes / 0 failures",
      run({ mount(folder) }, { "test", "/scripts" })
    )
  end)

  it("has the public certificate authorities where OpenSSL looks for them", function()
    local count = "grep -c 'BEGIN CERTIFICATE' /usr/lib/ssl/cert.pem"
    assert.is_true(tonumber(run({ "--entrypoint=sh" }, { "-c", count })) > 50)
  end)
end)
