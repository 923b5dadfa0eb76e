# shellcheck shell=sh
# What a guest's script is made of. script.rs adds the calls.
export SYSHOLD=/usr/local/bin/syshold
background=

start_daemon() {
    export SYSHOLD_TEST_DAEMON=/scratch/daemon
    mkdir "$SYSHOLD_TEST_DAEMON"
    "$SYSHOLD" daemon --socket "$SYSHOLD_TEST_DAEMON/daemon.sock" 2> "$SYSHOLD_TEST_DAEMON/daemon.log" &
    daemon=$!
    until grep -qs ready "$SYSHOLD_TEST_DAEMON/daemon.log"; do
        kill -0 "$daemon" || { cat "$SYSHOLD_TEST_DAEMON/daemon.log"; exit 1; }
        sleep 1
    done
}

stop_daemon() {
    for job in $background; do wait "$job"; done
    kill "$daemon"
    wait "$daemon" || { echo "the daemon, with status $?" >> /run/failed; tail "$SYSHOLD_TEST_DAEMON/daemon.log"; }
    unset SYSHOLD_TEST_DAEMON
}

# suite NAME COUNT COMMAND...: notes a failure, or that fewer tests passed than were chosen, and goes on.
suite() {
    name=$1 count=$2 log=$(mktemp -p /run)
    shift 2
    echo "running $name"
    { "$@" 2>&1 || echo "$name" >> /run/failed; } | tee "$log"
    grep -q "^test result: ok. $count passed" "$log" || echo "$name" >> /run/failed
}

# in_turn COMMAND...: virtiofsd keeps a descriptor for each file that the guest has cached, and the host may allow it no more
# than 20,000. Together, the suites with real agents and tools read more files than that.
in_turn() {
    [ "$(cut -f 1 /proc/sys/fs/inode-nr)" -lt 8000 ] || echo 3 > /proc/sys/vm/drop_caches
    "$@"
}

in_background() {
    "$@" &
    background="$background $!"
}

conclude() {
    wait
    [ ! -e /run/failed ] || { sort -u /run/failed | sed 's/^/FAILED: /'; exit 1; }
}

