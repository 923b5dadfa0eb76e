//! The seccomp listener, and the calls that its gate makes for a caller and that nix does not wrap.

use std::{
    ffi::{c_int, c_long},
    os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd},
    ptr,
};

use nix::{
    Result,
    errno::Errno,
    sys::signal::{self, SaFlags, SigAction, SigHandler, SigSet, Signal},
    unistd::Pid,
};

use crate::process;
pub use crate::process::copy_from;

const SYNC_WAKE_UP: u64 = 1;
const F_SETSIG: c_int = 10;

/// A trapped call, whose thread waits until it is answered or killed.
#[derive(Clone, Copy, Debug)]
pub struct Notification {
    pub id: u64,
    pub tid: Pid,
    pub number: c_long,
    pub arguments: [u64; 6],
}

#[derive(Debug)]
pub struct Listener(OwnedFd);

impl Listener {
    pub fn new(descriptor: OwnedFd) -> Self {
        // Since Linux 6.6 a caller and the gate can hand one CPU back and forth. Older kernels are only slower.
        // SAFETY: this request takes its argument by value.
        unsafe { libc::ioctl(descriptor.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SYNC_WAKE_UP) };
        Self(descriptor)
    }

    pub fn receive(&self) -> Result<Notification> {
        let data = libc::seccomp_data { nr: 0, arch: 0, instruction_pointer: 0, args: [0; 6] };
        let mut call = libc::seccomp_notif { id: 0, pid: 0, flags: 0, data };
        // SAFETY: the request writes one structure of this type.
        Errno::result(unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call) })?;
        let tid: Pid = Pid::from_raw(call.pid.cast_signed());
        Ok(Notification { id: call.id, tid, number: call.data.nr.into(), arguments: call.data.args })
    }

    pub fn is_waiting(&self, id: u64) -> bool {
        self.request(libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &id).is_ok()
    }

    /// Ends the call with this return value, which is a negated errno for a failure.
    pub fn finish(&self, id: u64, val: i64) -> Result<()> {
        self.request(libc::SECCOMP_IOCTL_NOTIF_SEND, &libc::seccomp_notif_resp { id, val, error: 0, flags: 0 })
            .map(drop)
    }

    /// Has the kernel make the call, with whatever the caller's memory and descriptors hold by then.
    pub fn let_through(&self, id: u64) -> Result<()> {
        let flags: u32 = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32;
        self.request(libc::SECCOMP_IOCTL_NOTIF_SEND, &libc::seccomp_notif_resp { id, val: 0, error: 0, flags })
            .map(drop)
    }

    /// Copies a descriptor into the caller, which goes on waiting, and gives its number there.
    pub fn install(&self, id: u64, file: BorrowedFd<'_>, close_on_exec: bool) -> Result<RawFd> {
        self.add_descriptor(id, file, close_on_exec, 0)
    }

    /// Ends the call with a copy of a descriptor. It is only for the benchmark's minimal gate, since the caller goes
    /// on while our copy can still keep a lock held or a program busy.
    pub fn finish_with(&self, id: u64, file: BorrowedFd<'_>, close_on_exec: bool) -> Result<()> {
        self.add_descriptor(id, file, close_on_exec, libc::SECCOMP_ADDFD_FLAG_SEND as u32).map(drop)
    }

    fn add_descriptor(&self, id: u64, file: BorrowedFd<'_>, close_on_exec: bool, flags: u32) -> Result<RawFd> {
        let newfd_flags: u32 = if close_on_exec { libc::O_CLOEXEC as u32 } else { 0 };
        let srcfd: u32 = file.as_raw_fd().cast_unsigned();
        let addition = libc::seccomp_notif_addfd { id, flags, srcfd, newfd: 0, newfd_flags };
        self.request(libc::SECCOMP_IOCTL_NOTIF_ADDFD, &addition)
    }

    /// Returns once the caller has woken and gone back to waiting. It is offered a descriptor that it cannot take.
    pub fn rouse(&self, id: u64) {
        let (flags, srcfd): (u32, u32) = (libc::SECCOMP_ADDFD_FLAG_SETFD as u32, self.0.as_raw_fd().cast_unsigned());
        // No limit on descriptors can be this high.
        let addition = libc::seccomp_notif_addfd { id, flags, srcfd, newfd: i32::MAX as u32, newfd_flags: 0 };
        let _ = self.request(libc::SECCOMP_IOCTL_NOTIF_ADDFD, &addition);
    }

    fn request<T>(&self, request: libc::Ioctl, argument: &T) -> Result<c_int> {
        loop {
            // SAFETY: each caller passes the structure that its request reads, and none of these requests writes.
            match Errno::result(unsafe { libc::ioctl(self.0.as_raw_fd(), request, ptr::from_ref(argument)) }) {
                Err(Errno::EINTR) => {}
                result => return result,
            }
        }
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Whether this kernel has user notification with waits that only a fatal signal ends.
pub fn has_killable_waits() -> bool {
    let flags: libc::c_ulong = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
    // SAFETY: the kernel checks the flags, then fails to read the null program.
    let result: c_long = unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, 0usize) };
    Errno::result(result) == Err(Errno::EFAULT)
}

