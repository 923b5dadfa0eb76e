//! For tests: what the kernel's own engine makes of a seccomp filter.

use std::{ffi::c_long, panic, thread};

use nix::{Result, errno::Errno, sys::prctl};

use crate::{
    cbpf::{finish, jump, load_low},
    process::install_filter,
};

/// What a seccomp filter makes of a call, by the kernel's own filter engine. A call that it allows gets `passed`.
///
/// The call itself never runs: an older filter fails it, and of two errnos the newer filter's wins.
pub fn try_filter(filter: &[libc::sock_filter], number: c_long, arguments: [u64; 6], passed: Errno) -> Result<Errno> {
    let [a, b, c, _, e, f] = arguments;
    // In place of the fourth argument, it tells the call that is tried from the thread's own.
    const TAG: u32 = 0x5eed;
    let backstop = [
        load_low(3),
        jump(libc::BPF_JEQ, TAG, 0, 1),
        finish(libc::SECCOMP_RET_ERRNO | passed as u32),
        finish(libc::SECCOMP_RET_ALLOW),
    ];
    under_filters(&[&backstop, filter], || {
        // SAFETY: the backstop returns an errno before any argument is used.
        unsafe { libc::syscall(number, a, b, c, u64::from(TAG), e, f) };
        Errno::last()
    })
}

/// Runs `work` on a new thread that is under these filters.
pub fn under_filters<T: Send>(filters: &[&[libc::sock_filter]], work: impl FnOnce() -> T + Send) -> Result<T> {
    let filtered = || {
        prctl::set_no_new_privs()?;
        filters.iter().try_for_each(|filter| install_filter(filter)).map(|()| work())
    };
    thread::scope(|scope| scope.spawn(filtered).join().unwrap_or_else(|panic| panic::resume_unwind(panic)))
}

/// `getpid` through the 32-bit entry point.
#[cfg(target_arch = "x86_64")]
pub fn getpid_32() -> i32 {
    const GETPID_32: i32 = 20;
    let result: i32;
    // SAFETY: the call takes no argument, and every register that this entry point may change is named.
    unsafe {
        std::arch::asm!("int 0x80", inlateout("eax") GETPID_32 => result, out("r8") _, out("r9") _, out("r10") _, out("r11") _);
    }
    result
}
