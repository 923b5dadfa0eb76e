//! Copies of the sockets that programs have as their stderr, where refusals are to be named. Node and Bun give each child
//! one end of a new pair.
//!
//! A copy keeps the other end from seeing a close. So each goes at the first sign that it is not needed, and to lose
//! one too early costs only a message.

use std::{
    collections::HashMap,
    os::fd::OwnedFd,
    time::{Duration, Instant},
};

use nix::{sys::stat, unistd::Pid};
use syshold_sys::process;

use crate::gate::seccomp::caller::Caller;

/// How long after a pair is made a child may still get it.
const SPAWN_TIME: Duration = Duration::from_millis(250);
const LIMIT: usize = 256;

struct Candidate {
    end: OwnedFd,
    maker: Pid,
    made: Instant,
}

struct Stderr {
    end: OwnedFd,
    process: Caller,
    pidfd: OwnedFd,
}

/// Both by inode number.
#[derive(Default)]
pub struct Stderrs {
    candidates: HashMap<u64, Candidate>,
    known: HashMap<u64, Stderr>,
}

impl Stderrs {
    pub fn note_pair(&mut self, ends: [OwnedFd; 2], maker: Pid) {
        for end in ends {
            if let Some(inode) = stat::fstat(&end).ok().filter(|_| self.candidates.len() + self.known.len() < LIMIT) {
                self.candidates.insert(inode.st_ino, Candidate { end, maker, made: Instant::now() });
            }
        }
    }

    /// If the caller's stderr is now known, gives what becomes readable when the caller ends.
    pub fn note_exec(&mut self, caller: Caller) -> Option<&OwnedFd> {
        if self.candidates.is_empty() {
            return None;
        }
        let found = stderr_of(caller).and_then(|inode| self.candidates.remove_entry(&inode));
        let parent = caller.kin().ok()?.parent;
        self.candidates.retain(|_, candidate| candidate.maker.as_raw() != parent);
        let (inode, Candidate { end, .. }) = found?;
        let stderr = Stderr { end, process: caller, pidfd: process::pidfd(caller.0).ok()? };
        Some(&self.known.entry(inode).or_insert(stderr).pidfd)
    }

    pub fn copy(&self, process: Caller) -> Option<OwnedFd> {
        self.known.get(&stderr_of(process)?)?.end.try_clone().ok()
    }

    pub fn sweep(&mut self) {
        self.candidates.retain(|_, candidate| candidate.made.elapsed() < SPAWN_TIME);
        self.known.retain(|&inode, stderr| stderr_of(stderr.process) == Some(inode));
    }
}

fn stderr_of(process: Caller) -> Option<u64> {
    process.stat(libc::STDERR_FILENO).ok().map(|file| file.st_ino)
}
