//! This process's descriptors in `/proc`. Most calls look one up, and that is quicker from there than from the root.

use std::{
    ffi::OsString,
    os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
    process,
    sync::OnceLock,
};

use nix::{
    Result,
    fcntl::{self, AT_FDCWD, OFlag},
    sys::stat::Mode,
};

const DIRECTORY: &str = "/proc/self/fd";

/// Where a descriptor's entry is: a directory, and a path from there.
fn entry(descriptor: &impl AsRawFd) -> Result<(BorrowedFd<'static>, String)> {
    static OPENED: OnceLock<(u32, OwnedFd)> = OnceLock::new();
    let open = || fcntl::open(DIRECTORY, OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty());
    let (owner, directory) = match OPENED.get() {
        Some(opened) => opened,
        None => open().map(|directory| OPENED.get_or_init(|| (process::id(), directory)))?,
    };
    let number = descriptor.as_raw_fd();
    // After a fork, the handle lists the parent's descriptors.
    Ok(if *owner == process::id() {
        (directory.as_fd(), number.to_string())
    } else {
        (AT_FDCWD, format!("{DIRECTORY}/{number}"))
    })
}

/// Opens anew what a descriptor names.
pub fn reopen(descriptor: &impl AsRawFd, flags: OFlag) -> Result<OwnedFd> {
    let (directory, path) = entry(descriptor)?;
    fcntl::openat(directory, &*path, flags | OFlag::O_CLOEXEC, Mode::empty())
}

/// What the kernel calls the file.
pub fn path(descriptor: &impl AsRawFd) -> Result<OsString> {
    let (directory, path) = entry(descriptor)?;
    fcntl::readlinkat(directory, &*path)
}
