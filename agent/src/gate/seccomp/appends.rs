//! Calls that can destroy content through a descriptor that was opened only to append. Undo has only the length of such
//! a file, so they count as a write first. The gate makes them itself, on a copy of the descriptor that it looked at,
//! where it can have one.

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
use crate::{
    call::Marks,
    floor::{Floor, container},
};

pub struct Appends(pub Arc<Floor>);

impl Appends {
    pub fn truncate(&self, syscall: &mut Syscall<'_>, descriptor: RawFd, length: i64) -> Outcome {
        self.write(syscall, descriptor, |file| unistd::ftruncate(file, length))
    }

    pub fn allocate(&self, syscall: &mut Syscall<'_>, [descriptor, mode, offset, length, ..]: [u64; 6]) -> Outcome {
        let mode = FallocateFlags::from_bits_retain(mode as i32);
        self.write(syscall, descriptor as RawFd, |file| fcntl::fallocate(file, mode, offset as i64, length as i64))
    }

    /// An `F_SETFL` whose flags lack `O_APPEND`.
    pub fn set_flags(&self, syscall: &mut Syscall<'_>, descriptor: RawFd, flags: i32) -> Outcome {
        let flags = OFlag::from_bits_retain(flags);
        if flags.contains(OFlag::O_ASYNC) {
            // The kernel notes who asked, and by which descriptor.
            return save_all(syscall);
        }
        self.write(syscall, descriptor, |file| fcntl::fcntl(file, FcntlArg::F_SETFL(flags)).map(drop))
    }

    fn write(
        &self,
        syscall: &mut Syscall<'_>,
        descriptor: RawFd,
        make: impl FnOnce(OwnedFd) -> nix::Result<()>,
    ) -> Outcome {
        if container::can_copy_descriptors() {
            let copy = syscall.caller().descriptor(descriptor)?;
            self.permit(syscall, &copy, fcntl::fcntl(&copy, FcntlArg::F_GETFL)?)?;
            make(copy)?;
            DONE
        } else if syscall.is_alone()? {
            let (handle, flags) = syscall.caller().handle_and_flags(descriptor)?;
            self.permit(syscall, &handle, flags.bits()).and(Ok(Return::Continue))
        } else {
            save_all(syscall)
        }
    }

    fn permit(&self, syscall: &mut Syscall<'_>, file: &OwnedFd, flags: i32) -> Result<(), Stop> {
        if routine::only_appends(flags.cast_unsigned()) {
            let found = Found { file: Node::behind(file)?, spot: None };
            // If the user opened it, as with `>>log`, it was never the sandbox's to undo.
            if found.file.metadata.is_file() && self.0.may_write(&found.path()?) {
                permit_change(syscall, &found, Marks::WRITE)?;
            }
        }
        Ok(())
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
