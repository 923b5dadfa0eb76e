//! The stderr of a refused process. An agent captures that of the commands it runs, and never sees ours.

use std::{
    fs::{self, File, Metadata},
    io::{self, Write},
    os::{
        fd::AsRawFd,
        unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt},
    },
};

use nix::{
    fcntl::OFlag,
    sys::{
        socket::{self, MsgFlags},
        stat::{self, FileStat},
    },
    unistd::Pid,
};

use super::{Gate, seccomp::Caller};
use crate::call::Request;

/// Writes a line there. It never blocks.
pub fn tell_caller(gate: &dyn Gate, request: &Request, line: &str) {
    Captured::of_caller(gate, request).into_iter().for_each(|stderr| stderr.say(line));
}

/// A pipe, a socket or a pty that the process itself could write to.
pub struct Captured(File);

impl Captured {
    /// Only while the call waits is the pid sure to be its caller's.
    pub fn of_caller(gate: &dyn Gate, request: &Request) -> Option<Self> {
        Self::of(gate, request.actor.pid).filter(|_| gate.is_waiting(request.id))
    }

    /// The same for all the processes that share it.
    pub fn inode(&self) -> u64 {
        self.0.metadata().map_or(0, |stream| stream.ino())
    }

    /// None if it is our own stderr, or a file, where a line of ours could spoil somebody's output.
    pub fn of(gate: &dyn Gate, pid: u32) -> Option<Self> {
        let (handle, mode) = Caller(Pid::from_raw(pid.cast_signed())).handle_and_flags(libc::STDERR_FILENO).ok()?;
        let stream = File::from(handle);
        let (theirs, ours): (Metadata, FileStat) = (stream.metadata().ok()?, stat::fstat(io::stderr()).ok()?);
        if (theirs.dev(), theirs.ino()) == (ours.st_dev, ours.st_ino) || mode & OFlag::O_ACCMODE == OFlag::O_RDONLY {
            None
        } else if theirs.file_type().is_fifo() || is_anothers_pty(&theirs) {
            // Opened afresh, since making a copy non-blocking would do the same to the process's own descriptor.
            let path: String = format!("/proc/self/fd/{}", stream.as_raw_fd());
            File::options().write(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path).ok().map(Self)
        } else if theirs.file_type().is_socket() {
            let copy = File::from(gate.copy_stderr(pid)?);
            copy.metadata().ok()?.file_type().is_socket().then_some(Self(copy))
        } else {
            None
        }
    }

    /// What does not fit is dropped.
    pub fn say(mut self, line: &str) {
        let line: String = format!("{line}\n");
        let flags: MsgFlags = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL;
        if socket::send(self.0.as_raw_fd(), line.as_bytes(), flags) == Err(nix::Error::ENOTSOCK) {
            let _ = self.0.write(line.as_bytes());
        }
    }
}

/// Some agents run each command on a pty of its own. The one that we relay to the user shows our lines anyway.
fn is_anothers_pty(stream: &Metadata) -> bool {
    let index = format!("tty-index:\t{}\n", stat::minor(stream.rdev()));
    let is_master = |entry: fs::DirEntry| fs::read_to_string(entry.path()).is_ok_and(|info| info.contains(&index));
    stream.file_type().is_char_device()
        && super::PTY_MAJORS.contains(&stat::major(stream.rdev()))
        && !fs::read_dir("/proc/self/fdinfo").into_iter().flatten().flatten().any(is_master)
}
