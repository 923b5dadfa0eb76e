#!/bin/sh
# Runs as root in the feature's folder while the image is built. The options are in variables.
set -eu
fail() { echo "syshold: $1" >&2; exit 1; }

binary=${BINARY:-syshold}
case $binary in
https://*)
    [ -n "${SHA256:-}" ] || fail "a URL needs the option sha256"
    curl --fail --silent --show-error --location --output downloaded "$binary"
    binary=downloaded
    ;;
esac
[ -f "$binary" ] || fail "there is no $binary in the feature's folder; copy your build there, or give a URL"
[ -z "${SHA256:-}" ] || echo "$SHA256  $binary" | sha256sum --check --status || fail "$binary has another SHA-256"
install -D -m 755 "$binary" /usr/local/bin/syshold
/usr/local/bin/syshold --version
