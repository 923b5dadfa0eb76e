//! Confining and replacing a process.
//!
//! What the keeper and the command call between `fork` and `exec` neither allocates nor takes a lock.

use std::{
    ffi::{CString, c_char, c_int, c_long, c_uint},
    fs,
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd},
        unix::process::CommandExt,
    },
    process::Command,
    ptr,
};

use nix::{
    Result,
    errno::Errno,
    sys::{prctl, signal::SigSet},
    unistd::Pid,
};

const LANDLOCK_CREATE_RULESET_VERSION: c_uint = 1;
const CAPABILITY_VERSION_3: u32 = 0x2008_0522;
/// The first Landlock ABI that keeps signals inside a domain.
pub const SCOPED_SIGNALS_ABI: u32 = 6;
const LAST_SIGNAL: c_int = 64;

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

/// Takes the calling thread's privileges for good, and adds a Landlock layer.
pub fn confine(ruleset: BorrowedFd<'_>) -> Result<()> {
    // With no_new_privs an exec cannot add to the permitted set, so even uid 0 gets no capability back.
    prctl::set_no_new_privs()?;
    drop_capabilities()?;
    landlock_restrict(ruleset)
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

/// It becomes readable when the process ends.
pub fn pidfd(pid: Pid) -> Result<OwnedFd> {
    open_pidfd(pid, 0)
}

pub(crate) fn open_pidfd(pid: Pid, flags: c_uint) -> Result<OwnedFd> {
    // SAFETY: the call takes no pointer.
    Errno::result(unsafe { libc::syscall(libc::SYS_pidfd_open, pid.as_raw(), flags) }).map(adopt)
}

/// A copy of another process's descriptor.
pub fn copy_descriptor(pid: Pid, descriptor: RawFd) -> Result<OwnedFd> {
    copy_from(pidfd(pid)?.as_fd(), descriptor)
}

/// The same, from a pidfd.
pub fn copy_from(process: BorrowedFd<'_>, descriptor: RawFd) -> Result<OwnedFd> {
    // SAFETY: the call takes no pointer.
    Errno::result(unsafe { libc::syscall(libc::SYS_pidfd_getfd, process.as_raw_fd(), descriptor, 0) }).map(adopt)
}

fn adopt(descriptor: c_long) -> OwnedFd {
    // SAFETY: every caller passes a descriptor that the kernel has just made for it.
    unsafe { OwnedFd::from_raw_fd(descriptor as RawFd) }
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

/// The children of all its threads, the youngest first.
pub fn children(pid: u32) -> impl Iterator<Item = u32> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let lists: String = threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok()).collect();
    lists.split_whitespace().filter_map(|word| word.parse().ok()).collect::<Vec<u32>>().into_iter().rev()
}

pub fn descendants(pid: u32) -> Vec<u32> {
    let (mut found, mut waiting) = (Vec::new(), Vec::from_iter(children(pid)));
    while let Some(pid) = waiting.pop() {
        waiting.extend(children(pid));
        found.push(pid);
    }
    found
}
