//! Three functions that were released as safe and are not. They stay for old callers; `clippy.toml` keeps them out of
//! syshold itself.

use std::{ffi::OsStr, os::fd::RawFd};

use nix::{Result, unistd::Pid};

use crate::spawn::raw;

#[deprecated = "unsound: in a process with other threads, `child` can deadlock or see torn state"]
pub fn fork(child: impl FnOnce()) -> Result<Pid> {
    // SAFETY: none; see the module.
    unsafe { raw::fork(child) }
}

#[deprecated = "unsound: it closes descriptors that others own"]
pub fn close_all_but<const N: usize>(keep: [RawFd; N]) -> Result<()> {
    // SAFETY: none; see the module.
    unsafe { raw::close_all_but(keep) }
}

#[deprecated = "unsound: another thread may be reading the environment"]
pub fn set_variable(name: &str, value: &OsStr) {
    // SAFETY: none; see the module.
    unsafe { std::env::set_var(name, value) }
}
