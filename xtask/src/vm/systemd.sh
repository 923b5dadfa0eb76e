# shellcheck shell=sh
# Hands the guest to systemd, which runs the job as a service.
mkdir -p /run/systemd/system
cat > /run/systemd/system/job.service <<UNIT
[Service]
ExecStart=/bin/sh /run/job/job.sh
UNIT

# The disks of the host's fstab are absent, and tmpfiles would empty /tmp, where the job lies.
: > /etc/fstab
for unit in systemd-tmpfiles-setup systemd-tmpfiles-setup-dev systemd-firstboot systemd-udevd ldconfig; do
    ln -s /dev/null "/run/systemd/system/$unit.service"
done
exec /lib/systemd/systemd --unit=job.service
