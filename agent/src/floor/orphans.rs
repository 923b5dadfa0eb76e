//! If the keeper is killed, the sandbox's processes fall to the supervisor, which must then do the keeper's last duty.

use std::fs;

use nix::{
    sys::{
        prctl,
        signal::{self, Signal},
        wait,
    },
    unistd::Pid,
};

use super::is_sandboxed;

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

/// Those of all its threads, the youngest first.
pub fn children(pid: u32) -> impl Iterator<Item = u32> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let lists: String = threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok()).collect();
    lists.split_whitespace().filter_map(|word| word.parse().ok()).collect::<Vec<u32>>().into_iter().rev()
}