/// Has `signal` do nothing but make a blocking call fail with `EINTR`.
pub fn interrupt_on(signal: Signal) -> Result<()> {
    extern "C" fn nothing(_: c_int) {}
    let action: SigAction = SigAction::new(SigHandler::Handler(nothing), SaFlags::empty(), SigSet::empty());
    // SAFETY: the handler does nothing.
    unsafe { signal::sigaction(signal, &action) }.map(drop)
}

/// The soft and hard `RLIMIT_RTTIME` of a thread's process, before they are set to `new`.
pub fn realtime_limit(tid: Pid, new: Option<[u64; 2]>) -> Result<[u64; 2]> {
    let mut old: [u64; 2] = [0; 2];
    let new: *const u64 = new.as_ref().map_or(ptr::null(), |limits| limits.as_ptr());
    // SAFETY: both pointers are null or lead to two 64-bit words, which is a `struct rlimit64`.
    Errno::result(unsafe { libc::syscall(libc::SYS_prlimit64, tid.as_raw(), libc::RLIMIT_RTTIME, new, &mut old) })?;
    Ok(old)
}

/// A pidfd that names one thread, which takes Linux 6.9.
pub fn open_thread(tid: Pid) -> Result<OwnedFd> {
    process::open_pidfd(tid, libc::PIDFD_THREAD)
}

pub fn copy_thread_descriptor(tid: Pid, descriptor: RawFd) -> Result<OwnedFd> {
    copy_from(open_thread(tid)?.as_fd(), descriptor)
}

/// Whether anybody has this file open for writing. `file` is open for reading, and must be closed at once.
pub fn has_writer(file: OwnedFd) -> Result<bool> {
    lease_is_refused(file.as_fd())
}

/// As [`has_writer`], for a descriptor that stays open.
pub fn has_writer_through(file: BorrowedFd<'_>) -> Result<bool> {
    if lease_is_refused(file)? {
        return Ok(true);
    }
    // SAFETY: the call takes no pointer.
    Errno::result(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, libc::F_UNLCK) }).map(|_| false)
}

fn lease_is_refused(file: BorrowedFd<'_>) -> Result<bool> {
    // A writer that comes before its end breaks the lease, and the default signal for that would kill us.
    // SAFETY: the call takes no pointer.
    Errno::result(unsafe { libc::fcntl(file.as_raw_fd(), F_SETSIG, libc::SIGWINCH) })?;
    // SAFETY: the call takes no pointer.
    match Errno::result(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, libc::F_RDLCK) }) {
        Err(Errno::EAGAIN) => Ok(true),
        leased => leased.map(|_| false),
    }
}

/// The N of the `/dev/pts/N` that belongs to this master.
pub fn pty_number(master: BorrowedFd<'_>) -> Result<u32> {
    let mut number: u32 = 0;
    // SAFETY: the request writes one unsigned int.
    Errno::result(unsafe { libc::ioctl(master.as_raw_fd(), libc::TIOCGPTN, &mut number) }).map(|_| number)
}

/// Whether this is the first thread of a process that we may signal. No signal is sent.
pub fn leads_process(tid: Pid) -> bool {
    // SAFETY: the call takes no pointer.
    unsafe { libc::syscall(libc::SYS_tgkill, tid.as_raw(), tid.as_raw(), 0) == 0 }
}

pub fn signal_thread(pid: Pid, tid: Pid, signal: Signal) -> Result<()> {
    // SAFETY: the call takes no pointer.
    Errno::result(unsafe { libc::syscall(libc::SYS_tgkill, pid.as_raw(), tid.as_raw(), signal as c_int) }).map(drop)
}
