//! System calls in, events out. A gate knows no policy: it lets routine calls pass, stops the rest and does as told.
//!
//! [`syshold_abi::routine`] says which calls on files and programs are routine. A connect or a send is routine where an
//! earlier verdict said that it may be repeated.
//!
//! Marks on a file that is not the sandbox's own hold only for the image that they were given to. They and all
//! places are forgotten when a directory moves: on seccomp, any whose rename the supervisor allows; on eBPF, one that
//! the sandbox has used a path through, whoever moves it. [`syshold_abi::steps`] says what is forgotten when a step begins.

mod code;
pub mod ebpf;
mod forbidden;
mod loopback;
pub mod seccomp;
mod stderr;

use std::{
    ops::RangeInclusive,
    os::fd::{BorrowedFd, OwnedFd, RawFd},
    sync::Arc,
};

pub(crate) use loopback::has_socket;
pub(crate) use stderr::{Captured, tell_caller};

use crate::floor::Running;
pub use crate::released::gate::*;

const PTY_MAJORS: RangeInclusive<u64> = 136..=143;

/// Where a gate sends its events, in order, from any thread. It never blocks for long.
pub type Sink = Arc<dyn Fn(Event) + Send + Sync>;

fn copy_descriptor(pid: u32, descriptor: RawFd) -> Option<OwnedFd> {
    syshold_sys::process::copy_descriptor(nix::unistd::Pid::from_raw(pid.cast_signed()), descriptor).ok()
}

/// What a gate remembers of a sandbox's files. Any thread may use it, also after [`Gate::kill`].
pub(crate) trait Tracker: Send + Sync {
    /// Whether the sandbox made the file, and nobody outside has written it since.
    fn is_own(&self, file: BorrowedFd<'_>) -> bool;

    /// Whether the sandbox is known to have been the last to write the file.
    fn is_undisturbed(&self, file: BorrowedFd<'_>) -> bool;

    /// Has the gate report the next change to each file, as it does after [`Event::Step`].
    fn begin_step(&self);

    /// Drops every mark and place. The sandbox's own files stay its own.
    fn forget(&self);

    /// Whether a repeat of a TCP connect ends when anybody on this host listens on its port.
    fn sees_listens(&self) -> bool;

    /// Lets only this host reach the caller's TCP socket with this inode number, and says whether that worked.
    fn pin_to_loopback(&self, caller: Actor, socket: u64) -> bool;
}

/// A sandbox that has started.
pub(crate) struct Started {
    pub gate: Box<dyn Gate>,
    pub tracker: Arc<dyn Tracker>,
    pub command: Running,
}

/// The supervisor's handle on one running sandbox. Dropping it kills whatever is left there.
pub trait Gate {
    /// Ends a call's wait. Each call is answered once; an answer to a caller that has gone is dropped.
    fn answer(&mut self, call: CallId, verdict: Verdict);

    /// Says that the answer will be slow, so that the caller waits without using a CPU and without a deadline.
    fn park(&mut self, call: CallId);

    /// False once the caller has died or given up the call.
    fn is_waiting(&self, call: CallId) -> bool;

    /// Whether the file that this descriptor names is the sandbox's own. Still answers after [`Gate::kill`].
    fn is_own(&self, file: BorrowedFd<'_>) -> bool;

    /// Kills every process in the sandbox, and returns once they are gone and their events are in the sink.
    fn kill(&mut self);

    /// Whether the memory limit killed a process. Asked after [`Gate::kill`].
    fn ran_out_of_memory(&self) -> bool;

    /// The stderr of one of the sandbox's processes, where that is a socket and so cannot be opened anew.
    fn copy_stderr(&self, pid: u32) -> Option<OwnedFd> {
        copy_descriptor(pid, libc::STDERR_FILENO)
    }
}
