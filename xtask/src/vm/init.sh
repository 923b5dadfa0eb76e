#!/bin/busybox sh
# shellcheck shell=dash
# The guest's first process: assembles the root and hands over to the job, whose directory the kernel passes as $job.
set -e
/bin/busybox --install -s /bin
trap 'reboot -nf' EXIT

mount -t devtmpfs dev /dev
for module in /modules/*; do insmod "$module"; done

mount -t virtiofs -o ro host /host
mount -t tmpfs -o mode=755 writable /writable
mkdir /writable/upper /writable/work
mount -t overlay -o lowerdir=/host,upperdir=/writable/upper,workdir=/writable/work root /new

# On another architecture than the host's, a second disk has the programs.
if [ -b /dev/vdb ]; then
    mount -t erofs -o ro /dev/vdb /programs
    mkdir /writable/usr /writable/usr-work
    mount -t overlay -o lowerdir=/programs:/host/usr,upperdir=/writable/usr,workdir=/writable/usr-work usr /new/usr
    mount -t tmpfs -o mode=755 local /new/usr/local
    mkdir /new/usr/local/bin
fi

mkdir -p /dev/pts /dev/shm /new/scratch
mount -t devpts -o gid=5,mode=620,ptmxmode=666 devpts /dev/pts
mount -t tmpfs shm /dev/shm
mount -t proc proc /new/proc
mount -t sysfs sysfs /new/sys
mount -t cgroup2 cgroup2 /new/sys/fs/cgroup
mount -t bpf bpf /new/sys/fs/bpf
mount -t securityfs securityfs /new/sys/kernel/security
mount -t tmpfs -o mode=755 run /new/run
mount -t ext4 /dev/vda /new/scratch
chmod 1777 /new/scratch
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin
ln -s fd/1 /dev/stdout
ln -s fd/2 /dev/stderr
ip link set lo up

# The job's files move to where mounts over /tmp cannot hide them.
mkdir /new/run/job
mount --bind "/new${job:?}" /new/run/job
mount --move /dev /new/dev
exec switch_root /new /bin/sh /run/job/start.sh
