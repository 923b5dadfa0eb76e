//! Makes a call with a caller's umask or working directory, which the supervisor's other threads must not get.

use std::{cell::Cell, sync::LazyLock};

use nix::{
    Result,
    sched::{self, CloneFlags},
    sys::stat::{self, Mode},
    unistd::Pid,
};
use syshold_sys::fs_context;

use super::caller::Caller;

thread_local! {
    static IS_PRIVATE: Cell<bool> = const { Cell::new(false) };
}

/// Gives this thread its own, unless a container's filter refuses that.
pub fn make_private() {
    IS_PRIVATE.set(sched::unshare(CloneFlags::CLONE_FS).is_ok());
}

/// Runs `work`, which may change either.
pub fn privately<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    if IS_PRIVATE.get() { work() } else { fs_context::apart(work)? }
}

pub fn with_umask<T>(umask: Mode, work: impl FnOnce() -> Result<T>) -> Result<T> {
    static SHARED: LazyLock<Result<Mode>> = LazyLock::new(|| Caller(Pid::this()).status()?.umask());
    if !IS_PRIVATE.get() && *SHARED == Ok(umask) {
        return work();
    }
    privately(|| {
        stat::umask(umask);
        work()
    })
}
