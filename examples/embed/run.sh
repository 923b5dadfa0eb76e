#!/bin/sh
# run.sh TASK SCRIPT: what a platform does with each script that its agent wants to run.
set -eu
task=$1 script=$2
here=$(dirname "$(realpath "$0")")

# The platform's own gate. It reads the script once, so that the digest is of the very bytes that it has passed.
copy=$(mktemp)
trap 'rm -f "$copy"' EXIT
cat -- "$script" > "$copy"
if grep -qw sudo "$copy"; then
    echo "the gate refuses $script" >&2
    exit 1
fi
digest=$(sha256sum < "$copy" | cut -d ' ' -f 1)

REVIEWER=$here/review.sh syshold run --quiet --policy "$here/policy.toml" --on-hold wait \
    --task "$task" --pin "$script=$digest" -- sh "$script"
