#!/bin/bash
# The life of the package, in a guest with systemd: `cargo xtask package --check`.
set -euo pipefail
package=$1
[ "$(cat /proc/sys/kernel/hostname)" = guest ] || { echo "this installs and removes things; run it in a guest" >&2; exit 2; }
trap '[ $? = 0 ] || { echo "this failed: $BASH_COMMAND"; journalctl --no-pager -n 30 -u syshold; }' EXIT

export HOME=/scratch/home
as_user() { setpriv --reuid 61001 --regid 61001 --clear-groups "$@"; }
until_true() { for _ in $(seq 200); do "$@" && return; sleep 0.5; done; false; }
is_held() { as_user syshold holds --json | grep -q notes.md; }
leftovers() { find /sys/fs/bpf /sys/fs/cgroup /run -maxdepth 4 -name 'syshold*' -not -name '*.service'; }
hold_a_delete() {
    as_user syshold run --backend ebpf --on-hold wait -- rm notes.md &
    sandbox=$!
    until_true is_held
}

echo "It installs, and the service starts"
# A container image forbids packages to start services.
rm -f /usr/sbin/policy-rc.d
# Under emulation, indexing every man page takes minutes.
rm -f /var/lib/man-db/auto-update
# And on a busy host, so can loading the hooks.
install -D -m 644 <(printf '[Service]\nTimeoutStartSec=20min\n') /etc/systemd/system/syshold.service.d/patience.conf
dpkg --install "$package"
systemctl is-enabled syshold
systemctl is-active syshold
syshold policy check /usr/share/doc/syshold/examples/host-policy.toml
dpkg --contents "$package" | grep -c 'man1/syshold-run.1.gz\|completions/syshold$' | grep -qx 2

echo "An ordinary user's delete is held, and their answer decides it"
install -d -o 61001 -g 61001 "$HOME" "$HOME/project"
cd "$HOME/project"
as_user sh -c 'echo the only copy > notes.md'
hold_a_delete
as_user syshold approve "$(as_user syshold holds --json | jq -r .id)"
wait "$sandbox"
[ ! -e notes.md ]

echo "An upgrade during a hold lets nothing through"
as_user sh -c 'echo the only copy > notes.md'
hold_a_delete
dpkg --install "$package"
wait "$sandbox" && false
[ -e notes.md ]
as_user syshold run --backend ebpf -- true

echo "Removal leaves no pinned program and no cgroup"
[ -n "$(leftovers)" ]
dpkg --purge syshold
leftovers
[ -z "$(leftovers)" ]
