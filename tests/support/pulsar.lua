-- Pulsar as its own Java client (PulsarPeer.java) and its admin API see it. Records are as in
-- support.kafka, but an `offset` is text, and no header is null or repeated. Each spec file has a
-- namespace of its own, which is deleted when the file ends.
--
--   local topic = pulsar.create_topic(scratch.name("orders"), 3)
--   pulsar.produce(topic, { { key = "k", value = "v" } }, { codec = "LZ4" })
--   pulsar.admin("PUT", pulsar.path(topic) .. "/unload")

local cleanup = require("support.cleanup")
local java = require("support.java")
local json = require("dkjson")
local neap = require("support.neap")
local peer = require("support.peer")
local process = require("support.process")
local scratch = require("support.scratch")
local tablex = require("pl.tablex")
local wait = require("support.wait")

local M = {}

M.NAMESPACE = "public/" .. scratch.PREFIX .. "ns"

local SHARED = { url = "pulsar://127.0.0.1:16650", admin = "http://127.0.0.1:18080" }
local SOURCE = "tests/support/PulsarPeer.java"

-- `url`, `admin`, perhaps `token`, and once they are made `has_namespace` and `client`.
local cluster = SHARED

-- The command for a call to the admin API. A table is sent as JSON.
function M.curl(method, path, body)
  local is_partitioned = type(body) == "table" and body.partitions
  local content_type = is_partitioned and "vnd.partitioned-topic-metadata+json" or "json"
  return {
    "curl",
    "--silent",
    "--location-trusted",
    "--max-time",
    "30",
    "--write-out",
    "\n%{http_code}",
    "-X",
    method,
    "-H",
    "content-type: application/" .. content_type,
    "-H",
    "authorization:" .. (cluster.token and " Bearer " .. cluster.token or ""),
    "--data-binary",
    body == nil and "" or json.encode(body),
    cluster.admin .. "/admin/v2/" .. path,
  }
end

-- Returns the decoded answer, and its status.
function M.try(method, path, body)
  local curl = process.spawn_unmanaged(M.curl(method, path, body))
  wait.spin(wait.DEADLINE_SECONDS, function()
    return not curl:running() and curl.open_pipes == 0
  end)
  local status = tonumber(table.remove(curl.stdout))
  return json.decode(table.concat(curl.stdout, "\n"), 1, nil, nil), status
end

-- Likewise, for a call that must succeed. A topic that is moving makes it try again.
function M.admin(method, path, body)
  local answer, status
  wait.till(method .. " " .. path, function()
    answer, status = M.try(method, path, body)
    return status >= 200 and status < 500, tostring(status)
  end)
  assert(status < 300, ("%s %s: %d %s"):format(method, path, status, json.encode(answer)))
  return answer
end

function M.namespace()
  if not cluster.has_namespace then
    cluster.has_namespace = true
    M.admin("PUT", "namespaces/" .. M.NAMESPACE)
  end
  return M.NAMESPACE
end

function M.path(topic)
  return ("persistent/%s/%s"):format(M.namespace(), topic)
end

function M.full_name(topic)
  return ("persistent://%s/%s"):format(M.namespace(), topic)
end

-- Those of a host, or of a command, on this cluster.
function M.flags()
  return {
    brokers = cluster.url,
    ["pulsar-admin"] = cluster.admin,
    ["pulsar-namespace"] = M.namespace(),
  }
end

-- Runs a command of neap's on this cluster, to its end.
function M.command(args, options)
  args = tablex.copy(args)
  for name, value in pairs(M.flags()) do
    table.insert(args, ("--%s=%s"):format(name, value))
  end
  return neap.command(args, options)
end

local function stop_client()
  if cluster.client then
    cluster.client:kill()
  end
end

cleanup.defer_for_file(function()
  stop_client()
  if SHARED.has_namespace then
    M.try("DELETE", "namespaces/" .. M.NAMESPACE .. "?force=true")
  end
end)

-- Talks to a broker of the test's own, and starts hosts on it, until that test ends.
function M.use(broker)
  local last = cluster
  cluster = { url = broker.url, admin = broker.admin, token = broker.token }
  cleanup.defer(function()
    stop_client()
    cluster = last
  end)
end

