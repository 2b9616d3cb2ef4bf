-- Kafka as Apache's Java client sees it (KafkaClient.java), so that neap is never its own witness.
--
--   local topic = kafka.create_topic(scratch.name("orders"), 3, { ["retention.ms"] = -1 })
--   kafka.produce(topic, { { key = "k", value = "\0\255", headers = { { "a", "1" }, { "a" } } } })
--   local record = kafka.wait_records(topic, 1)[1]
--   kafka.header(record, "a"), kafka.committed(group, topic)[0]
--
-- A record has `key`, `value`, `headers` (a list of { name, value }), `partition`, `timestamp`
-- (in milliseconds) and, once read, `offset`. nil stands for Kafka's null. Offsets come as tables
-- indexed by partition, from 0. Topics named by support.scratch are deleted when the file ends.

local cleanup = require("support.cleanup")
local java = require("support.java")
local json = require("dkjson")
local list = require("support.list")
local peer = require("support.peer")
local scratch = require("support.scratch")
local tablex = require("pl.tablex")
local wait = require("support.wait")

local M = {}

M.BROKERS = "127.0.0.1:19092"

local client

local function rehearsal()
  local topic, lines = scratch.PREFIX .. "rehearsal", {}
  for i, operation in ipairs { "create_topic", "produce", "read", "committed", "delete_topic" } do
    local request = { topic = topic, partitions = 1, records = { { value = "" } }, group = topic }
    request.operation = operation
    lines[i] = json.encode(request) .. "\n"
  end
  return table.concat(lines)
end

local function call(operation, request)
  client = client or java.spawn("tests/support/KafkaClient.java", { M.BROKERS }, rehearsal())
  return peer.call(client, operation, request)
end

cleanup.defer_for_file(function()
  if client and client:running() then
    local ok, err = pcall(call, "delete_topics", { prefix = scratch.PREFIX })
    client:kill()
    assert(ok, err)
  end
end)

-- Talks to a broker of the test's own, and starts hosts on it, until that test ends.
function M.use(brokers)
  local shared_brokers, shared_client = M.BROKERS, client
  M.BROKERS, client = brokers, nil
  cleanup.defer(function()
    if client then
      client:kill()
    end
    M.BROKERS, client = shared_brokers, shared_client
  end)
end

-- Returns what `fn(...)` does when it talks to other brokers.
function M.visit(brokers, fn, ...)
  local usual_brokers, usual_client = M.BROKERS, client
  M.BROKERS, client = brokers, nil
  local ok, result = pcall(fn, ...)
  if client then
    client:kill()
  end
  M.BROKERS, client = usual_brokers, usual_client
  if not ok then
    error(result, 0)
  end
  return result
end

local function by_partition(offsets)
  local result = {}
  for partition, offset in pairs(offsets) do
    result[tonumber(partition)] = offset
  end
  return result
end

-- Returns `topic` once it can be written to.
function M.create_topic(topic, partitions, config)
  call("create_topic", { topic = topic, partitions = partitions or 1, config = config })
  return topic
end

