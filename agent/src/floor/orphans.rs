//! If the keeper is killed, the sandbox's processes fall to the supervisor, which must then do the keeper's last duty.
//! To that end it adopts every orphan below it, and so its helpers' too.

use std::fs;

use nix::{
    sys::{
        prctl,
        signal::{self, Signal},
        wait::{self, WaitPidFlag},
    },
    unistd::Pid,
};

use super::{children, is_sandboxed};

pub(super) fn adopt() -> nix::Result<()> {
    prctl::set_child_subreaper(true)
}

/// A generation at a time, as the keeper does. Our own helpers lack the sandbox's mark, and are spared.
pub(super) fn kill() {
    loop {
        let marked = children(std::process::id()).filter(|&pid| is_sandboxed(pid));
        let killed: Vec<Pid> = marked
            .map(|pid| Pid::from_raw(pid.cast_signed()))
            .filter(|&pid| signal::kill(pid, Signal::SIGKILL).is_ok())
            .collect();
        if killed.into_iter().filter_map(|pid| wait::waitpid(pid, None).ok()).count() == 0 {
            return;
        }
    }
}

/// The kernel gives orphans to our first thread, so no child that another thread waits for is among these.
pub(super) fn reap_strays(keeper: Pid) {
    let list = fs::read_to_string(format!("/proc/self/task/{}/children", std::process::id())).unwrap_or_default();
    for pid in list.split_whitespace().filter_map(|word| word.parse().ok()).map(Pid::from_raw) {
        if pid != keeper && !is_sandboxed(pid.as_raw().cast_unsigned()) {
            let _ = wait::waitpid(pid, Some(WaitPidFlag::WNOHANG));
        }
    }
}
