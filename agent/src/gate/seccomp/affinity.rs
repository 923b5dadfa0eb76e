//! Keeps the handing over of a descriptor on one CPU.
//!
//! A trapped call and its reply pass one CPU straight back and forth, but handing over a descriptor wakes each side the
//! ordinary way. Where the scheduler then moves them to an idle CPU, waking that can cost more than all the rest of an open.
//! On other hosts pinning costs more than it saves, so both ways are timed now and then, and the quicker is used.

use std::{
    cell::RefCell,
    time::{Duration, Instant},
};

use nix::{
    sched::{self, CpuSet},
    unistd::Pid,
};

/// Of so many hand-overs, the first are a trial of each way.
const ROUND: usize = 512;
const TRIAL: usize = 9;
const THIS_THREAD: Pid = Pid::from_raw(0);

thread_local! {
    static TRIALS: RefCell<Trials> = RefCell::default();
}

#[derive(Default)]
struct Trials {
    turn: usize,
    /// Unpinned, and pinned. Each is sorted once it is whole.
    times: [[Duration; TRIAL]; 2],
}

impl Trials {
    fn pins(&self) -> bool {
        let [free, pinned] = self.times.map(|times| times[TRIAL / 2]);
        if self.turn < 2 * TRIAL { self.turn >= TRIAL } else { pinned < free }
    }

    fn note(&mut self, time: Duration) {
        if let Some(times) = self.times.get_mut(self.turn / TRIAL) {
            times[self.turn % TRIAL] = time;
            if self.turn % TRIAL == TRIAL - 1 {
                times.sort();
            }
        }
        self.turn = (self.turn + 1) % ROUND;
    }
}

/// The caller must go on waiting until this returns, so that it never runs with its CPUs narrowed.
pub fn on_one_cpu<T>(caller: Pid, hand_over: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    let cpu = TRIALS.with_borrow(Trials::pins).then(sched::sched_getcpu).and_then(Result::ok);
    let pins = cpu.map(|cpu| [caller, THIS_THREAD].map(|thread| Pin::new(thread, cpu)));
    let outcome = hand_over();
    drop(pins);
    TRIALS.with_borrow_mut(|trials| trials.note(start.elapsed()));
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_way_with_the_lower_median_is_used_until_the_next_trial() {
        let mut trials = Trials::default();
        for (costs, expected) in [([10, 20], TRIAL), ([30, 20], ROUND - TRIAL)] {
            let pinned = (0..ROUND).filter(|turn| {
                let pins = trials.pins();
                // One stall in each trial.
                trials.note(Duration::from_micros(if turn % TRIAL == 0 { 5000 } else { costs[usize::from(pins)] }));
                pins
            });
            assert_eq!(pinned.count(), expected);
        }
    }
}
