# What kafka.sh and pulsar.sh share: starting a server in the background, and stopping it.
# They set $name, $settings_file, $home, $dir, $port, $keep and $signal.
# shellcheck shell=bash disable=SC2154

readonly START_TIMEOUT_S=180
readonly STOP_TIMEOUT_S=30

die() {
    echo "$name: $*" >&2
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
        grep -qzxF "$dir/$settings_file" "/proc/$pid/cmdline" 2>/dev/null
}

keep_log() {
    if $keep && [[ -f $dir/$name.log ]]; then
        cat "$dir/$name.log" >>"$dir/earlier.log"
    fi
}

# The shared broker outlives its caller, in a session of its own. A test's own broker stays in
# the test's process group, so that whatever interrupts the one ends the other.
detach() {
    [[ $dir != "$home/broker-$port" ]] || set -- setsid "$@"
    env -C "$dir" --default-signal=INT "$@" </dev/null >"$dir/$name.log" 2>&1 9>&- &
    echo $! >"$dir/pid"
    until running || ! kill -0 $! 2>/dev/null; do sleep 0.05; done
}

# Waits until the command succeeds.
await() {
    local deadline=$((SECONDS + START_TIMEOUT_S))
    until "$@"; do
        running || die "the broker exited: $(tail -n 20 "$dir/$name.log")"
        ((SECONDS < deadline)) || die "not ready after $START_TIMEOUT_S s; see $dir/$name.log"
        sleep 0.1
    done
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
