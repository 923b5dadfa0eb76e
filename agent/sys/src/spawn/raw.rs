//! The two calls that are sound only because of what the code around them does not do.

use std::{
    ffi::c_uint,
    os::fd::RawFd,
    panic::{self, AssertUnwindSafe},
};

use nix::{
    Result,
    errno::Errno,
    unistd::{self, ForkResult, Pid},
};

/// Runs `child` in a new process, which exits when it returns.
///
/// # Safety
/// Other threads do not exist there and their locks stay taken, so `child` must be async-signal-safe: it neither
/// allocates nor prints.
pub(crate) unsafe fn fork(child: impl FnOnce()) -> Result<Pid> {
    // SAFETY: the child runs only `child`, under the terms above, and never returns into the caller's frames.
    match unsafe { unistd::fork() }? {
        ForkResult::Parent { child } => Ok(child),
        ForkResult::Child => {
            let _ = panic::catch_unwind(AssertUnwindSafe(child));
            // SAFETY: `_exit` runs no destructor and no exit handler of the parent's.
            unsafe { libc::_exit(libc::EXIT_FAILURE) }
        }
    }
}

/// Closes every descriptor but `keep`.
///
/// # Safety
/// The others' owners are never used or dropped again, as in a child of [`fork`].
pub(crate) unsafe fn close_all_but<const N: usize>(mut keep: [RawFd; N]) -> Result<()> {
    keep.sort_unstable();
    let mut first = 0;
    for end in keep.into_iter().map(RawFd::cast_unsigned).chain([c_uint::MAX]) {
        if first < end {
            // SAFETY: the caller's promise.
            Errno::result(unsafe { libc::syscall(libc::SYS_close_range, first, end - 1, 0) })?;
        }
        first = end.saturating_add(1);
    }
    Ok(())
}
