//! Keeps the handing over of a descriptor on one CPU.
//!
//! A trapped call and its reply pass one CPU straight back and forth, but handing over a descriptor wakes each side the
//! ordinary way. Where the scheduler then moves them to an idle CPU, waking that costs more than all the rest of an open.
//! Pinning costs too, so it is done only for a while after such a move has been seen.

use std::cell::Cell;

use nix::{
    sched::{self, CpuSet},
    unistd::Pid,
};

use super::caller::Caller;

const PINNED_TURNS: u32 = 255;
const THIS_THREAD: Pid = Pid::from_raw(0);

thread_local! {
    static TURNS_LEFT: Cell<u32> = const { Cell::new(0) };
}

/// The caller must go on waiting until this returns, so that it never runs with its CPUs narrowed.
pub fn on_one_cpu<T>(caller: Caller, hand_over: impl FnOnce() -> T) -> T {
    let Ok(cpu) = sched::sched_getcpu() else { return hand_over() };
    if let Some(left) = TURNS_LEFT.get().checked_sub(1) {
        TURNS_LEFT.set(left);
        let _pins: [Option<Pin>; 2] = [caller.0, THIS_THREAD].map(|thread| Pin::new(thread, cpu));
        return hand_over();
    }
    let outcome: T = hand_over();
    if sched::sched_getcpu() != Ok(cpu) {
        TURNS_LEFT.set(PINNED_TURNS);
    }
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
