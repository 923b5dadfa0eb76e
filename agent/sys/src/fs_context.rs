//! A umask and a working directory of one's own, where `unshare` is refused.

use std::{
    ffi::{c_int, c_void},
    num::NonZero,
    panic::{self, AssertUnwindSafe},
};

use nix::{
    Result,
    errno::Errno,
    sys::mman::{self, MapFlags, ProtFlags},
};

const STACK: NonZero<usize> = NonZero::new(512 * 1024).unwrap();
const GUARD: usize = 64 * 1024;
/// A thread in all but `CLONE_FS`, and its maker sleeps until it has ended.
const FLAGS: c_int = libc::CLONE_VM
    | libc::CLONE_FILES
    | libc::CLONE_SIGHAND
    | libc::CLONE_THREAD
    | libc::CLONE_SYSVSEM
    | libc::CLONE_VFORK;

/// Runs `work` with a copy of this thread's umask and working directory, which it may change.
pub fn apart<T>(work: impl FnOnce() -> T) -> Result<T> {
    extern "C" fn start(task: *mut c_void) -> c_int {
        // SAFETY: this is the pointer given below, and its owner sleeps.
        (unsafe { &mut *task.cast::<&mut dyn FnMut()>() })();
        0
    }
    let (mut work, mut outcome) = (Some(work), None);
    let mut task: &mut dyn FnMut() =
        &mut || outcome = work.take().map(|work| panic::catch_unwind(AssertUnwindSafe(work)));
    let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
    // SAFETY: the mapping is new, and is gone only after the thread that runs on it. That thread uses this one's
    // thread-local storage, which is sound since this one sleeps in `clone` meanwhile: it is a change of stack.
    unsafe {
        let stack = mman::mmap_anonymous(None, STACK, access, MapFlags::MAP_PRIVATE | MapFlags::MAP_STACK)?;
        let top = stack.as_ptr().byte_add(STACK.get());
        let ran = mman::mprotect(stack, GUARD, ProtFlags::PROT_NONE)
            .and_then(|()| Errno::result(libc::clone(start, top, FLAGS, (&raw mut task).cast())));
        mman::munmap(stack, STACK.get()).and(ran)?;
    }
    outcome.map(|outcome| outcome.unwrap_or_else(|cause| panic::resume_unwind(cause))).ok_or(Errno::EINTR)
}

#[cfg(test)]
mod tests {
    use std::env;

    use super::*;

    #[test]
    fn a_change_of_directory_stays_apart() {
        let before = env::current_dir().unwrap();
        let inside = apart(|| env::set_current_dir("/proc").and_then(|()| env::current_dir()));
        assert_eq!(inside.unwrap().unwrap().as_os_str(), "/proc");
        assert_eq!(env::current_dir().unwrap(), before);
    }
}
