//! System calls in, events out. A gate knows no policy: it lets routine calls pass, stops the rest and does as told.
//!
//! # What is routine
//!
//! A gate remembers [`Marks`] on files and a [`Place`] for directories. Both only ever allow, so losing one costs a
//! question and nothing else. A file that the sandbox creates is its *own* and has every mark, and a directory that it
//! makes has its parent's place, unless the [`Permit`] for that call says otherwise.
//!
//! | Call | Routine when |
//! |---|---|
//! | create | the directory is disposable; or it is open and [`Watch::create`] does not match the name |
//! | write, chmod, touch | the file has that mark; or it has no link; or it has one link, in a disposable directory |
//! | delete | the file has that mark, or its directory is disposable |
//! | rename | both directories are disposable; or an own file, not a directory, has that mark, and creating the new name and deleting the victim are routine |
//! | link | writing the source and creating the new name are routine |
//! | exec | the program has a path and [`Watch::exec`] matches none of its names |
//! | open to read | it is not code that an interpreter loads, and [`Watch::secrets`] does not match the name of an older file |
//! | connect, send | an earlier [`Permit::repeat`] covers the address for this image |
//!
//! Marks on a file that is not the sandbox's own hold only for the image that they were given to. They and all
//! places are forgotten when the supervisor allows a directory to be renamed.

pub mod ebpf;
pub mod seccomp;

use std::{os::fd::BorrowedFd, sync::Arc};

pub use crate::released::gate::*;

/// Where a gate sends its events, in order, from any thread. It never blocks for long.
pub type Sink = Arc<dyn Fn(Event) + Send + Sync>;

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
}
