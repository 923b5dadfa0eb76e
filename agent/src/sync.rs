//! Locks. A panic aborts the process, so a poisoned lock is never seen outside a test.

use std::sync::{Mutex, MutexGuard, PoisonError};

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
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
