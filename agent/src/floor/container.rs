//! Whether syshold runs in a container, and what that takes away.

use std::{env, fs, os::fd::RawFd, path::Path, sync::LazyLock};

use nix::{errno::Errno, unistd::Pid};
use syshold_sys::process;

/// Docker's default profile refuses `pidfd_getfd`.
pub fn can_copy_descriptors() -> bool {
    static CAN: LazyLock<bool> =
        LazyLock::new(|| matches!(process::copy_descriptor(Pid::this(), RawFd::MAX), Err(Errno::EBADF)));
    *CAN
}

/// The runtime's name, by the traces that each leaves. It is only for messages.
pub fn runtime() -> Option<String> {
    let traces = [
        ("gVisor", is_gvisor()),
        ("a Kubernetes pod", env::var_os("KUBERNETES_SERVICE_HOST").is_some()),
        ("podman", Path::new("/run/.containerenv").exists()),
    ];
    let known = traces.into_iter().find_map(|(name, is_found)| is_found.then(|| name.to_owned()));
    known.or_else(|| env::var("container").ok()).or_else(|| Path::new("/.dockerenv").exists().then(|| "docker".into()))
}

/// What to do where Landlock is missing.
pub(super) fn landlock_mend() -> &'static str {
    if is_gvisor() {
        "gVisor has none, so syshold cannot run under it; use runc or crun for this container"
    } else if runtime().is_some() {
        "the host needs Linux 5.19 or later, with `landlock` in the `lsm=` boot option, and the container's seccomp \
         profile must allow the `landlock_*` calls"
    } else {
        "it needs Linux 5.19 or later, with `landlock` in the `lsm=` boot option"
    }
}

/// It gives one fixed date for its kernel's build.
fn is_gvisor() -> bool {
    fs::read_to_string("/proc/version").is_ok_and(|version| version.contains("#1 SMP Sun Jan 10 15:06:54 PST 2016"))
}
