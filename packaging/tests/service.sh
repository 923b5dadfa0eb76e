#!/bin/bash
# The life of the package, in a guest with systemd: `cargo xtask package --check`.
set -euo pipefail
package=$1 first_release=$2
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

echo "The first release installs"
# A container image forbids packages to start services.
rm -f /usr/sbin/policy-rc.d
# Under emulation, indexing every man page takes minutes.
rm -f /var/lib/man-db/auto-update
# And on a busy host, so can loading the hooks.
install -D -m 644 <(printf '[Service]\nTimeoutStartSec=20min\n') /etc/systemd/system/syshold.service.d/patience.conf
dpkg --install "$first_release"
install -d -o 61001 -g 61001 "$HOME" "$HOME/project"
cd "$HOME/project"

echo "An upgrade keeps what was stored: policies, trust, a grant, a log and undo"
install -D -m 644 /usr/share/doc/syshold/examples/host-policy.toml /etc/syshold/policy.toml
as_user mkdir -p ~/.config/syshold
rule() { printf 'version = 1\n[[rule]]\nid = "%s"\naction = "delete"\npath = "**/%s"\ntier = "%s"\n' "$1" "$1" "$2"; }
rule never.md deny | as_user tee ~/.config/syshold/policy.toml > /dev/null
rule trusted.md keep | as_user tee .syshold.toml > /dev/null
as_user syshold policy trust
write_files() { for file in "$@"; do as_user sh -c "echo the only copy > $file"; done; }
write_files notes.md never.md trusted.md
hold_a_delete
as_user syshold approve "$(as_user syshold holds --json | jq -r .id)" --for always
wait "$sandbox"
stored() { find /etc/syshold ~ -type f -exec sha256sum {} + | sort; }
before=$(stored) log=$(as_user syshold log --json | jq -cS .)
dpkg --install "$package"
[ "$(stored)" = "$before" ]
[ "$(as_user syshold log --json | jq -cS .)" = "$log" ]
as_user syshold log --verify
as_user syshold undo --yes
[ "$(cat notes.md)" = 'the only copy' ]
for file in notes.md trusted.md; do as_user syshold run --backend ebpf --on-hold deny -- rm $file; done
as_user syshold run --backend ebpf --mode unsupervised -- rm never.md && false
as_user syshold grants revoke --all

echo "The new service runs, and serves the demo"
systemctl is-enabled syshold
systemctl is-active syshold
as_user syshold demo --backend ebpf > /dev/null
syshold policy check /usr/share/doc/syshold/examples/host-policy.toml
dpkg --contents "$package" | grep -c 'man1/syshold-run.1.gz\|completions/syshold$' | grep -qx 2

echo "An ordinary user's delete is held, and their answer decides it"
write_files notes.md
hold_a_delete
as_user syshold approve "$(as_user syshold holds --json | jq -r .id)"
wait "$sandbox"
[ ! -e notes.md ]

echo "An upgrade during a hold lets nothing through"
write_files notes.md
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
