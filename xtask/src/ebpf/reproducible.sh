#!/bin/sh
# Wraps rustc, so that the object does not depend on where the checkout and the crates are. Cargo derives `-C metadata`
# from the absolute path of a crate outside the workspace, as syshold-abi is, and every symbol's name follows from that.
case " $* " in *" --target bpf"*) ;; *) exec "$@" ;; esac
for argument; do
    shift
    case $argument in metadata=*) argument=metadata=$CARGO_PKG_NAME-$CARGO_PKG_VERSION ;; esac
    set -- "$@" "$argument"
done
# A registry's directory is named for its address.
case ${CARGO_MANIFEST_DIR-} in
    */registry/src/*) set -- "$@" "--remap-path-prefix=${CARGO_MANIFEST_DIR%/*}=/crates" ;;
esac
exec "$@"
