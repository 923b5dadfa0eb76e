//! The instructions of classic BPF that seccomp filters are written in.

use std::mem::offset_of;

use libc::{BPF_ABS, BPF_JMP, BPF_LD, BPF_RET, BPF_W, seccomp_data, sock_filter};

pub const LOAD_ARCH: sock_filter = load(offset_of!(seccomp_data, arch) as u32);
pub const LOAD_NUMBER: sock_filter = load(offset_of!(seccomp_data, nr) as u32);

const fn load(offset: u32) -> sock_filter {
    sock_filter { code: (BPF_LD | BPF_W | BPF_ABS) as u16, jt: 0, jf: 0, k: offset }
}

/// The low 32 bits of an argument.
pub const fn load_low(index: u32) -> sock_filter {
    load(offset_of!(seccomp_data, args) as u32 + 8 * index)
}

pub const fn load_high(index: u32) -> sock_filter {
    load(load_low(index).k + 4)
}

/// Skips `jt` instructions if the test against `k` passes, and `jf` if not.
pub const fn jump(test: u32, k: u32, jt: u8, jf: u8) -> sock_filter {
    sock_filter { code: (BPF_JMP | test) as u16, jt, jf, k }
}

pub const fn finish(action: u32) -> sock_filter {
    sock_filter { code: BPF_RET as u16, jt: 0, jf: 0, k: action }
}
