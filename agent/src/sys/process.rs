//! Forking, confining and replacing a process.
//!
//! What the keeper and the command call between `fork` and `exec` neither allocates nor takes a lock.

use std::{
    ffi::{CString, OsStr, c_char, c_int, c_long, c_uint},
    os::{
        fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd},
        unix::process::CommandExt,
    },
    panic::{self, AssertUnwindSafe},
    process::Command,
    ptr,
};

use nix::{
    Result,
    errno::Errno,
    sys::signal::SigSet,
    unistd::{self, ForkResult, Pid},
};

const LANDLOCK_CREATE_RULESET_VERSION: c_uint = 1;
const CAPABILITY_VERSION_3: u32 = 0x2008_0522;
const LAST_SIGNAL: c_int = 64;

/// Runs `child` in a new process, which exits when it returns. Other threads do not exist there and their locks stay
/// taken, so `child` must neither allocate nor print.
pub fn fork(child: impl FnOnce()) -> Result<Pid> {
    // SAFETY: the child runs only `child`, under the terms above, and never returns into the caller's frames.
    match unsafe { unistd::fork() }? {
        ForkResult::Parent { child } => Ok(child),
        ForkResult::Child => {
            let _ = panic::catch_unwind(AssertUnwindSafe(child));
            // SAFETY: `_exit` runs no destructor and no exit handler of the parent's.
            unsafe { libc::_exit(libc::EXIT_FAILURE) }
        }
    }
}

/// In a child of [`fork`], closes every descriptor but `keep`. The caller must not use or drop the others' owners.
pub fn close_all_but<const N: usize>(mut keep: [RawFd; N]) -> Result<()> {
    keep.sort_unstable();
    let mut first: c_uint = 0;
    for end in keep.into_iter().map(RawFd::cast_unsigned).chain([c_uint::MAX]) {
        if first < end {
            // SAFETY: the owners of these descriptors are in frames to which a child of `fork` never returns.
            Errno::result(unsafe { libc::syscall(libc::SYS_close_range, first, end - 1, 0) })?;
        }
        first = end.saturating_add(1);
    }
    Ok(())
}

/// Has `exec` close every descriptor above stdio.
pub fn close_all_on_exec() -> Result<()> {
    // SAFETY: only a flag changes.
    Errno::result(unsafe { libc::syscall(libc::SYS_close_range, 3, c_uint::MAX, libc::CLOSE_RANGE_CLOEXEC) }).map(drop)
}

/// Gives every signal its default disposition, the real-time ones that nix cannot name too.
pub fn reset_signals() {
    for signal in 1..=LAST_SIGNAL {
        // SAFETY: no handler is installed. The call fails for the signals that cannot be changed, as it should.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
}

/// Reaps one child and gives its raw wait status; `None` if `block` is false and none has ended. nix would lose a child
/// that a real-time signal killed.
pub fn reap(block: bool) -> Result<Option<(Pid, c_int)>> {
    let mut status: c_int = 0;
    let flags: c_int = libc::__WALL | if block { 0 } else { libc::WNOHANG };
    // SAFETY: `status` is valid for the write.
    let pid: libc::pid_t = Errno::result(unsafe { libc::waitpid(-1, &mut status, flags) })?;
    Ok((pid != 0).then(|| (Pid::from_raw(pid), status)))
}

/// Empties the calling thread's effective, permitted and inheritable sets, and with them the ambient one.
pub fn drop_capabilities() -> Result<()> {
    let header: [u32; 2] = [CAPABILITY_VERSION_3, 0];
    let sets: [u32; 6] = [0; 6];
    // SAFETY: the arrays have the layout of a header and of the two data structures that version 3 reads.
    Errno::result(unsafe { libc::syscall(libc::SYS_capset, header.as_ptr(), sets.as_ptr()) }).map(drop)
}

pub fn landlock_abi() -> Result<u32> {
    // SAFETY: with this flag the kernel reads no memory.
    let abi: c_long =
        unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0, 0, LANDLOCK_CREATE_RULESET_VERSION) };
    Errno::result(abi).map(|abi| abi as u32)
}

