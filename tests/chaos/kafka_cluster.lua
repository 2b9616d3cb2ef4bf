-- Three Kafka nodes on loopback, each a broker and a controller. Every host has a listener of its
-- own on each, behind a link. The test's clients connect directly.

local Broker = require("support.broker")
local Link = require("chaos.link")
local kafka = require("support.kafka")
local process = require("support.process")
local scratch = require("support.scratch")
local tablex = require("pl.tablex")

local NODES = 3

local SETTINGS = {
  "default.replication.factor=3",
  "min.insync.replicas=2",
  "offsets.topic.replication.factor=3",
  "transaction.state.log.replication.factor=3",
  "transaction.state.log.min.isr=2",
  "log.message.timestamp.type=LogAppendTime", -- So that no client's word on time is taken.
  -- A node that is gone is noticed within a fault's few seconds.
  "broker.session.timeout.ms=3000",
  "replica.lag.time.max.ms=4000",
}

local function address(port)
  return "127.0.0.1:" .. port
end

local function addresses(ports)
  return table.concat(tablex.imap(address, ports), ",")
end

local function new_node(id, voters, voter_port, routes)
  local node = Broker.new()
  local listeners = { "PLAINTEXT://" .. node.address }
  local advertised = { listeners[1] }
  local protocols = { "PLAINTEXT:PLAINTEXT", "CONTROLLER:PLAINTEXT" }
  for index, route in ipairs(routes) do
    local name, near_port, far_port = "HOST" .. index, scratch.port(), scratch.port()
    table.insert(listeners, name .. "://" .. address(far_port))
    table.insert(advertised, name .. "://" .. address(near_port))
    table.insert(protocols, name .. ":PLAINTEXT")
    route.links[id], route.ports[id] = Link.new(near_port, far_port), near_port
  end
  table.insert(listeners, "CONTROLLER://" .. address(voter_port))
  node.settings = {
    "node.id=" .. id,
    "controller.quorum.voters=" .. voters,
    "listeners=" .. table.concat(listeners, ","),
    "advertised.listeners=" .. table.concat(advertised, ","),
    "listener.security.protocol.map=" .. table.concat(protocols, ","),
    unpack(SETTINGS),
  }
  return node
end

-- Kafka's own, which outlasts an outage of every broker.
local function spawn_producer(topic)
  local forever = 2 ^ 30
  return process.spawn({
    "java",
    "-XX:TieredStopAtLevel=1",
    "--class-path=.deps/kafka/lib/*",
    "org.apache.kafka.tools.ConsoleProducer",
    "--bootstrap-server=" .. kafka.BROKERS,
    "--topic=" .. topic,
    "--property=parse.key=true",
    "--timeout=5",
    "--max-block-ms=" .. forever,
    "--message-send-max-retries=" .. forever,
    "--producer-property=delivery.timeout.ms=" .. forever,
    -- A new leader may refuse the first batch and take the second, and then never takes the first.
    "--producer-property=max.in.flight.requests.per.connection=1",
  }, { stdin = true })
end

local M = {}

-- Returns { nodes, routes }, and points support.kafka at it. A route has `flags` and `links`.
function M.start(host_count)
  local cluster, voters, voter_ports, ports = { nodes = {}, routes = {} }, {}, {}, {}
  for index = 1, host_count do
    cluster.routes[index] = { links = {}, ports = {} }
  end
  for id = 1, NODES do
    voter_ports[id] = scratch.port()
    voters[id] = id .. "@" .. address(voter_ports[id])
  end
  for id = 1, NODES do
    cluster.nodes[id] = new_node(id, table.concat(voters, ","), voter_ports[id], cluster.routes)
    ports[id] = cluster.nodes[id].port
  end
  for _, route in ipairs(cluster.routes) do
    route.flags = { brokers = addresses(route.ports) }
  end
  tablex.foreachi(tablex.imap(Broker.begin_start, cluster.nodes), Broker.finish)
  kafka.use(addresses(ports))
  cluster.broker, cluster.spawn_producer = kafka, spawn_producer
  cluster.mortal_properties = { ["session.timeout.ms"] = 3000, ["transaction.timeout.ms"] = 4000 }
  cluster.has_state = true
  return cluster
end

return M
