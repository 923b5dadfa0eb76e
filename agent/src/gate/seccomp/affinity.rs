//! Keeps the handing over of a descriptor on one CPU.
//!
//! A trapped call and its reply pass one CPU straight back and forth, but handing over a descriptor wakes each side the
//! ordinary way. Where the scheduler then moves them to an idle CPU, waking that costs more than all the rest of an open.
//! Pinning costs too, so now and then a hand-over goes without, and pinning resumes only once such a one is the slower.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use nix::{
    sched::{self, CpuSet},
    unistd::Pid,
};

use super::caller::Caller;

const PINNED_RUN: u32 = 15;
const THIS_THREAD: Pid = Pid::from_raw(0);

thread_local! {
    static PINNED_LEFT: Cell<u32> = const { Cell::new(0) };
    /// The quickest of the last run of pinned hand-overs.
    static PINNED_TIME: Cell<Duration> = const { Cell::new(Duration::ZERO) };
}

/// The caller must go on waiting until this returns, so that it never runs with its CPUs narrowed.
pub fn on_one_cpu<T>(caller: Caller, hand_over: impl FnOnce() -> T) -> T {
    let start: Instant = Instant::now();
    let (Some(left), Ok(cpu)) = (PINNED_LEFT.get().checked_sub(1), sched::sched_getcpu()) else {
        let outcome: T = hand_over();
        PINNED_LEFT.set(if start.elapsed() > PINNED_TIME.get() { PINNED_RUN } else { 0 });
        return outcome;
    };
    let pins: [Option<Pin>; 2] = [caller.0, THIS_THREAD].map(|thread| Pin::new(thread, cpu));
    let outcome: T = hand_over();
    drop(pins);
    PINNED_LEFT.set(left);
    PINNED_TIME.set(if left + 1 == PINNED_RUN { start.elapsed() } else { start.elapsed().min(PINNED_TIME.get()) });
    outcome
}

struct Pin {
    thread: Pid,
    before: CpuSet,
}

impl Pin {
    fn new(thread: Pid, cpu: usize) -> Option<Self> {
        let before: CpuSet = sched::sched_getaffinity(thread).ok().filter(|cpus| cpus.is_set(cpu) == Ok(true))?;
        let mut one: CpuSet = CpuSet::new();
        one.set(cpu).and_then(|()| sched::sched_setaffinity(thread, &one)).ok()?;
        Some(Self { thread, before })
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        let _ = sched::sched_setaffinity(self.thread, &self.before);
    }
}
