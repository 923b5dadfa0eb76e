//! The thread whose call waits: its memory, its descriptors, and what `/proc` says of it.
//!
//! A thread id can be reused once its caller is dead. Landlock keeps the gate's threads out of every process but the
//! sandbox's, so a stale id never reaches an outsider.

use std::{
    cell::{OnceCell, RefCell},
    collections::VecDeque,
    ffi::{CStr, OsString},
    io::{IoSlice, IoSliceMut},
    os::{
        fd::{AsFd, OwnedFd, RawFd},
        unix::ffi::OsStringExt,
    },
};

use bytemuck::Pod;
use nix::{
    Result,
    errno::Errno,
    fcntl::{self, AtFlags, OFlag},
    sys::{
        stat::{self, FileStat, Mode},
        uio::{self, RemoteIoVec},
    },
    unistd::Pid,
};
use rustix::buffer::spare_capacity;
use syshold_sys::{notify, process};

use super::node::{HANDLE, errno_of};
use crate::floor::container;

const PAGE: usize = 4096;
/// Most strings are shorter, and are read with one small copy.
const FIRST_READ: usize = 256;

#[derive(Clone, Copy, Debug)]
pub struct Caller(pub Pid);

/// A thread's directory in `/proc`. Most calls come from one of the last few threads.
struct ProcEntry {
    tid: Pid,
    directory: OwnedFd,
    status: Option<OwnedFd>,
    /// None inside where there can be none.
    pidfd: OnceCell<Option<OwnedFd>>,
}

const ENTRIES: usize = 8;

thread_local! {
    /// The latest first.
    static RECENT: RefCell<VecDeque<ProcEntry>> = RefCell::default();
}

/// For a thread of ours that is about to wait, of which there may be thousands.
pub fn close_entries() {
    RECENT.with_borrow_mut(VecDeque::clear);
}

impl Caller {
    pub fn read(self, address: u64, into: &mut [u8]) -> Result<()> {
        let remote: RemoteIoVec = RemoteIoVec { base: address as usize, len: into.len() };
        whole(remote.len, uio::process_vm_readv(self.0, &mut [IoSliceMut::new(into)], &[remote]))
    }

    pub fn bytes(self, address: u64, length: usize) -> Result<Vec<u8>> {
        let mut bytes: Vec<u8> = vec![0; length];
        self.read(address, &mut bytes).map(|()| bytes)
    }

    pub fn value<T: Pod>(self, address: u64) -> Result<T> {
        let mut value: T = T::zeroed();
        self.read(address, bytemuck::bytes_of_mut(&mut value)).map(|()| value)
    }

    pub fn write(self, address: u64, bytes: &[u8]) -> Result<()> {
        let remote: RemoteIoVec = RemoteIoVec { base: address as usize, len: bytes.len() };
        whole(remote.len, uio::process_vm_writev(self.0, &[IoSlice::new(bytes)], &[remote]))
    }

    /// The bytes before a NUL, or the first `limit` if there is none among them.
    pub fn string(self, address: u64, limit: usize) -> Result<Vec<u8>> {
        let mut text: Vec<u8> = Vec::new();
        while text.len() < limit {
            // Never past the end of a page: the next one may be unmapped.
            let (start, next): (usize, u64) = (text.len(), address.wrapping_add(text.len() as u64));
            let step: usize = (PAGE - next as usize % PAGE).min(if start == 0 { FIRST_READ } else { PAGE });
            text.resize(limit.min(start + step), 0);
            self.read(next, &mut text[start..])?;
            if let Some(end) = text[start..].iter().position(|&byte| byte == 0) {
                text.truncate(start + end);
                break;
            }
        }
        Ok(text)
    }

    pub fn path(self, address: u64) -> Result<OsString> {
        let path: Vec<u8> = self.string(address, libc::PATH_MAX as usize)?;
        if path.len() == libc::PATH_MAX as usize { Err(Errno::ENAMETOOLONG) } else { Ok(OsString::from_vec(path)) }
    }

