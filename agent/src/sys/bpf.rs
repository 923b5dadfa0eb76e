//! What the eBPF gate and the daemon need beyond aya.

use std::{
    io,
    os::fd::{AsRawFd, BorrowedFd, OwnedFd},
};

use nix::errno::Errno;
use syshold_abi::{Finding, Query};
use tokio::io::{Interest, unix::AsyncFd};

/// Makes one of our plain types a key or a value of aya's.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Plain<T>(pub T);

// SAFETY: `bytemuck::Pod` promises what `aya::Pod` asks: no padding, and no invalid bit pattern.
unsafe impl<T: bytemuck::Pod> aya::Pod for Plain<T> {}

/// Asks the hooks about an open file. `None` if no hook answered.
pub fn query(file: BorrowedFd<'_>, query: &Query) -> Option<Finding> {
    let argument: u64 = Query::TAG | std::ptr::from_ref(query).expose_provenance() as u64;
    // SAFETY: `F_GETFD` ignores its argument, and the hook only reads through it.
    let errno: Option<i32> =
        (unsafe { libc::fcntl(file.as_raw_fd(), libc::F_GETFD, argument) } < 0).then(Errno::last_raw);
    Finding::from_bits((errno? - Query::REPLY).try_into().ok()?)
}

/// Tells the runtime's tasks when a ring has something to read.
pub fn readiness(ring: BorrowedFd<'_>) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: an `OwnedFd` stays open, and names the same file, for as long as it lives.
    Ok(unsafe { AsyncFd::register_with_interest(ring.try_clone_to_owned()?, Interest::READABLE) }?)
}

/// Lets the calling thread run ahead of ordinary ones, which its children will not. Needs `CAP_SYS_NICE`.
pub fn run_promptly() -> nix::Result<()> {
    let parameters: libc::sched_param = libc::sched_param { sched_priority: 1 };
    // SAFETY: the parameters outlive the call.
    Errno::result(unsafe { libc::sched_setscheduler(0, libc::SCHED_FIFO | libc::SCHED_RESET_ON_FORK, &parameters) })
        .map(drop)
}
