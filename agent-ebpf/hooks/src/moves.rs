//! A directory that moves changes the path of everything below it, so the marks that were given there must go.

use aya_ebpf::macros::btf_map;
use syshold_abi::Directories;

use crate::kernel::{self, Array, Counter, Dentry};

const ROWS: usize = Directories::ROWS;

/// The daemon empties a row before it gives that to a sandbox.
#[btf_map]
static DIRECTORIES: Array<Directories, ROWS> = Array::new();
/// For each row, the moves that have concerned it.
static CONCERNING: [Counter; ROWS] = [const { Counter::new() }; ROWS];
static ALL: Counter = Counter::new();

#[inline(always)]
fn cell(row: u32, inode: u64) -> Option<&'static mut u8> {
    let hash = kernel::opaque(inode.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 49) as usize;
    DIRECTORIES.get(&row)?.0.as_flattened_mut().get_mut(hash & 0x7fff)
}

/// From now on, a move of the directory with this inode number concerns the row.
#[inline(always)]
pub fn watch(row: u64, inode: u64) {
    if let Some(cell) = cell(row as u32, inode) {
        *cell = 1;
    }
}

/// This name is about to move. It does nothing unless that is a directory's.
#[inline(never)]
pub fn note(dentry: Dentry) {
    let Some(inode) = dentry.inode().filter(|inode| inode.is_directory()).map(|inode| inode.number()) else { return };
    ALL.add(1);
    kernel::repeat(ROWS as u32, |row| {
        if cell(row, inode).is_some_and(|cell| *cell != 0) {
            counter(row).add(1);
        }
        true
    });
}

#[inline(always)]
fn counter(row: u32) -> &'static Counter {
    &CONCERNING[kernel::opaque(row.into()) as usize % ROWS]
}

#[inline(always)]
pub fn concerning(row: u32) -> u64 {
    counter(row).get()
}

/// On the whole host.
#[inline(always)]
pub fn all() -> u64 {
    ALL.get()
}
