//! The system calls that the floor refuses by name. On either back end a seccomp listener gets them, and keeps the caller
//! waiting until the supervisor has said why.

use std::sync::mpsc;

use nix::errno::Errno;
use syshold_sys::notify::Notification;

use super::{Sink, seccomp::Caller};
use crate::{
    call::{Event, Forbidden},
    floor::Refusal,
};

pub fn report(refusal: &'static Refusal, call: &Notification, sink: &Sink) -> Errno {
    if let Ok(pid) = Caller(call.tid).pid() {
        let (pid, (waiter, told)) = (pid.as_raw().cast_unsigned(), mpsc::channel());
        sink(Event::Forbidden(Forbidden { pid, what: refusal.what, reason: refusal.reason, waiter }));
        let _ = told.recv();
    }
    refusal.errno
}
