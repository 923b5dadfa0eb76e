//! arm64.

use std::{ffi::c_long, ops::Range};

use super::{Access, FirstCall, Registers};

/// libc, in which every call that syshold names has a number.
#[allow(non_upper_case_globals)]
pub mod calls {
    pub use libc::*;

    // The kernel has these, though the libc crate does not list them.
    pub const SYS_renameat: c_long = 38;
    pub const SYS_setrlimit: c_long = 164;

    macro_rules! absent {
        ($($name:ident)*) => { $(pub const $name: c_long = crate::arch::ABSENT;)* };
    }

    absent! {
        SYS_chmod SYS_chown SYS_creat SYS_futimesat SYS_ioperm SYS_iopl SYS_lchown SYS_link SYS_mkdir SYS_mknod
        SYS_modify_ldt SYS_open SYS_rename SYS_rmdir SYS_symlink SYS_unlink SYS_uselib SYS_utime SYS_utimes
    }
}

/// What a seccomp filter sees of a 64-bit call. Those of a 32-bit program have another value.
pub const AUDIT_ARCH: u32 = 0xc000_00b7;

/// The numbers that Linux 6.12 leaves free below its last call.
pub const UNASSIGNED: &[Range<c_long>] = &[244..260, 295..424];

pub const ACCESS: Access = Access { number: libc::SYS_faccessat, path: 1 };

/// Setting the thread pointer takes no call here. glibc and musl make this one next, and Go opens a file.
pub const FIRST_CALL: FirstCall = FirstCall { number: libc::SYS_set_tid_address, request: None };

pub const REGISTERS: Registers = Registers {
    call: ("pt_regs.syscallno", 0),
    second_argument: ("pt_regs.regs", 8),
    third_argument: ("pt_regs.regs", 16),
};
