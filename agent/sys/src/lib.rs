//! Every `unsafe` block in user space, behind safe functions, and the kernel interfaces that the daemon and the
//! supervisor both use.
#![allow(unsafe_code)]

pub mod arch;
#[cfg(feature = "bpf")]
pub mod bpf;
pub mod cbpf;
pub mod cgroup;
pub mod files;
pub mod filter_trial;
pub mod fs_context;
pub mod mark;
pub mod notify;
pub mod process;
pub mod socket;
pub mod spawn;
pub mod terminal;
#[doc(hidden)]
pub mod unsound;
pub mod user;
