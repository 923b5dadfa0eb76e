//! Gives each long job a core of its own. Emulated guests that share one are slower in sum, and their tools time out.

use std::{
    sync::{Condvar, Mutex},
    thread,
};

static QUEUE: Queue = Queue::new();

/// Runs a job once a core is free, in the order of asking. A job must not wait for another.
pub fn with_one<T>(job: impl FnOnce() -> T) -> T {
    QUEUE.run(thread::available_parallelism().map_or(1, usize::from), job)
}

struct Queue {
    counts: Mutex<Counts>,
    changed: Condvar,
}

struct Counts {
    asked: usize,
    ended: usize,
}

/// Frees its core even if the job panics.
struct Running<'a>(&'a Queue);

impl Queue {
    const fn new() -> Self {
        Self { counts: Mutex::new(Counts { asked: 0, ended: 0 }), changed: Condvar::new() }
    }

    fn run<T>(&self, cores: usize, job: impl FnOnce() -> T) -> T {
        let mut counts = self.counts.lock().expect("nothing panics under this lock");
        counts.asked += 1;
        let ticket = counts.asked;
        drop(self.changed.wait_while(counts, |counts| ticket > counts.ended + cores));
        let _running = Running(self);
        job()
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.0.counts.lock().expect("nothing panics under this lock").ended += 1;
        self.0.changed.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{
        Barrier,
        atomic::{AtomicUsize, Ordering::SeqCst},
    };

    use super::*;

    #[test]
    fn as_many_jobs_run_at_once_as_there_are_cores() {
        let (queue, pair, running) = (Queue::new(), Barrier::new(2), AtomicUsize::new(0));
        let job = || {
            let now = running.fetch_add(1, SeqCst) + 1;
            pair.wait();
            thread::sleep(std::time::Duration::from_millis(10));
            running.fetch_sub(1, SeqCst);
            now
        };
        let most = thread::scope(|threads| {
            let jobs = [(); 8].map(|()| threads.spawn(|| queue.run(2, job)));
            jobs.into_iter().map(|job| job.join().unwrap()).max()
        });
        assert_eq!(most, Some(2));
    }
}
