//! Keeps a listener on every address to this host.

use std::{
    ffi::OsString,
    fs,
    os::fd::{BorrowedFd, OwnedFd, RawFd},
};

use nix::sys::{
    socket::{getsockopt, setsockopt, sockopt::BindToDevice},
    stat,
};

use crate::call::Actor;

const LOOPBACK: &str = "lo";

/// Binds a TCP socket to the loopback device, and says whether it is now. Without a capability, the option cannot be
/// set a second time. A UDP socket would lose it at a disconnect.
pub fn pin(socket: BorrowedFd<'_>) -> bool {
    let _ = setsockopt(&socket, BindToDevice, &OsString::from(LOOPBACK));
    getsockopt(&socket, BindToDevice).is_ok_and(|device| device == LOOPBACK)
}

/// The caller's socket with this inode number, by a way to copy a process's descriptor.
pub fn copy_socket(caller: Actor, inode: u64, copy: impl Fn(u32, RawFd) -> Option<OwnedFd>) -> Option<OwnedFd> {
    copy(caller.pid, find(caller.tid, inode)?).filter(|copy| stat::fstat(copy).is_ok_and(|found| found.st_ino == inode))
}

pub fn has_socket(caller: Actor, inode: u64) -> bool {
    find(caller.pid, inode).is_some()
}

fn find(tid: u32, inode: u64) -> Option<RawFd> {
    sockets_of(tid).find_map(|(found, descriptor)| (found == inode).then_some(descriptor))
}

/// The inode number and the descriptor of each of a thread's sockets.
pub fn sockets_of(tid: u32) -> impl Iterator<Item = (u64, RawFd)> {
    fs::read_dir(format!("/proc/{tid}/fd")).into_iter().flatten().flatten().filter_map(|entry| {
        let target = fs::read_link(entry.path()).ok()?;
        let inode = target.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok()?;
        Some((inode, entry.file_name().to_str()?.parse().ok()?))
    })
}
