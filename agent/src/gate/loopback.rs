//! Keeps a listener on every address to this host.

use std::{ffi::OsString, fs, os::fd::OwnedFd};

use nix::{
    sys::{
        socket::{getsockopt, setsockopt, sockopt::BindToDevice},
        stat,
    },
    unistd::Pid,
};
use syshold_sys::process;

use crate::call::Actor;

const LOOPBACK: &str = "lo";

/// Binds the caller's TCP socket with this inode number to the loopback device, and says whether it is now. Without a
/// capability, the option cannot be set a second time. A UDP socket would lose it at a disconnect.
pub fn pin_to_loopback(caller: Actor, inode: u64) -> bool {
    find(caller, inode).is_some_and(|socket| {
        let _ = setsockopt(&socket, BindToDevice, &OsString::from(LOOPBACK));
        getsockopt(&socket, BindToDevice).is_ok_and(|device| device == LOOPBACK)
    })
}

pub fn has_socket(caller: Actor, inode: u64) -> bool {
    find(Actor { tid: caller.pid, ..caller }, inode).is_some()
}

fn find(caller: Actor, inode: u64) -> Option<OwnedFd> {
    let name = format!("socket:[{inode}]");
    let mut entries = fs::read_dir(format!("/proc/{}/fd", caller.tid)).ok()?.flatten();
    let entry = entries.find(|entry| fs::read_link(entry.path()).is_ok_and(|target| target.as_os_str() == &*name))?;
    let copy =
        process::copy_descriptor(Pid::from_raw(caller.pid.cast_signed()), entry.file_name().to_str()?.parse().ok()?);
    copy.ok().filter(|copy| stat::fstat(copy).is_ok_and(|found| found.st_ino == inode))
}