    /// An `O_PATH` handle on what a descriptor names, or on the working directory for `AT_FDCWD`.
    pub fn handle(self, descriptor: RawFd) -> Result<OwnedFd> {
        if descriptor == libc::AT_FDCWD {
            return self.open("cwd", OFlag::O_PATH);
        }
        self.open(&format!("fd/{descriptor}"), OFlag::O_PATH).map_err(not_open)
    }

    /// The same for a start of a lookup. It may be the caller's very descriptor, which is quicker to get.
    pub fn start(self, descriptor: RawFd) -> Result<OwnedFd> {
        let copy = |entry: &mut ProcEntry| {
            let thread = entry.pidfd.get_or_init(|| notify::open_thread(self.0).ok());
            thread.as_ref().map(|thread| notify::copy_from(thread.as_fd(), descriptor)).transpose()
        };
        let can_copy = descriptor != libc::AT_FDCWD && container::can_copy_descriptors();
        can_copy.then(|| self.in_proc(copy).ok()?).flatten().map_or_else(|| self.handle(descriptor), Ok)
    }

    pub fn stat(self, descriptor: RawFd) -> Result<FileStat> {
        let name = format!("fd/{descriptor}");
        self.in_proc(|entry| stat::fstatat(&entry.directory, &*name, AtFlags::empty())).map_err(not_open)
    }

    /// A handle on what a descriptor names, and its flags. Another thread could swap it between the two looks.
    pub fn handle_and_flags(self, descriptor: RawFd) -> Result<(OwnedFd, OFlag)> {
        let info = Status(self.report(&format!("fdinfo/{descriptor}"), PAGE).map_err(not_open)?);
        Ok((self.handle(descriptor)?, OFlag::from_bits_retain(info.number("flags:", 8)? as i32)))
    }

    /// The caller's very descriptor, with its flags and offset shared.
    pub fn descriptor(self, descriptor: RawFd) -> Result<OwnedFd> {
        match notify::copy_thread_descriptor(self.0, descriptor) {
            Err(Errno::EINVAL) => process::copy_descriptor(self.pid()?, descriptor),
            copied => copied,
        }
    }

    /// Opens one of the thread's files in `/proc`.
    pub fn open(self, name: &str, flags: OFlag) -> Result<OwnedFd> {
        self.in_proc(|entry| fcntl::openat(&entry.directory, name, flags | OFlag::O_CLOEXEC, Mode::empty()))
    }

    fn in_proc<T>(self, look: impl Fn(&mut ProcEntry) -> Result<T>) -> Result<T> {
        RECENT.with_borrow_mut(|recent| {
            let known = recent.iter().position(|entry| entry.tid == self.0).and_then(|index| recent.remove(index));
            // An entry stays with the thread that it was opened for, and fails once another has its id.
            if let Some(Ok(found)) = known.map(|entry| look(recent.push_front_mut(entry))) {
                return Ok(found);
            }
            recent.retain(|entry| entry.tid != self.0);
            recent.truncate(ENTRIES - 1);
            let directory: OwnedFd = fcntl::open(format!("/proc/{}", self.0).as_str(), HANDLE, Mode::empty())?;
            look(recent.push_front_mut(ProcEntry { tid: self.0, directory, status: None, pidfd: OnceCell::new() }))
        })
    }

    /// Up to `limit` bytes of one of the thread's files in `/proc`, which gives all that fits in one read.
    pub fn report(self, name: &str, limit: usize) -> Result<Vec<u8>> {
        let (file, mut bytes) = (self.open(name, OFlag::O_RDONLY)?, Vec::with_capacity(limit));
        rustix::io::read(file, spare_capacity(&mut bytes)).map_err(errno_of)?;
        Ok(bytes)
    }

    pub fn status(self) -> Result<Status> {
        self.in_proc(|ProcEntry { directory, status, .. }| {
            let open = || fcntl::openat(directory, "status", OFlag::O_CLOEXEC, Mode::empty());
            let file: OwnedFd = status.take().map_or_else(open, Ok)?;
            let mut text = Vec::with_capacity(4 * PAGE);
            rustix::io::pread(status.insert(file), spare_capacity(&mut text), 0).map_err(errno_of)?;
            Ok(Status(text))
        })
    }

