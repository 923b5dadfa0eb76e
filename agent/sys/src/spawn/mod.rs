//! All that runs between a `fork` and an `exec`.
//!
//! The parent has threads, so a child may neither allocate nor take a lock. No type can say that of a closure. So the
//! children's whole code is here, and callers hand over only data.

mod command;
mod keeper;
mod leader;
pub(crate) mod raw;

use std::{
    ffi::CString,
    os::fd::{AsRawFd, BorrowedFd},
};

use nix::{
    Result,
    unistd::{self, Pid},
};

pub use command::{Command, HANDOVER_FLAGS, Report, Step, Terminal};

/// Forks the keeper, which forks the command. The keeper takes its orders from `supervisor`.
pub fn keeper(command: &Command<'_>, supervisor: BorrowedFd<'_>) -> Result<Pid> {
    // SAFETY: the keeper, the leader and the command make only system calls, on data that was built beforehand. This
    // is the child of a fork, as `run` requires.
    unsafe { raw::fork(|| keeper::run(command, supervisor)) }
}

/// Forks a child that unlinks the next of `files` for each byte from `channel`, and sends back the errno as a byte.
pub fn unlinker(files: &[CString], channel: BorrowedFd<'_>) -> Result<Pid> {
    let child = || {
        // SAFETY: the child uses no other descriptor, and exits without dropping anything.
        let _ = unsafe { raw::close_all_but([channel.as_raw_fd()]) };
        for file in files.iter().take_while(|_| unistd::read(channel, &mut [0]) == Ok(1)) {
            let _ = unistd::write(channel, &[unistd::unlink(file.as_c_str()).err().map_or(0, |errno| errno as u8)]);
        }
    };
    // SAFETY: the child makes only system calls.
    unsafe { raw::fork(child) }
}
