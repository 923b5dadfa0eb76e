//! Opens of devices. A sandbox may have its own terminals and nobody else's.

use std::{
    os::{
        fd::{AsFd, OwnedFd},
        unix::fs::MetadataExt,
    },
    sync::{Mutex, MutexGuard},
};

use nix::{
    errno::Errno,
    fcntl::{self, OFlag},
    sys::stat::{self, Mode},
};
use syshold_sys::notify;

use super::{
    lock,
    node::{HANDLE, Node},
    syscall::{Stop, Syscall},
};
use crate::gate::PTY_MAJORS;

/// `/dev/null` and its like, which never block.
const MEMORY_MAJOR: u64 = 1;
const DEV_TTY: u64 = stat::makedev(5, 0);
const DEV_PTMX: u64 = stat::makedev(5, 2);

/// The slave side of each pty that is the sandbox's.
pub struct Terminals(Mutex<Vec<Node>>);

impl Terminals {
    pub fn new(first: Option<Node>) -> Self {
        Self(Mutex::new(first.into_iter().collect()))
    }

    fn living(&self) -> MutexGuard<'_, Vec<Node>> {
        let mut ptys = lock(&self.0);
        // A pty loses its link when its master closes, and its number may then go to somebody else's.
        ptys.retain(|pty| pty.handle.metadata().is_ok_and(|now| now.nlink() > 0));
        ptys
    }

    fn find(&self, wanted: impl Fn(&Node) -> bool) -> Option<Node> {
        self.living().iter().find(|pty| wanted(pty)).cloned()
    }

    pub fn open_device(&self, syscall: &mut Syscall<'_>, device: &Node, flags: OFlag) -> Result<OwnedFd, Stop> {
        Ok(match device.metadata.rdev() {
            // To this thread it would be the terminal where the prompt appears.
            DEV_TTY => {
                let controlling: u64 = syscall.caller().kin()?.terminal;
                self.find(|pty| pty.metadata.rdev() == controlling).ok_or(Errno::ENXIO)?.open(flags)?
            }
            DEV_PTMX => {
                let master: OwnedFd = device.open(flags)?;
                let path: String = format!("/dev/pts/{}", notify::pty_number(master.as_fd())?);
                let slave: Node = Node::new(fcntl::open(path.as_str(), HANDLE, Mode::empty())?)?;
                self.living().push(slave);
                master
            }
            number if PTY_MAJORS.contains(&stat::major(number)) => {
                self.find(|pty| pty.is(&device.metadata)).ok_or(Errno::EACCES)?.open(flags)?
            }
            number if stat::major(number) == MEMORY_MAJOR => device.open(flags)?,
            _ => syscall.blocking(|| device.open(flags))?,
        })
    }
}
