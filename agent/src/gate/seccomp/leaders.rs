//! How many threads receive calls. One is quickest for a single caller, since the kernel wakes all that wait. Callers that
//! overlap need one each.

use std::{
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    thread,
};

/// Past this, waking the idle ones costs each call more than its wait would.
const MOST: usize = 8;
/// One call in so many is a sample.
const SAMPLING: u64 = 8;

#[derive(Default)]
pub struct Demand {
    samples: AtomicUsize,
    /// The sum, over the samples, of the calls that were under way or waiting.
    calls: AtomicUsize,
}

impl Demand {
    /// `count` gives the number of calls that there are now.
    pub fn sample(&self, call: u64, count: impl FnOnce() -> usize) {
        if call.is_multiple_of(SAMPLING) {
            self.samples.fetch_add(1, Relaxed);
            self.calls.fetch_add(count(), Relaxed);
        }
    }

    /// The threads that the calls since the last time would have needed. None if too few came to tell.
    pub fn take(&self, most: impl FnOnce() -> usize) -> Option<usize> {
        let (samples, calls) = (self.samples.swap(0, Relaxed), self.calls.swap(0, Relaxed));
        // Rounded up from a quarter.
        (samples >= 4).then(|| ((4 * calls + 3 * samples) / (4 * samples)).clamp(1, most()))
    }
}

pub fn most() -> usize {
    thread::available_parallelism().map_or(1, |cpus| cpus.get().min(MOST))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wanted(counts: &[usize], most: usize) -> Option<usize> {
        let demand = Demand::default();
        counts.iter().for_each(|&count| demand.sample(0, || count));
        demand.take(|| most)
    }

    #[test]
    fn overlapping_callers_get_more_threads_and_a_lone_one_gets_one() {
        assert_eq!(wanted(&[1, 1, 1, 1, 2], 8), Some(1));
        assert_eq!(wanted(&[1, 2, 1, 1], 8), Some(2));
        assert_eq!([wanted(&[3; 4], 8), wanted(&[3; 4], 2), wanted(&[3], 8)], [Some(3), Some(2), None]);
    }
}
