#!/usr/bin/env bash
# Runs an Apache Pulsar broker on 127.0.0.1, with its storage in the same process.
set -euo pipefail

usage() {
    cat >&2 <<USAGE
usage: pulsar.sh start [--port N] [--admin-port N] [--dir DIR] [--keep] [--part PART]
                       [--zookeeper-port N] [SETTING=VALUE...]
       pulsar.sh stop  [--port N] [--dir DIR] [--kill]

start returns when the broker is ready, and stop when it is gone.

  --port N        where clients connect (16650)
  --admin-port N  where the admin API listens (18080)
  --dir DIR       holds the broker's data, settings and pulsar.log (.deps/pulsar/broker-N)
  --keep          start from the data of the last run, instead of empty
  --kill          crash the broker, instead of shutting it down
  --part zookeeper|bookie|broker
                  run one part of a cluster of several brokers, on --port
  --zookeeper-port N
                  where a bookie or a broker finds that cluster's ZooKeeper
USAGE
    exit 2
}

root=$(realpath "$(dirname "$0")/../..")
config=$root/tests/support/pulsar
home=$(realpath -m "$root/.deps/pulsar")
name=pulsar settings_file=broker.conf
# shellcheck source=tests/support/daemon.sh
source "$root/tests/support/daemon.sh"

# The bookie would read a repeated name as a list, so only the last of each is kept.
write_settings() {
    if [[ $part == zookeeper ]]; then
        printf '%s\n' "dataDir=$dir/data" clientPortAddress=127.0.0.1 "clientPort=$port" \
            admin.enableServer=false forceSync=no tickTime=500
        return
    fi
    {
        grep '=' "$config/broker.conf" | grep -v '^#'
        printf '%s\n' "brokerServicePort=$port" "webServicePort=$admin_port" \
            ${zookeeper_port:+"metadataStoreUrl=zk:127.0.0.1:$zookeeper_port"} "${settings[@]}"
    } | tac | awk -F= '!seen[$1]++'
}

launch() {
    [[ -d $home/lib ]] || die "Pulsar is not installed; run \`make deps\`"
    ! listening "$port" || die "something else listens on 127.0.0.1:$port; stop it first"
    local package java=(java -Xmx768m -XX:MaxDirectMemorySize=512m -XX:+UseSerialGC
        -cp "$home/lib/*" -Djava.net.preferIPv4Stack=true
        "-Dlog4j2.configurationFile=$config/log4j2.properties")
    for package in java.base/{java.io,java.nio,java.util.zip,sun.net,jdk.internal.{misc,platform}} \
        java.management/sun.management; do
        java+=(--add-opens "$package=ALL-UNNAMED")
    done

    # Only the benchmark runs for long enough that the optimising compiler pays for itself.
    [[ -n ${PULSAR_OPTIMISED:-} ]] || java+=(-XX:TieredStopAtLevel=1)

    write_settings >"$dir/broker.conf"
    keep_log
    $keep || rm -rf "$dir/data"
    if [[ $part == zookeeper ]]; then
        detach "${java[@]}" org.apache.zookeeper.server.ZooKeeperServerMain "$dir/broker.conf"
        return
    fi

    # A standalone broker would answer every lookup with its own address.
    if [[ $part == broker ]]; then
        detach "${java[@]}" org.apache.pulsar.PulsarBrokerStarter --broker-conf "$dir/broker.conf"
        return
    fi

    # A bookie is known by its address, which must stay the same for as long as its data does.
    mkdir -p "$dir/data"
    [[ -f $dir/data/bookie-port ]] || free_port >"$dir/data/bookie-port"
    [[ $part != bookie ]] || echo "$port" >"$dir/data/bookie-port"
    java+=(org.apache.pulsar.PulsarStandaloneStarter --config "$dir/broker.conf"
        --no-functions-worker --no-stream-storage --advertised-address 127.0.0.1
        --bookkeeper-port "$(<"$dir/data/bookie-port")" --bookkeeper-dir "$dir/data/bookkeeper"
        --metadata-dir "$dir/data/metadata"
        ${zookeeper_port:+--metadata-url "zk:127.0.0.1:$zookeeper_port"})
    [[ $part != bookie ]] || java+=(--no-broker)
    detach "${java[@]}"
}

answers() {
    curl -sf -m 2 -o /dev/null ${PULSAR_TOKEN:+-H "Authorization: Bearer $PULSAR_TOKEN"} \
        "http://127.0.0.1:$admin_port/admin/v2/$1"
}

is_ready() {
    case $part in
    zookeeper | bookie) listening "$port" ;;
    broker) answers brokers/ready ;;
    *) answers namespaces/pulsar/system/bundles ;;
    esac
}

start() {
    # The shared broker may have been started from another checkout.
    if ! running && [[ $dir == "$home/broker-$port" ]] && is_ready; then
        echo "Pulsar is ready on 127.0.0.1:$port (started elsewhere)"
        return
    fi
    running || launch
    await is_ready
    echo "Pulsar is ready on 127.0.0.1:$port"
}

command=${1:-}
[[ $command == start || $command == stop ]] || usage
shift

port=16650 admin_port=18080 zookeeper_port='' dir='' part='' keep=false signal=TERM settings=()
while (($# > 0)); do
    case $1 in
    --port) port=${2:-} && shift ;;
    --admin-port) admin_port=${2:-} && shift ;;
    --zookeeper-port) zookeeper_port=${2:-} && shift ;;
    --dir) dir=${2:-} && shift ;;
    --part) part=${2:-} && shift ;;
    --keep) keep=true ;;
    --kill) signal=KILL ;;
    [a-z]*=*) settings+=("$1") ;;
    *) usage ;;
    esac
    shift || usage
done
[[ $port$admin_port =~ ^[0-9]+$ ]] || usage

dir=$(realpath -m "${dir:-$home/broker-$port}")
mkdir -p "$dir"
exec 9>"$dir/lock"
flock 9

case $command in
start) start ;;
stop) stop ;;
esac