    pub fn pid(self) -> Result<Pid> {
        if notify::leads_process(self.0) { Ok(self.0) } else { self.status()?.pid() }
    }

    pub fn kin(self) -> Result<Kin> {
        let stat: Vec<u8> = self.report("stat", PAGE)?;
        // The name before these fields may hold any byte.
        let fields: &[u8] = stat.rsplit(|&byte| byte == b')').next().unwrap_or_default();
        let field = |index: usize| str::from_utf8(fields).ok()?.split_whitespace().nth(index)?.parse::<i32>().ok();
        let kin = || Some(Kin { parent: field(1)?, group: field(2)?, terminal: field(4)?.cast_unsigned().into() });
        kin().ok_or(Errno::ESRCH)
    }
}

fn not_open(errno: Errno) -> Errno {
    if errno == Errno::ENOENT { Errno::EBADF } else { errno }
}

fn whole(wanted: usize, copied: Result<usize>) -> Result<()> {
    if copied? == wanted { Ok(()) } else { Err(Errno::EFAULT) }
}

/// Reads many small things that lie together, as a program's arguments do, with one copy for each page.
pub struct Pages {
    caller: Caller,
    start: Option<u64>,
    bytes: Vec<u8>,
}

impl Pages {
    pub fn new(caller: Caller) -> Self {
        Self { caller, start: None, bytes: vec![0; PAGE] }
    }

    /// From an address to the end of its page.
    fn rest(&mut self, address: u64) -> Result<&[u8]> {
        let offset = address % PAGE as u64;
        if self.start.take() != Some(address - offset) {
            self.caller.read(address - offset, &mut self.bytes)?;
        }
        self.start = Some(address - offset);
        Ok(&self.bytes[offset as usize..])
    }

    pub fn word(&mut self, address: u64) -> Result<u64> {
        let caller = self.caller;
        self.rest(address)?.first_chunk().map_or_else(|| caller.value(address), |word| Ok(u64::from_ne_bytes(*word)))
    }

    /// As [`Caller::string`].
    pub fn string(&mut self, address: u64, limit: usize) -> Result<Vec<u8>> {
        let caller = self.caller;
        match CStr::from_bytes_until_nul(self.rest(address)?).map(CStr::to_bytes) {
            Ok(text) => Ok(text[..text.len().min(limit)].to_vec()),
            Err(_) => caller.string(address, limit),
        }
    }
}

pub struct Kin {
    pub parent: i32,
    pub group: i32,
    /// The device of the controlling terminal, or 0.
    pub terminal: u64,
}

/// The text of `/proc/TID/status`, or of another file of labelled lines.
pub struct Status(Vec<u8>);

impl Status {
    fn number(&self, label: &str, radix: u32) -> Result<u64> {
        let value: Option<&[u8]> =
            self.0.split(|&byte| byte == b'\n').find_map(|line| line.strip_prefix(label.as_bytes()));
        value.and_then(|value| u64::from_str_radix(str::from_utf8(value).ok()?.trim(), radix).ok()).ok_or(Errno::ESRCH)
    }

    pub fn pid(&self) -> Result<Pid> {
        self.number("Tgid:", 10).map(|pid| Pid::from_raw(pid as i32))
    }

    pub fn umask(&self) -> Result<Mode> {
        self.number("Umask:", 8).map(|mask| Mode::from_bits_truncate(mask as u32))
    }

    pub fn has_other_threads(&self) -> Result<bool> {
        Ok(self.number("Threads:", 10)? > 1)
    }

    /// The signals that the thread would take now: those sent to it, and those sent to its process.
    pub fn pending(&self) -> Result<(u64, u64)> {
        let open: u64 = !self.number("SigBlk:", 16)?;
        Ok((self.number("SigPnd:", 16)? & open, self.number("ShdPnd:", 16)? & open))
    }
}
