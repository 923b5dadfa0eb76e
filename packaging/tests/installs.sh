#!/bin/bash
# Each package, installed in a guest of its architecture, runs its demo for an ordinary user: `cargo xtask package --check`.
set -euo pipefail
checksums=$1 tarball=$2 wheel=$3 deb=$4 old_glibc=$5
[ "$(cat /proc/sys/kernel/hostname)" = guest ] || { echo "this installs things; run it in a guest" >&2; exit 2; }
trap '[ $? = 0 ] || { echo "this failed: $BASH_COMMAND"; cat /scratch/demo.log; }' EXIT

demo() { chroot --userspec 61001:61001 "$1" "$2" demo > /scratch/demo.log 2>&1; }

echo "The checksums cover all three"
for file in "$tarball" "$wheel" "$deb"; do
    grep -F "  ${file##*/}" "$checksums" | (cd "${file%/*}" && sha256sum --quiet --check)
done

echo "The tarball runs in a root that has only BusyBox and glibc 2.28"
root=/scratch/root
mkdir -p $root/{bin,dev,etc,proc,sys,tmp,usr/local}
chmod 1777 $root/tmp
cp -a "$old_glibc"/lib64 $root/
ln -s lib64 $root/lib
cp /bin/busybox $root/bin/
chroot $root /bin/busybox --install -s /bin
for place in dev proc sys; do mount --rbind /$place $root/$place; done
chroot $root /lib64/libc.so.6 | grep 'version 2.28'
tar --extract --file "$tarball" --strip-components 1 --directory $root/usr/local
demo $root /usr/local/bin/syshold

echo "The wheel"
python3 -m pip install --quiet --no-index --root-user-action ignore --target /scratch/wheel "$wheel"
demo / /scratch/wheel/bin/syshold

echo "The Debian package"
rm -f /var/lib/man-db/auto-update
# The list of what is installed is the host's, whose libc6 may be of another architecture.
dpkg --force-depends --no-triggers --install "$deb"
demo / /usr/bin/syshold
