//! Calls that can destroy content through a descriptor that was opened only to append. Undo has only the length of such
//! a file, so they count as a write first. The gate makes them itself, on a copy of the descriptor that it looked at.

use std::{
    os::fd::{OwnedFd, RawFd},
    sync::Arc,
};

use nix::{
    fcntl::{self, FallocateFlags, FcntlArg, OFlag},
    unistd,
};
use syshold_abi::routine;

use super::{
    attributes::permit_change,
    node::{Found, Node},
    syscall::{DONE, Outcome, Return, Stop, Syscall},
};
use crate::{call::Marks, floor::Floor};

pub struct Appends(pub Arc<Floor>);

impl Appends {
    pub fn truncate(&self, syscall: &mut Syscall<'_>, descriptor: RawFd, length: i64) -> Outcome {
        unistd::ftruncate(self.for_writing(syscall, descriptor)?, length)?;
        DONE
    }

    pub fn allocate(&self, syscall: &mut Syscall<'_>, [descriptor, mode, offset, length, ..]: [u64; 6]) -> Outcome {
        let file = self.for_writing(syscall, descriptor as RawFd)?;
        fcntl::fallocate(file, FallocateFlags::from_bits_retain(mode as i32), offset as i64, length as i64)?;
        DONE
    }

    /// An `F_SETFL` whose flags lack `O_APPEND`.
    pub fn set_flags(&self, syscall: &mut Syscall<'_>, descriptor: RawFd, flags: i32) -> Outcome {
        let flags = OFlag::from_bits_retain(flags);
        if flags.contains(OFlag::O_ASYNC) {
            // The kernel notes who asked, and by which descriptor.
            return save_all(syscall);
        }
        fcntl::fcntl(self.for_writing(syscall, descriptor)?, FcntlArg::F_SETFL(flags))?;
        DONE
    }

    fn for_writing(&self, syscall: &mut Syscall<'_>, descriptor: RawFd) -> Result<OwnedFd, Stop> {
        let copy = syscall.caller().descriptor(descriptor)?;
        if routine::only_appends(fcntl::fcntl(&copy, FcntlArg::F_GETFL)?.cast_unsigned()) {
            let found = Found { file: Node::behind(&copy)?, spot: None };
            // If the user opened it, as with `>>log`, it was never the sandbox's to undo.
            if found.file.metadata.is_file() && self.0.may_write(&found.path()?) {
                permit_change(syscall, &found, Marks::WRITE)?;
            }
        }
        Ok(copy)
    }
}

/// For a call that the kernel has to make, and that opens a way to write through any descriptor. From here on an append
/// is a write, and so are those that are under way.
pub fn save_all(syscall: &mut Syscall<'_>) -> Outcome {
    while let Some(file) = syscall.ledger().end_appends() {
        let found = Found { file, spot: None };
        permit_change(syscall, &found, Marks::WRITE)?;
        syscall.ledger().note_saved(&found.file);
    }
    Ok(Return::Continue)
}
