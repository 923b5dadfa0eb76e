//! One program for each hook, named as the kernel names it. [`syshold_abi::routine`] says what is routine.

mod attributes;
mod exec;
pub mod floor;
mod names;
mod net;
mod open;
mod query;
mod routes;
mod scripts;
mod signals;
mod staging;

use aya_ebpf::programs::LsmContext;

use crate::kernel::{Inode, Path, Pointer};

#[inline(always)]
fn pointer(context: &LsmContext, index: usize) -> Pointer {
    Pointer::new(context.arg(index))
}

/// The name that the arguments at `index` and after it give: a directory's path and a dentry.
#[inline(always)]
fn entry(context: &LsmContext, index: usize) -> Path {
    Path::within(pointer(context, index), pointer(context, index + 1))
}

/// For `path_mknod`. An open with `O_CREAT` comes there for any name that is not cached, and goes on whatever the answer
/// if the file then turns out to exist. So does each process's first `> /dev/stderr`, and nothing can be made in `/proc`.
#[inline(always)]
fn creates_in_proc(context: &LsmContext) -> bool {
    entry(context, 0).dentry.directory().is_some_and(Inode::is_of_proc)
}
