//! A mark that every process of every sandbox carries, that it cannot shed, and that anybody can read.
//!
//! It is the hard `RLIMIT_RTTIME`: inherited over fork and exec, without effect on a process that is not real-time, and
//! fixed by the seccomp filter. Some desktops set a round limit of their own, so the mark is in the last three digits.

use std::fs;

use nix::{
    errno::Errno,
    sys::resource::{Resource, getrlimit, setrlimit},
};

/// The name of a thread that lives as long as its process makes calls for a sandbox.
pub const GATE_THREAD: &str = "syshold-gate";

const MODULUS: u64 = 1000;
const MARK: u64 = 541;
/// The seccomp gate keeps a number in the soft limit, so the hard one leaves it room.
const CEILING: u64 = 1 << 62;

/// Marks the calling process. Safe between `fork` and `exec`.
pub(crate) fn apply() -> nix::Result<()> {
    let (_, inherited): (u64, u64) = getrlimit(Resource::RLIMIT_RTTIME)?;
    let limit: u64 = marked_below(inherited).ok_or(Errno::ERANGE)?;
    setrlimit(Resource::RLIMIT_RTTIME, limit, limit)
}

/// A hard limit can only be lowered.
fn marked_below(limit: u64) -> Option<u64> {
    Some(limit.min(CEILING).checked_sub(MARK)? / MODULUS * MODULUS + MARK)
}

/// Whether this process is in a sandbox, anybody's, or makes calls for one. True also when that cannot be told.
pub fn is_sandboxed(pid: u32) -> bool {
    is_marked(pid) || acts_for_a_sandbox(pid)
}

/// The seccomp gate connects on its callers' behalf, so the peer that a server sees is their supervisor.
fn acts_for_a_sandbox(pid: u32) -> bool {
    let Ok(threads) = fs::read_dir(format!("/proc/{pid}/task")) else { return true };
    let mut names = threads.flatten().filter_map(|thread| fs::read(thread.path().join("comm")).ok());
    names.any(|name| name.trim_ascii_end() == GATE_THREAD.as_bytes())
}

fn is_marked(pid: u32) -> bool {
    let limits: String = fs::read_to_string(format!("/proc/{pid}/limits")).unwrap_or_default();
    let row: Option<&str> = limits.lines().find_map(|line| line.strip_prefix("Max realtime timeout"));
    match row.and_then(|row| row.split_whitespace().nth(1)) {
        Some("unlimited") => false,
        Some(hard) => hard.parse::<u64>().ok().is_none_or(|hard| hard % MODULUS == MARK),
        None => true,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_mark_fits_under_an_inherited_limit() {
        assert_eq!(marked_below(200_000), Some(199_541));
        assert_eq!(marked_below(541), Some(541));
        assert_eq!(marked_below(0), None);
        assert_eq!(marked_below(libc::RLIM_INFINITY).unwrap() % MODULUS, MARK);
    }

    #[test]
    fn a_process_that_cannot_be_inspected_counts_as_sandboxed() {
        assert!(is_sandboxed(0));
        assert!(!is_marked(std::process::id()));
    }
}
