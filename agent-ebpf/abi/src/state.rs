//! What the daemon tells the hooks.

use bytemuck::{Pod, Zeroable};

use crate::Filter;

/// Fixed before the hooks are loaded.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Config {
    /// Keys the digests, so that a sandbox cannot make two calls look alike.
    pub key: [u64; 2],
    /// Not zero where Landlock cannot scope signals.
    pub unscoped: u64,
}

/// Rewritten for as long as there is a sandbox.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub struct Pulse {
    /// On the monotonic clock, in nanoseconds. Past it the daemon counts as dead, and no call waits for it.
    pub alive_until: u64,
    /// Not in the layout, since btrfs may be a module that is loaded later. All zero until then.
    pub btrfs: Btrfs,
}

/// The offsets that lead from an inode to its subvolume.
#[repr(C)]
#[derive(Clone, Copy, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Btrfs {
    pub inode: u64,
    pub root: u64,
    pub id: u64,
}

/// One sandbox, by the id of its cgroup.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Sandbox {
    pub token: u64,
    pub uid: u64,
    /// Its supervisor's pid namespace, as a device and an inode number. Reports give process ids as they are there.
    pub pid_namespace: [u64; 2],
    /// Stands for its user where entries are counted. It is below [`Self::LIMIT`].
    pub account: u32,
    /// Its row in the table of [`Directories`]. Sandboxes share a row only when there are more than rows.
    pub row: u32,
    /// Counts the times that its marks were forgotten.
    pub epoch: u64,
    /// Counts its steps.
    pub step: u64,
    /// Counts the notes for which there was no room.
    pub lost: u64,
    /// Counts the calls that were refused with no verdict.
    pub unheard: u64,
    pub filter: Filter,
}

impl Sandbox {
    pub const LIMIT: usize = 1024;
}

/// A table that refuses an entry when it is full. So many users can fill their shares before another finds no room.
pub const SHARES: usize = 4;

/// The directories whose move would change the path of something that a sandbox has marks on: a byte for each hash of an
/// inode number.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Directories(pub [[u8; 4096]; 8]);

impl Directories {
    pub const ROWS: usize = 128;
}
