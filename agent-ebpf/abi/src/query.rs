//! How a supervisor, which has no privilege, asks the hooks about a file that it has open.
//!
//! It calls `fcntl(file, F_GETFD, Query::TAG | address)`. That works on an `O_PATH` descriptor, the kernel ignores the
//! third argument, and the `file_fcntl` hook replies with an errno that no kernel uses.

use bytemuck::{Pod, Zeroable};

use crate::Identity;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Query {
    pub sandbox: u64,
    /// Known only to the daemon and to that sandbox's supervisor.
    pub token: u64,
    /// What the file should be.
    pub expected: Identity,
    /// If not zero, the inode number of a socket that may from now on reach this socket file.
    pub admit: u64,
    /// If not zero, the file is a terminal that the sandbox may open.
    pub adopt: u64,
    /// If not zero, a step begins.
    pub begin_step: u32,
    /// If not zero, all marks and places are forgotten.
    pub forget: u32,
    /// [`crate::Rights`] to add to the file.
    pub rights: u64,
}

impl Query {
    /// In the bits that no address has.
    pub const TAG: u64 = 0x5e1d << 48;
    pub const TAG_MASK: u64 = 0xffff << 48;
    /// The errno of a reply is this plus its [`Finding`].
    pub const REPLY: i32 = 2048;
}

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Finding: u8 {
        const EXPECTED = 1 << 0;
        const OWN = 1 << 1;
        /// The sandbox was the last to write it.
        const UNDISTURBED = 1 << 2;
    }
}
