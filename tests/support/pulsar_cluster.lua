-- Two Pulsar brokers of the test's own, with a ZooKeeper and a bookie, each a process on loopback.
--
--   local cluster = pulsar_cluster.start()
--   pulsar.admin("PUT", cluster:move_path(bundle, 2))
--
-- support.pulsar talks to it from then on.

local Broker = require("support.broker")
local pulsar = require("support.pulsar")
local tablex = require("pl.tablex")

local SETTINGS = {
  "loadManagerClassName=org.apache.pulsar.broker.loadbalance.impl.ModularLoadManagerImpl",
  "loadBalancerEnabled=true",
  "loadBalancerSheddingEnabled=false",
  "loadBalancerAutoBundleSplitEnabled=false",
  "defaultNumberOfNamespaceBundles=4",
  "metadataStoreSessionTimeoutMillis=4000", -- A broker that is gone is noticed within a fault.
  -- So that no client's word on time is taken.
  "brokerEntryMetadataInterceptors=org.apache.pulsar.common.intercept."
    .. "AppendBrokerTimestampMetadataInterceptor",
  "exposingBrokerEntryMetadataToClientEnabled=true",
  "managedLedgerMaxEntriesPerLedger=200",
  "managedLedgerMinLedgerRolloverTimeMinutes=0",
}

local M = {}

M.BUNDLES = {
  "0x00000000_0x40000000",
  "0x40000000_0x80000000",
  "0x80000000_0xc0000000",
  "0xc0000000_0xffffffff",
}

local Cluster = {}
Cluster.__index = Cluster

-- The path that a PUT moves the topics of a bundle with, to the broker with that number.
function Cluster:move_path(bundle, index)
  local path = "namespaces/%s/%s/unload?destinationBroker=127.0.0.1:%d"
  return path:format(pulsar.namespace(), bundle, self.nodes[index].admin_port)
end

-- `prepare(broker)` may add to a broker's settings before it starts.
function M.start(prepare)
  local zookeeper = Broker.new_pulsar({ "--part", "zookeeper" }):start()
  local function part(name, settings)
    return Broker.new_pulsar {
      "--part",
      name,
      "--zookeeper-port",
      tostring(zookeeper.port),
      unpack(settings),
    }
  end
  part("bookie", {}):start()
  local cluster =
    setmetatable({ nodes = { part("broker", SETTINGS), part("broker", SETTINGS) } }, Cluster)
  for _, node in ipairs(cluster.nodes) do
    if prepare then
      prepare(node)
    end
    node:start()
  end
  local function join(field)
    return table.concat(
      tablex.imap(function(node)
        return node[field]
      end, cluster.nodes),
      ","
    )
  end
  cluster.url, cluster.admins = "pulsar://" .. join("address"), join("admin")
  pulsar.use { url = cluster.url, admin = cluster.nodes[1].admin }
  pulsar.admin("PUT", "clusters/standalone", { serviceUrl = cluster.nodes[1].admin })
  pulsar.admin("PUT", "tenants/public", { allowedClusters = { "standalone" } })
  return cluster
end

return M
