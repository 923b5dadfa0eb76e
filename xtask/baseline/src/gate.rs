//! The minimal gate: one thread that makes each open for its caller and hands the file over, and makes each delete.

use std::{
    collections::hash_map::{Entry, HashMap},
    ffi::CStr,
    io::IoSliceMut,
    os::fd::{AsFd, OwnedFd},
};

use libc::{BPF_JEQ, BPF_JSET, sock_filter};
use nix::{
    Result,
    errno::Errno,
    fcntl::{self, AT_FDCWD, OFlag},
    sys::{
        stat::Mode,
        uio::{self, RemoteIoVec},
    },
    unistd::{self, Pid, UnlinkatFlags},
};
use syshold_sys::{
    arch::calls,
    cbpf::{LOAD_NUMBER, finish, jump, load_low},
    notify::{Listener, Notification},
};

const HANDLE: OFlag = OFlag::O_PATH.union(OFlag::O_CLOEXEC);
/// No row has a longer path.
const PATH_LIMIT: usize = 256;
const CALLER_LIMIT: usize = 64;

pub fn traps() -> [sock_filter; 8] {
    [
        LOAD_NUMBER,
        jump(BPF_JEQ, calls::SYS_unlink as u32, 4, 0),
        jump(BPF_JEQ, libc::SYS_unlinkat as u32, 3, 0),
        jump(BPF_JEQ, libc::SYS_openat as u32, 0, 3),
        load_low(2),
        jump(BPF_JSET, libc::O_PATH as u32, 1, 0),
        finish(libc::SECCOMP_RET_USER_NOTIF),
        finish(libc::SECCOMP_RET_ALLOW),
    ]
}

pub fn serve(listener: &Listener) {
    let mut callers = HashMap::new();
    loop {
        let Ok(call) = listener.receive() else { continue };
        if let Err(errno) = answer(listener, &call, &mut callers) {
            let _ = listener.finish(call.id, -(errno as i64));
        }
    }
}

/// `callers` are their directories in `/proc`.
fn answer(listener: &Listener, call: &Notification, callers: &mut HashMap<Pid, OwnedFd>) -> Result<()> {
    let [start, address, flags, mode, ..] = match call.number {
        calls::SYS_unlink => [libc::AT_FDCWD as u64, call.arguments[0], 0, 0, 0, 0],
        _ => call.arguments,
    };
    let mut bytes = [0; PATH_LIMIT];
    let remote = RemoteIoVec { base: address as usize, len: PATH_LIMIT };
    uio::process_vm_readv(call.tid, &mut [IoSliceMut::new(&mut bytes)], &[remote])?;
    let path = CStr::from_bytes_until_nul(&bytes).map_err(|_| Errno::ENAMETOOLONG)?;

    let base = (bytes[0] != b'/').then(|| base_of(call.tid, start as i32, callers)).transpose()?;
    let base = base.as_ref().map_or(AT_FDCWD, AsFd::as_fd);
    if call.number != libc::SYS_openat {
        let how = if flags as i32 == 0 { UnlinkatFlags::NoRemoveDir } else { UnlinkatFlags::RemoveDir };
        return unistd::unlinkat(base, path, how).and_then(|()| listener.finish(call.id, 0));
    }
    let flags = OFlag::from_bits_retain(flags as i32);
    let file = fcntl::openat(base, path, flags, Mode::from_bits_truncate(mode as u32))?;
    listener.finish_with(call.id, file.as_fd(), flags.contains(OFlag::O_CLOEXEC))
}

fn base_of(tid: Pid, start: i32, callers: &mut HashMap<Pid, OwnedFd>) -> Result<OwnedFd> {
    if callers.len() > CALLER_LIMIT {
        callers.clear();
    }
    let directory = match callers.entry(tid) {
        Entry::Occupied(known) => known.into_mut(),
        Entry::Vacant(room) => room.insert(fcntl::open(&*format!("/proc/{tid}"), HANDLE, Mode::empty())?),
    };
    let name = if start == libc::AT_FDCWD { "cwd".into() } else { format!("fd/{start}") };
    fcntl::openat(&*directory, &*name, HANDLE, Mode::empty())
}
