# shellcheck shell=sh
# Runs /run/job/command.sh, reports its output and status on the virtio ports of those names, and ends the guest.
export PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin HOME=/root LANG=C.UTF-8
unset job
trap 'busybox reboot -nf' EXIT

port() {
    until name=$(grep -lsx "$1" /sys/class/virtio-ports/*/name); do sleep 0.1; done
    name=${name%/name}
    echo "/dev/${name##*/}"
}

mkdir -p /lib/modules
mount --bind /run/job/modules/ /lib/modules
[ ! -e /run/job/syshold ] || cp /run/job/syshold /usr/local/bin/
busybox hostname guest
echo '127.0.1.1 guest' >> /etc/hosts

# A port can be open only once, so the command gets pipes, which /dev/stdout can open again.
mkfifo -m 666 /run/stdout /run/stderr
cat /run/stdout > "$(port stdout)" &
out=$!
cat /run/stderr > "$(port stderr)" &
err=$!

setsid sh /run/job/command.sh < /dev/null > /run/stdout 2> /run/stderr
status=$?

# Something that the command left running may keep the pipes open.
{ sleep 2; kill "$out" "$err"; } &
wait "$out" "$err"
echo "$status" > "$(port status)"
