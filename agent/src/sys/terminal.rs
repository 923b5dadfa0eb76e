//! The terminal ioctls that nix does not wrap.

use std::os::fd::{AsRawFd, BorrowedFd};

use nix::{Result, errno::Errno};

/// Makes `terminal` the controlling terminal of the caller, which leads a session that has none.
pub fn control(terminal: BorrowedFd<'_>) -> Result<()> {
    // SAFETY: the argument is an integer.
    Errno::result(unsafe { libc::ioctl(terminal.as_raw_fd(), libc::TIOCSCTTY, 0) }).map(drop)
}
