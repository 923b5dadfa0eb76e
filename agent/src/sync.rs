//! Locks and channels. A panic aborts the process, so a poisoned lock is never seen outside a test.

use std::{
    sync::{Mutex, MutexGuard, PoisonError, mpsc::Receiver},
    thread,
    time::{Duration, Instant},
};

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Polls for a message that is about to come. Waking an idle CPU takes longer than most verdicts, and a busy one is
/// yielded to whoever has work.
pub fn receive_soon<T>(channel: &Receiver<T>) -> Option<T> {
    const PATIENCE: Duration = Duration::from_micros(200);
    let start = Instant::now();
    while start.elapsed() < PATIENCE {
        if let Ok(message) = channel.try_recv() {
            return Some(message);
        }
        thread::yield_now();
    }
    None
}

/// A process with a gate's threads is turned away from every control socket, so tests of the two must not overlap.
#[cfg(test)]
pub mod gates {
    use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

    static RUNNING: RwLock<()> = RwLock::new(());

    pub fn admit() -> RwLockReadGuard<'static, ()> {
        RUNNING.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn exclude() -> RwLockWriteGuard<'static, ()> {
        let guard = RUNNING.write().unwrap_or_else(PoisonError::into_inner);
        while syshold_sys::mark::is_sandboxed(std::process::id()) {
            std::thread::yield_now();
        }
        guard
    }
}
