-- Two Pulsar brokers on loopback. Every host has a listener of its own on each, behind a link. The
-- test's clients, and all calls to the admin API, go directly.

local Link = require("chaos.link")
local process = require("support.process")
local pulsar = require("support.pulsar")
local pulsar_cluster = require("support.pulsar_cluster")
local scratch = require("support.scratch")

local UNLOADED = { "in", "in", "schedules", "schedules", "durable.__retry", "fired", "hot.out" }

local function add_listeners(node, routes)
  local bound, advertised = {}, { "internal:" .. node.url }
  for index, route in ipairs(routes) do
    local near_port, far_port = scratch.port(), scratch.port()
    table.insert(bound, ("host%d:pulsar://127.0.0.1:%d"):format(index, far_port))
    table.insert(advertised, ("host%d:pulsar://127.0.0.1:%d"):format(index, near_port))
    table.insert(route.links, Link.new(near_port, far_port))
    table.insert(route.addresses, "127.0.0.1:" .. near_port)
  end
  table.insert(node.settings, "bindAddresses=" .. table.concat(bound, ","))
  table.insert(node.settings, "advertisedListeners=" .. table.concat(advertised, ","))
  table.insert(node.settings, "internalListenerName=internal")
end

-- What the nemesis does to the topics of one run. A broker may be down, so either may fail.
local function topics_of(cluster, run_name)
  local topics = {}
  function topics.begin_unload(_, choice)
    local topic = run_name .. "." .. UNLOADED[choice % #UNLOADED + 1]
    return process.spawn_unmanaged(pulsar.curl("PUT", pulsar.path(topic) .. "/unload"))
  end
  function topics.begin_move(_, choice)
    local bundle = pulsar_cluster.BUNDLES[choice % #pulsar_cluster.BUNDLES + 1]
    local path = cluster:move_path(bundle, math.floor(choice / 4) % #cluster.nodes + 1)
    return process.spawn_unmanaged(pulsar.curl("PUT", path))
  end
  return topics
end

local M = {}

-- As chaos.kafka_cluster's. It also has `topics`.
function M.start(host_count)
  local routes = {}
  for index = 1, host_count do
    routes[index] = { links = {}, addresses = {} }
  end
  local cluster = pulsar_cluster.start(function(node)
    add_listeners(node, routes)
  end)
  for _, route in ipairs(routes) do
    route.flags = pulsar.flags()
    route.flags.brokers = "pulsar://" .. table.concat(route.addresses, ",")
    route.flags["pulsar-admin"] = cluster.admins
  end
  cluster.routes, cluster.broker, cluster.spawn_producer = routes, pulsar, pulsar.spawn_producer
  function cluster.topics(run_name)
    return topics_of(cluster, run_name)
  end
  return cluster
end

return M