/// Adds a Landlock layer to the calling thread.
pub fn landlock_restrict(ruleset: BorrowedFd<'_>) -> Result<()> {
    // SAFETY: the call takes no pointer.
    Errno::result(unsafe { libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0) }).map(drop)
}

/// Adds a seccomp filter to the calling thread.
pub fn install_filter(program: &[libc::sock_filter]) -> Result<()> {
    seccomp(program, 0).map(drop)
}

/// Adds a filter that notifies, and returns its listener. Once a notification is received, only a fatal signal
/// interrupts the caller.
pub fn install_traps(program: &[libc::sock_filter]) -> Result<OwnedFd> {
    seccomp(program, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV).map(adopt)
}

fn seccomp(program: &[libc::sock_filter], flags: libc::c_ulong) -> Result<c_long> {
    let len: u16 = program.len().try_into().map_err(|_| Errno::E2BIG)?;
    let program = libc::sock_fprog { len, filter: program.as_ptr().cast_mut() };
    // SAFETY: `program` describes a live slice, which the kernel copies and does not change.
    Errno::result(unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program) })
}

/// A copy of another process's descriptor.
pub fn copy_descriptor(pid: Pid, descriptor: RawFd) -> Result<OwnedFd> {
    // SAFETY: the call takes no pointer.
    let process: OwnedFd = Errno::result(unsafe { libc::syscall(libc::SYS_pidfd_open, pid.as_raw(), 0) }).map(adopt)?;
    // SAFETY: the call takes no pointer.
    Errno::result(unsafe { libc::syscall(libc::SYS_pidfd_getfd, process.as_raw_fd(), descriptor, 0) }).map(adopt)
}

fn adopt(descriptor: c_long) -> OwnedFd {
    // SAFETY: every caller passes a descriptor that the kernel has just made for it.
    unsafe { OwnedFd::from_raw_fd(descriptor as RawFd) }
}

/// Sets an environment variable. No other thread may be using the environment.
pub fn set_variable(name: &str, value: &OsStr) {
    // SAFETY: the one caller runs at start-up, before the supervisor has threads.
    unsafe { std::env::set_var(name, value) }
}

/// Keeps the signals that the supervisor blocks from staying blocked in a command that it runs.
pub fn with_no_signal_blocked(command: &mut Command) -> &mut Command {
    // SAFETY: setting the mask is async-signal-safe.
    unsafe { command.pre_exec(|| Ok(SigSet::empty().thread_set_mask()?)) }
}

/// The arguments of an `exec`, laid out before the fork.
pub struct Image<'a> {
    argv: Vec<*const c_char>,
    env: Vec<*const c_char>,
    path: &'a CString,
}

impl<'a> Image<'a> {
    pub fn new(path: &'a CString, argv: &'a [CString], env: &'a [CString]) -> Self {
        let pointers = |texts: &[CString]| texts.iter().map(|text| text.as_ptr()).chain([ptr::null()]).collect();
        Self { argv: pointers(argv), env: pointers(env), path }
    }

    /// Returns only on failure. As in a shell, a file with no known format is run by `/bin/sh`.
    pub fn exec(&self) -> Errno {
        // SAFETY: both arrays end with a null pointer, and the strings that they point to outlive `self`.
        unsafe { libc::execvpe(self.path.as_ptr(), self.argv.as_ptr(), self.env.as_ptr()) };
        Errno::last()
    }
}

/// Makes a call that a seccomp filter is known to answer, so that the kernel never acts on it.
#[cfg(test)]
pub fn filtered_call(number: c_long, [a, b, c, d]: [u64; 4]) -> Errno {
    // SAFETY: the caller's filter returns an errno before any argument is used.
    unsafe { libc::syscall(number, a, b, c, d) };
    Errno::last()
}

/// `getpid` through the 32-bit entry point.
#[cfg(test)]
pub fn getpid_32() -> i32 {
    const GETPID_32: i32 = 20;
    let result: i32;
    // SAFETY: the call takes no argument, and every register that this entry point may change is named.
    unsafe {
        std::arch::asm!("int 0x80", inlateout("eax") GETPID_32 => result, out("r8") _, out("r9") _, out("r10") _, out("r11") _);
    }
    result
}
