//! Keeping signals inside the sandbox, where Landlock cannot (before Linux 6.12). The supervisor has the same uid.

use aya_ebpf::{macros::lsm, programs::LsmContext};

use super::pointer;
use crate::{
    kernel::{Task, errno::EPERM},
    sandbox::{Outcome, Sandbox, THREADS, hook},
};

#[lsm(hook = "task_kill")]
fn task_kill(context: LsmContext) -> i32 {
    const SEND_SIG_PRIV: u64 = 1;
    let inside = |sandbox: &mut Sandbox| {
        let is_inside: bool =
            THREADS.of(Task(pointer(&context, 0)), false).is_some_and(|target| target.heritage.sandbox == sandbox.id);
        // With credentials, the signal is a USB device's and the running thread has nothing to do with it.
        let is_the_kernels: bool = context.arg::<u64>(1) == SEND_SIG_PRIV || context.arg::<u64>(3) != 0;
        (is_inside || is_the_kernels).then_some(()).ok_or(EPERM)
    };
    hook(inside, || ())
}

/// A file's owner gets `SIGIO`, from an interrupt that belongs to nobody. So a process may name only itself.
#[inline(always)]
pub fn set_owner(sandbox: &Sandbox, command: u32, argument: u64) -> Outcome {
    const F_SETOWN: u32 = 8;
    const F_SETOWN_EX: u32 = 15;
    match command {
        F_SETOWN
            if argument as u32 == 0 || argument as u32 == (Task::ids_in(&sandbox.state.pid_namespace) >> 32) as u32 =>
        {
            Ok(())
        }
        F_SETOWN | F_SETOWN_EX => Err(EPERM),
        _ => Ok(()),
    }
}

#[lsm(hook = "file_ioctl")]
fn file_ioctl(context: LsmContext) -> i32 {
    const FIOSETOWN: u32 = 0x8901;
    const SIOCSPGRP: u32 = 0x8902;
    if matches!(context.arg(1), FIOSETOWN | SIOCSPGRP) { hook(|_| Err(EPERM), || ()) } else { 0 }
}
