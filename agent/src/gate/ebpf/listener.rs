//! The few calls that the hooks cannot answer, and that a seccomp listener answers in their place.

use std::{os::fd::AsFd, path::PathBuf};

use libc::{BPF_JEQ, sock_filter};
use nix::{
    errno::Errno,
    poll::{PollFd, PollFlags, PollTimeout, poll},
};
use syshold_sys::{
    arch::ACCESS,
    cbpf::{LOAD_NUMBER, finish, jump, load_low},
    notify::{Listener, Notification},
};

use crate::{
    floor::{self, Floor},
    gate::{Sink, forbidden, seccomp::Caller},
};

/// Yarn 1 reads each `.npmrc` that `access` finds above its project, whatever the variables say, and stops if it cannot.
/// So where there is a file to hide, this traps an `access` that asks only whether a file exists.
pub fn traps(floor: &Floor) -> Vec<sock_filter> {
    let traps = [
        LOAD_NUMBER,
        jump(BPF_JEQ, ACCESS.number as u32, 0, 3),
        load_low(ACCESS.path as u32 + 1),
        jump(BPF_JEQ, libc::F_OK as u32, 0, 1),
        finish(libc::SECCOMP_RET_USER_NOTIF),
    ];
    if floor.hidden().is_empty() { Vec::new() } else { traps.into() }
}

/// Returns when the sandbox has ended.
pub fn serve(listener: &Listener, floor: &Floor, sink: &Sink) {
    let has_call = || {
        let mut waiting = [PollFd::new(listener.as_fd(), PollFlags::POLLIN)];
        poll(&mut waiting, PollTimeout::NONE).is_err() || waiting[0].revents() == Some(PollFlags::POLLIN)
    };
    while has_call() {
        let Ok(call) = listener.receive() else { continue };
        let _ = match refusal(&call, floor, sink) {
            Some(errno) => listener.finish(call.id, -(errno as i64)),
            None => listener.let_through(call.id),
        };
    }
}

fn refusal(call: &Notification, floor: &Floor, sink: &Sink) -> Option<Errno> {
    if call.number == ACCESS.number {
        let path = PathBuf::from(Caller(call.tid).path(call.arguments[ACCESS.path]).ok()?);
        return floor.hidden().contains(&path).then_some(Errno::ENOENT);
    }
    let refusal = floor::named_refusal(call.number, call.arguments);
    Some(refusal.map_or(Errno::ENOSYS, |refusal| forbidden::report(refusal, call, sink)))
}
