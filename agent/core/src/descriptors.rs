//! This process's descriptors in `/proc`. Most calls look one up, and that is quicker from there than from the root.

use std::{
    ffi::OsString,
    os::fd::{AsRawFd, OwnedFd},
    sync::OnceLock,
};

use nix::{
    Result,
    fcntl::{self, OFlag},
    sys::stat::Mode,
};

fn directory() -> Result<&'static OwnedFd> {
    static DIRECTORY: OnceLock<OwnedFd> = OnceLock::new();
    let open = || fcntl::open("/proc/self/fd", OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty());
    match DIRECTORY.get() {
        Some(directory) => Ok(directory),
        None => open().map(|opened| DIRECTORY.get_or_init(|| opened)),
    }
}

/// Opens anew what a descriptor names.
pub fn reopen(descriptor: &impl AsRawFd, flags: OFlag) -> Result<OwnedFd> {
    fcntl::openat(directory()?, &*descriptor.as_raw_fd().to_string(), flags | OFlag::O_CLOEXEC, Mode::empty())
}

/// What the kernel calls the file.
pub fn path(descriptor: &impl AsRawFd) -> Result<OsString> {
    fcntl::readlinkat(directory()?, &*descriptor.as_raw_fd().to_string())
}