local function call(operation, topic, request)
  cluster.client = cluster.client or java.spawn(SOURCE, { cluster.url, cluster.token or "" })
  return peer.call(
    cluster.client,
    operation,
    tablex.union(request or {}, { topic = M.full_name(topic) })
  )
end

-- Returns a process that writes each "KEY<tab>VALUE" of its input to the topic.
function M.spawn_producer(topic)
  local producer = java.spawn(SOURCE, { cluster.url, cluster.token or "", M.full_name(topic) })
  cleanup.defer(function()
    producer:kill()
  end)
  return producer
end

-- With 0 partitions it is not partitioned. Unless `config.is_bare`, a subscription keeps records.
function M.create_topic(topic, partitions, config)
  partitions, config = partitions or 1, config or {}
  if partitions == 0 then
    M.admin("PUT", M.path(topic), config.properties)
  else
    M.admin(
      "PUT",
      M.path(topic) .. "/partitions",
      { partitions = partitions, properties = config.properties }
    )
  end
  if not config.is_bare then
    M.admin("PUT", M.path(topic) .. "/subscription/spec", { ledgerId = -1, entryId = -1 })
  end
  return topic
end

-- Nil if it does not exist.
function M.partition_count(topic)
  local metadata, status = M.try("GET", M.path(topic) .. "/partitions")
  return status == 200 and metadata.partitions or nil
end

function M.delete_topic(topic)
  local suffix = M.partition_count(topic) > 0 and "/partitions" or ""
  M.admin("DELETE", M.path(topic) .. suffix .. "?force=true")
end

-- The answer of each partition to a GET, by partition.
function M.ask_partitions(topic, what)
  local answers, count = {}, M.admin("GET", M.path(topic) .. "/partitions").partitions
  for partition = 0, math.max(count, 1) - 1 do
    local name = count > 0 and topic .. "-partition-" .. partition or topic
    answers[partition] = M.admin("GET", M.path(name) .. "/" .. what)
  end
  return answers
end

-- Writes the records, and returns each one's { partition, offset }. A record may have `deliver_at`
-- and `is_binary_key`. Options: `codec`, `batching`, `per_batch`, `chunk_bytes` and `public_key`.
function M.produce(topic, records, options)
  return call(
    "produce",
    topic,
    { records = tablex.imap(peer.convert, records, peer.escape), options = options }
  )
end

-- Every record now in the topic, by partition and then offset.
function M.read(topic)
  return tablex.imap(peer.convert, call("read", topic), peer.unescape)
end

-- Waits until the topic exists and has at least `count` records, and returns them all.
function M.wait_records(topic, count)
  return wait.till(("%d records in %s"):format(count, topic), function()
    local records = M.partition_count(topic) and M.read(topic) or {}
    return #records >= count and records, tostring(#records)
  end)
end

-- Starts `count` consumers in the subscription "java", of a type such as "Shared".
function M.subscribe(topic, kind, count)
  call("subscribe", topic, { type = kind, count = count or 1 })
end

-- What those have been given. Each record has `arrived`, in milliseconds, and its `consumer`.
function M.received(topic)
  return tablex.imap(peer.convert, call("received", topic), peer.unescape)
end

function M.wait_received(topic, count)
  return wait.till(("%d records from %s"):format(count, topic), function()
    wait.spin(0.2)
    local records = M.received(topic)
    return #records >= count and records, tostring(#records)
  end)
end

function M.end_offsets(topic)
  return tablex.map(function(stats)
    return stats.lastConfirmedEntry
  end, M.ask_partitions(topic, "internalStats"))
end

-- How many entries of the topic the group has yet to acknowledge.
function M.lag(group, topic)
  local lag = 0
  for _, stats in pairs(M.ask_partitions(topic, "internalStats")) do
    lag = lag + (stats.cursors[group] and 0 or stats.numberOfEntries)
  end
  for _, stats in pairs(M.ask_partitions(topic, "stats?getPreciseBacklog=true")) do
    lag = lag + (stats.subscriptions[group] and stats.subscriptions[group].msgBacklog or 0)
  end
  return lag
end

function M.wait_caught_up(group, topic, seconds)
  wait.till(("%s has acknowledged all of %s"):format(group, topic), function()
    local lag = M.lag(group, topic)
    return lag == 0, "a lag of " .. lag
  end, seconds)
end

return M
