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

readonly START_TIMEOUT_S=180
readonly STOP_TIMEOUT_S=30

root=$(realpath "$(dirname "$0")/../..")
config=$root/tests/support/kafka
home=$(realpath -m "$root/.deps/kafka")

die() {
    echo "kafka: $*" >&2
    exit 1
}

listening() {
    (exec 3<>"/dev/tcp/127.0.0.1/$1") 2>/dev/null
}

# Prints a free port below the range that the kernel gives to outgoing connections.
free_port() {
    local candidate
    while candidate=$((20000 + RANDOM % 12000)) && listening "$candidate"; do :; done
    echo "$candidate"
}

# Succeeds, and sets $pid, if this folder's broker runs. The command line is checked because the
# process id in an old file may have been reused.
running() {
    pid=$(cat "$dir/pid" 2>/dev/null) &&
        grep -qzxF "$dir/server.properties" "/proc/$pid/cmdline" 2>/dev/null
}

write_properties() {
    local controller extra name protocol number
    local listeners=PLAINTEXT://127.0.0.1:$port protocols=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT
    controller=127.0.0.1:$(free_port)
    for extra in "${extra_listeners[@]}"; do
        IFS=: read -r name protocol number <<<"$extra"
        listeners+=,$name://127.0.0.1:$number
        protocols+=,$name:$protocol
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
    if $keep && [[ -f $dir/kafka.log ]]; then
        cat "$dir/kafka.log" >>"$dir/earlier.log"
    fi
    if ! $keep || [[ ! -d $dir/data ]]; then
        rm -rf "$dir/data"
        "${java[@]}" -XX:TieredStopAtLevel=1 kafka.tools.StorageTool format \
            --config "$dir/server.properties" --cluster-id neap-test-cluster-0000 \
            >"$dir/kafka.log" 2>&1 || die "formatting failed: $(tail -n 20 "$dir/kafka.log")"
    fi

    # The shared broker outlives its caller, in a session of its own. A test's own broker stays in
    # the test's process group, so that whatever interrupts the one ends the other.
    [[ $dir != "$home/broker-$port" ]] || java=(setsid "${java[@]}")
    env -C "$dir" --default-signal=INT "${java[@]}" kafka.Kafka "$dir/server.properties" \
        </dev/null >"$dir/kafka.log" 2>&1 9>&- &
    echo $! >"$dir/pid"
    until running || ! kill -0 $! 2>/dev/null; do sleep 0.05; done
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
    local deadline=$((SECONDS + START_TIMEOUT_S))
    until grep -q "Kafka Server started" "$dir/kafka.log"; do
        running || die "the broker exited: $(tail -n 20 "$dir/kafka.log")"
        ((SECONDS < deadline)) || die "not ready after $START_TIMEOUT_S s; see $dir/kafka.log"
        sleep 0.1
    done
    echo "Kafka is ready on 127.0.0.1:$port"
}

stop() {
    running || return 0
    kill "-$signal" "$pid"
    local deadline=$((SECONDS + STOP_TIMEOUT_S))
    while running; do
        ((SECONDS < deadline)) || kill -KILL "$pid"
        sleep 0.1
    done
    # A dying process loses its command line before it closes its sockets.
    while listening "$port" && ((SECONDS < deadline)); do sleep 0.05; done
    rm -f "$dir/pid"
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
