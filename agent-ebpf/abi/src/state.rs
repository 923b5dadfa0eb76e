//! What the daemon tells the hooks.

use bytemuck::{Pod, Zeroable};

use crate::Filter;

/// Fixed before the hooks are loaded.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Config {
    /// The id of the cgroup whose children are the sandboxes.
    pub root: u64,
    /// Its depth in the hierarchy.
    pub level: u64,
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