-- Creates a topic with one partition for each of these broker ids, which has its only replica.
function M.create_topic_on(topic, brokers)
  call("create_topic", { topic = topic, partitions = #brokers, brokers = brokers })
  return topic
end

-- Creates `prefix .. 1` to `prefix .. count`, with one partition each.
function M.create_topics(prefix, count)
  for first = 1, count, 250 do
    call("create_topics", { topic = prefix, first = first, last = math.min(first + 249, count) })
  end
end

function M.delete_topic(topic)
  call("delete_topic", { topic = topic })
end

function M.add_partitions(topic, total)
  call("add_partitions", { topic = topic, partitions = total })
end

function M.exists(topic)
  return call("exists", { topic = topic })
end

-- Returns { partitions = count, replicas = count, config = { name = value } }.
function M.describe(topic)
  return call("describe", { topic = topic })
end

function M.configure(topic, config)
  call("configure", { topic = topic, config = config })
end

-- Writes the records in order and returns each one's { partition, offset }. With `transaction`
-- ("commit" or "abort") they are one transaction, which ends that way.
function M.produce(topic, records, transaction)
  records = tablex.imap(peer.convert, records, peer.escape)
  return call("produce", { topic = topic, records = records, transaction = transaction })
end

-- Writes the records in a transaction, and returns a function that ends it: "commit" or "abort".
function M.begin_transaction(topic, records)
  M.produce(topic, records, "open")
  return function(outcome)
    call("end_transaction", { transaction = outcome })
  end
end

-- `produce` with a codec, such as "zstd". A topic's size limit applies after compression.
function M.produce_compressed(topic, records, codec)
  records = tablex.imap(peer.convert, records, peer.escape)
  return call("produce", { topic = topic, records = records, compression = codec })
end

-- Writes `count` records, each `bytes` of one letter, in batches of `per_batch` (1) that go to each
-- partition in turn. `codec` is "none" by default. With `in_key`, the letters are the key.
function M.fill(topic, options)
  call("fill", tablex.union({ topic = topic, per_batch = 1, codec = "none" }, options))
end

-- Every committed record now in the topic, by partition and then offset.
function M.read(topic)
  return tablex.imap(peer.convert, call("read", { topic = topic }), peer.unescape)
end

-- Waits until the topic exists and has at least `count` records, and returns them all.
function M.wait_records(topic, count)
  return wait.till(("%d records in %s"):format(count, topic), function()
    local records = M.exists(topic) and M.read(topic) or {}
    return #records >= count and records, tostring(#records)
  end)
end

-- The last value of a record's header. "pp-" is short for "protoutil-pubsub-".
function M.header(record, name)
  name = name:gsub("^pp%-", "protoutil-pubsub-")
  for i = #record.headers, 1, -1 do
    if record.headers[i][1] == name then
      return record.headers[i][2]
    end
  end
end

function M.end_offsets(topic)
  return by_partition(call("end_offsets", { topic = topic }))
end

-- Has no entry for a partition in which the group has committed nothing.
function M.committed(group, topic)
  return by_partition(call("committed", { group = group, topic = topic }))
end

-- Commits in partition 0, for a group that has no members.
function M.commit(group, topic, offset, metadata)
  call("commit", { group = group, topic = topic, offset = offset, metadata = metadata or "" })
end

-- Drops the offsets of a group that has no members, as their expiry does.
function M.delete_group(group)
  call("delete_group", { group = group })
end

-- The text that came with the group's commit in partition 0.
function M.commit_metadata(group, topic)
  return call("commit_metadata", { group = group, topic = topic })
end

-- The leader epoch that came with it, or -1.
function M.commit_epoch(group, topic)
  return call("commit_epoch", { group = group, topic = topic })
end

-- How many offsets of the topic the group has yet to commit.
function M.lag(group, topic)
  local lag, committed = 0, M.committed(group, topic)
  for partition, offset in pairs(M.end_offsets(topic)) do
    lag = lag + offset - (committed[partition] or 0)
  end
  return lag
end

function M.wait_caught_up(group, topic, seconds)
  wait.till(("%s commits all of %s"):format(group, topic), function()
    local lag = M.lag(group, topic)
    return lag == 0, "a lag of " .. lag
  end, seconds)
end

-- A list of { id, partitions = { { topic, partition } } }. Empty while the group rebalances.
function M.members(group)
  return call("members", { group = group })
end

-- How many members the broker knows of, even while the group rebalances.
function M.member_count(group)
  return call("member_count", { group = group })
end

-- The id of the broker that coordinates the group.
function M.coordinator(group)
  return call("coordinator", { group = group })
end

-- Waits until the group has settled on `count` members that each own a partition (of `topic`).
function M.wait_members(group, count, topic)
  return wait.till(("%s has %d working members"):format(group, count), function()
    local members = M.members(group)
    local working = tablex.filter(members, function(member)
      return #(topic and list.where(member.partitions, "topic", topic) or member.partitions) > 0
    end)
    return #members == count and #working == count and members, json.encode(members)
  end)
end

-- Deletes the records below `offset`, as retention would.
function M.delete_records(topic, partition, offset)
  call("delete_records", { topic = topic, partition = partition, offset = offset })
end

-- Has the broker compact partition 0 until one record with `key` is left, and returns that record.
-- `filler` is written now and then, since the cleaner leaves the newest segment alone.
function M.compact(topic, key, filler)
  local before, hurried =
    M.describe(topic).config, {
      ["min.compaction.lag.ms"] = 0,
      ["min.cleanable.dirty.ratio"] = 0,
      ["segment.ms"] = 100,
    }
  M.configure(topic, hurried)
  local survivor = wait.till(("%s is compacted"):format(topic), function()
    M.produce(topic, { filler })
    local records = list.where(M.read(topic), "key", key)
    return #records == 1 and records[1], ("%d records for %s"):format(#records, key)
  end)
  for name in pairs(hurried) do
    hurried[name] = before[name]
  end
  M.configure(topic, hurried)
  return survivor
end

-- Gives a user of a secured broker this password for SCRAM, in place of any other.
function M.set_password(user, password)
  call("set_password", { user = user, password = password })
end

-- Grants rights, such as { "READ", "DESCRIBE_CONFIGS" }, on a "TOPIC" or a "GROUP".
function M.allow(user, rights, kind, name)
  call("allow", { user = user, rights = rights, kind = kind, name = name })
end

function M.revoke(user, rights, kind, name)
  call("revoke", { user = user, rights = rights, kind = kind, name = name })
end

-- The partition in which the Java producer puts each key.
function M.place(keys, partitions)
  return call("place", { keys = tablex.imap(peer.escape, keys), partitions = partitions })
end

return M
