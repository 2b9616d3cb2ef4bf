#!/usr/bin/env bash
# Runs a one-node Apache Kafka on 127.0.0.1.
set -euo pipefail

usage() {
    cat >&2 <<USAGE
usage: kafka.sh start [--port N] [--dir DIR] [--keep] [--listener L]... [--classes DIR]
                      [PROPERTY=VALUE...]
       kafka.sh stop  [--port N] [--dir DIR] [--kill]

start returns when the broker is ready, and stop when it is gone.

  --port N    where clients connect (19092)
  --dir DIR   holds the broker's data, settings and kafka.log (.deps/kafka/broker-N)
  --keep      start from the data of the last run, instead of empty, and add its log to earlier.log
  --kill      crash the broker, instead of shutting it down
  --listener NAME:PROTOCOL:PORT
              one more listener, beside the plaintext one
  --classes DIR
              more Java classes for the broker, such as a policy
USAGE
    exit 2
}

root=$(realpath "$(dirname "$0")/../..")
config=$root/tests/support/kafka
home=$(realpath -m "$root/.deps/kafka")
name=kafka settings_file=server.properties
# shellcheck source=tests/support/daemon.sh
source "$root/tests/support/daemon.sh"

write_properties() {
    local controller extra label protocol number
    local listeners=PLAINTEXT://127.0.0.1:$port protocols=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT
    controller=127.0.0.1:$(free_port)
    for extra in "${extra_listeners[@]}"; do
        IFS=: read -r label protocol number <<<"$extra"
        listeners+=,$label://127.0.0.1:$number
        protocols+=,$label:$protocol
    done
    cat "$config/server.properties"
    printf '%s\n' \
        "log.dirs=$dir/data" \
        "listeners=$listeners,CONTROLLER://$controller" \
        "advertised.listeners=$listeners" \
        "listener.security.protocol.map=$protocols" \
        "controller.quorum.voters=1@$controller" \
        "${properties[@]}"
}

launch() {
    [[ -d $home/lib ]] || die "Kafka is not installed; run \`make deps\`"
    ! listening "$port" || die "something else listens on 127.0.0.1:$port; stop it first"
    local java=(java -Xmx1g -XX:+UseSerialGC -cp "$home/lib/*${classes:+:$classes}"
        "-Dlog4j2.configurationFile=$config/log4j2.properties")

    # A test's own broker is gone before the optimising compiler could pay for itself.
    [[ $dir == "$home/broker-$port" ]] || java+=(-XX:TieredStopAtLevel=1)

    write_properties >"$dir/server.properties"
    keep_log
    if ! $keep || [[ ! -d $dir/data ]]; then
        rm -rf "$dir/data"
        "${java[@]}" -XX:TieredStopAtLevel=1 kafka.tools.StorageTool format \
            --config "$dir/server.properties" --cluster-id neap-test-cluster-0000 \
            >"$dir/kafka.log" 2>&1 || die "formatting failed: $(tail -n 20 "$dir/kafka.log")"
    fi

    detach "${java[@]}" kafka.Kafka "$dir/server.properties"
}

# The shared broker may have been started from another checkout. One in a folder that the caller
# chose must be the caller's own.
shared_broker_is_up() {
    [[ $dir == "$home/broker-$port" ]] && listening "$port" &&
        kcat -L -m 5 -b "127.0.0.1:$port" >/dev/null 2>&1
}

start() {
    if ! running && shared_broker_is_up; then
        echo "Kafka is ready on 127.0.0.1:$port (started elsewhere)"
        return
    fi
    running || launch
    await grep -q "Kafka Server started" "$dir/kafka.log"
    echo "Kafka is ready on 127.0.0.1:$port"
}

command=${1:-}
[[ $command == start || $command == stop ]] || usage
shift

port=19092 dir='' classes='' keep=false signal=TERM properties=() extra_listeners=()
while (($# > 0)); do
    case $1 in
    --port) port=${2:-} && shift ;;
    --dir) dir=${2:-} && shift ;;
    --listener) extra_listeners+=("${2:-}") && shift ;;
    --classes) classes=${2:-} && shift ;;
    --keep) keep=true ;;
    --kill) signal=KILL ;;
    [a-z]*=*) properties+=("$1") ;;
    *) usage ;;
    esac
    shift || usage
done
[[ $port =~ ^[0-9]+$ ]] || usage

dir=$(realpath -m "${dir:-$home/broker-$port}")
mkdir -p "$dir"
exec 9>"$dir/lock"
flock 9

case $command in
start) start ;;
stop) stop ;;
esac
