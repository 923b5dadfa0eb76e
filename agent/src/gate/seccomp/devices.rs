//! Opens of devices. A sandbox may have its own terminals and nobody else's.

use std::{
    ops::RangeInclusive,
    os::{
        fd::{AsFd, OwnedFd},
        unix::fs::MetadataExt,
    },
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
    turn::{Stop, Turn},
};

/// `/dev/null` and its like, which never block.
const MEMORY_MAJOR: u64 = 1;
const PTY_MAJORS: RangeInclusive<u64> = 136..=143;
const DEV_TTY: u64 = stat::makedev(5, 0);
const DEV_PTMX: u64 = stat::makedev(5, 2);

/// The slave side of each pty that is the sandbox's.
pub struct Terminals(pub Vec<Node>);

impl Terminals {
    fn living(&mut self) -> &mut Vec<Node> {
        // A pty loses its link when its master closes, and its number may then go to somebody else's.
        self.0.retain(|pty| pty.handle.metadata().is_ok_and(|now| now.nlink() > 0));
        &mut self.0
    }

    fn find(&mut self, wanted: impl Fn(&Node) -> bool) -> Option<Node> {
        self.living().iter().find(|pty| wanted(pty)).cloned()
    }
}

impl Turn<'_> {
    pub fn open_device(&mut self, device: &Node, flags: OFlag) -> Result<OwnedFd, Stop> {
        let terminals = &self.shared.terminals;
        Ok(match device.metadata.rdev() {
            // To this thread it would be the terminal where the prompt appears.
            DEV_TTY => {
                let controlling: u64 = self.caller.kin()?.terminal;
                lock(terminals).find(|pty| pty.metadata.rdev() == controlling).ok_or(Errno::ENXIO)?.open(flags)?
            }
            DEV_PTMX => {
                let master: OwnedFd = device.open(flags)?;
                let path: String = format!("/dev/pts/{}", notify::pty_number(master.as_fd())?);
                let slave: Node = Node::new(fcntl::open(path.as_str(), HANDLE, Mode::empty())?)?;
                lock(terminals).living().push(slave);
                master
            }
            number if PTY_MAJORS.contains(&stat::major(number)) => {
                lock(terminals).find(|pty| pty.is(&device.metadata)).ok_or(Errno::EACCES)?.open(flags)?
            }
            number if stat::major(number) == MEMORY_MAJOR => device.open(flags)?,
            _ => self.patiently(|| device.open(flags))?,
        })
    }
}
