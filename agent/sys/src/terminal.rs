//! The terminal ioctls that nix does not wrap.

use std::os::fd::{AsRawFd, BorrowedFd};

use nix::{Result, errno::Errno, pty::Winsize};

/// Makes `terminal` the controlling terminal of the caller, which leads a session that has none.
pub fn control(terminal: BorrowedFd<'_>) -> Result<()> {
    // SAFETY: the argument is an integer.
    Errno::result(unsafe { libc::ioctl(terminal.as_raw_fd(), libc::TIOCSCTTY, 0) }).map(drop)
}

pub fn size(terminal: BorrowedFd<'_>) -> Result<Winsize> {
    let mut size: Winsize = Winsize { ws_row: 0, ws_col: 0, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: the request writes one `winsize`.
    Errno::result(unsafe { libc::ioctl(terminal.as_raw_fd(), libc::TIOCGWINSZ, &mut size) }).map(|_| size)
}

/// If that is a change, the terminal's foreground processes get `SIGWINCH`.
pub fn resize(terminal: BorrowedFd<'_>, size: &Winsize) -> Result<()> {
    // SAFETY: the request reads one `winsize`.
    Errno::result(unsafe { libc::ioctl(terminal.as_raw_fd(), libc::TIOCSWINSZ, size) }).map(drop)
}
