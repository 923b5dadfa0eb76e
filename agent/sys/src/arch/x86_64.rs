//! x86-64.

use std::{ffi::c_long, ops::Range};

use super::{Access, FirstCall, Registers};

/// libc, in which every call that syshold names has a number.
pub mod calls {
    pub use libc::*;
}

/// What a seccomp filter sees of a 64-bit call. A 32-bit one has another value, and an x32 one a number with bit 30 set.
pub const AUDIT_ARCH: u32 = 0xc000_003e;

/// The numbers that Linux 6.12 leaves free below its last call.
#[expect(clippy::single_range_in_vec_init, reason = "other architectures have more")]
pub const UNASSIGNED: &[Range<c_long>] = &[336..424];

pub const ACCESS: Access = Access { number: libc::SYS_access, path: 0 };

const ARCH_SET_FS: u32 = 0x1002;
pub const FIRST_CALL: FirstCall = FirstCall { number: libc::SYS_arch_prctl, request: Some(ARCH_SET_FS) };

pub const REGISTERS: Registers =
    Registers { call: ("pt_regs.orig_ax", 0), second_argument: ("pt_regs.si", 0), third_argument: ("pt_regs.dx", 0) };
