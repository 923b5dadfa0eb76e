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

use crate::kernel::{Path, Pointer};

#[inline(always)]
fn pointer(context: &LsmContext, index: usize) -> Pointer {
    Pointer::new(context.arg(index))
}

/// The name that the arguments at `index` and after it give: a directory's path and a dentry.
#[inline(always)]
fn entry(context: &LsmContext, index: usize) -> Path {
    Path::within(pointer(context, index), pointer(context, index + 1))
}
