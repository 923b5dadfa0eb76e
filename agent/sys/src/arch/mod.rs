//! All that differs between architectures. Each has one file, with the same names.

#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
mod native;

use std::ffi::c_long;

pub use native::{ACCESS, AUDIT_ARCH, FIRST_CALL, REGISTERS, UNASSIGNED, calls};

/// The number in [`calls`] of a call that this architecture lacks. The floor refuses it, as it does any that high.
pub const ABSENT: c_long = 0xffff;

/// The call that C libraries make for `access`.
pub struct Access {
    pub number: c_long,
    /// Which argument is the path. The mode comes next.
    pub path: usize,
}

/// A call that every runtime makes as it starts, so that even a static program which opens nothing is seen.
pub struct FirstCall {
    pub number: c_long,
    /// Its first argument, if the call has other uses.
    pub request: Option<u32>,
}

/// Where the kernel keeps a register of a thread that is in a call: a member's path in BTF, and the bytes past its start.
pub type Register = (&'static str, u32);

pub struct Registers {
    /// Only its low 32 bits count.
    pub call: Register,
    pub second_argument: Register,
    pub third_argument: Register,
}

#[cfg(test)]
mod supported;
