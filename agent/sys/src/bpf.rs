//! What the eBPF gate and the daemon need beyond aya.

use std::{
    ffi::CStr,
    io, mem,
    os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd},
    path::Path,
};

use aya_obj::{
    Function,
    generated::{bpf_attach_type, bpf_attr, bpf_cmd, bpf_prog_info, bpf_prog_type},
};
use nix::{NixPath, errno::Errno};
use syshold_abi::{Finding, Query};
use tokio::io::{Interest, unix::AsyncFd};

/// Makes one of our plain types a key or a value of aya's.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Plain<T>(pub T);

// SAFETY: `bytemuck::Pod` promises what `aya::Pod` asks: no padding, and no invalid bit pattern.
unsafe impl<T: bytemuck::Pod> aya::Pod for Plain<T> {}

/// Asks the hooks about an open file. `None` if no hook answered.
pub fn query(file: BorrowedFd<'_>, query: &Query) -> Option<Finding> {
    let argument: u64 = Query::TAG | std::ptr::from_ref(query).expose_provenance() as u64;
    // SAFETY: `F_GETFD` ignores its argument, and the hook only reads through it.
    let errno: Option<i32> =
        (unsafe { libc::fcntl(file.as_raw_fd(), libc::F_GETFD, argument) } < 0).then(Errno::last_raw);
    Finding::from_bits((errno? - Query::REPLY).try_into().ok()?)
}

/// Tells the runtime's tasks when a ring has something to read.
pub fn readiness(ring: BorrowedFd<'_>) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: an `OwnedFd` stays open, and names the same file, for as long as it lives.
    Ok(unsafe { AsyncFd::register_with_interest(ring.try_clone_to_owned()?, Interest::READABLE) }?)
}

/// Lets the calling thread run ahead of ordinary ones, which its children will not. Needs `CAP_SYS_NICE`.
pub fn run_promptly() -> nix::Result<()> {
    let parameters: libc::sched_param = libc::sched_param { sched_priority: 1 };
    // SAFETY: the parameters outlive the call.
    Errno::result(unsafe { libc::sched_setscheduler(0, libc::SCHED_FIFO | libc::SCHED_RESET_ON_FORK, &parameters) })
        .map(drop)
}

/// Asks for the shortest time slice, with which the calling thread runs as soon as it wakes and gets no more of the CPU.
/// Linux 6.12 and later need that; earlier ones ignore it and favour a sleeper anyway.
pub fn run_briefly() -> nix::Result<()> {
    const SLICE_NANOS: u64 = 100_000;
    // SAFETY: it is plain numbers.
    let mut attributes: libc::sched_attr = unsafe { mem::zeroed() };
    // SAFETY: the attributes outlive the call, and are as long as stated.
    Errno::result(unsafe {
        libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attributes, size_of_val(&attributes), 0)
    })?;
    attributes.sched_runtime = SLICE_NANOS;
    // SAFETY: the same.
    Errno::result(unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0) }).map(drop)
}

/// Hands the kernel the types that describe our programs.
pub fn load_types(types: &[u8]) -> nix::Result<OwnedFd> {
    let mut attributes: bpf_attr = blank();
    attributes.__bindgen_anon_7.btf = types.as_ptr() as u64;
    attributes.__bindgen_anon_7.btf_size = types.len() as u32;
    // SAFETY: the types outlive the call, which returns a descriptor.
    unsafe { open(bpf_cmd::BPF_BTF_LOAD, &mut attributes) }
}

/// A program that is called from a function of the kernel's.
pub struct Tracer<'a> {
    pub code: &'a Function,
    pub license: &'a CStr,
    /// From [`load_types`].
    pub types: BorrowedFd<'a>,
    pub how: bpf_attach_type,
    /// An id in the kernel's BTF.
    pub target: u32,
}

impl Tracer<'_> {
    /// The verifier writes into `log`, unless that is empty.
    pub fn load(&self, log: &mut [u8]) -> nix::Result<OwnedFd> {
        let (functions, lines): (Vec<u8>, Vec<u8>) =
            (self.code.func_info.func_info_bytes(), self.code.line_info.line_info_bytes());
        let mut attributes: bpf_attr = program(self.how);
        // SAFETY: every member of the union is plain numbers.
        let load = unsafe { &mut attributes.__bindgen_anon_3 };
        load.prog_name.iter_mut().zip(self.code.name.bytes().take(15)).for_each(|(to, from)| *to = from as _);
        (load.insns, load.insn_cnt) = (self.code.instructions.as_ptr() as u64, self.code.instructions.len() as u32);
        (load.license, load.attach_btf_id) = (self.license.as_ptr() as u64, self.target);
        load.prog_btf_fd = self.types.as_raw_fd().cast_unsigned();
        (load.func_info, load.func_info_cnt) = (functions.as_ptr() as u64, self.code.func_info.len() as u32);
        (load.line_info, load.line_info_cnt) = (lines.as_ptr() as u64, self.code.line_info.len() as u32);
        load.func_info_rec_size = self.code.func_info_rec_size as u32;
        load.line_info_rec_size = self.code.line_info_rec_size as u32;
        if !log.is_empty() {
            (load.log_level, load.log_buf, load.log_size) = (1, log.as_mut_ptr() as u64, log.len() as u32);
        }
        // SAFETY: each buffer outlives the call and is as long as stated, and the call returns a descriptor.
        unsafe { open(bpf_cmd::BPF_PROG_LOAD, &mut attributes) }
    }
}

/// Attaches a program to a cgroup for as long as that exists, whatever becomes of this process.
pub fn attach_to_cgroup(program: BorrowedFd<'_>, how: bpf_attach_type, cgroup: BorrowedFd<'_>) -> nix::Result<()> {
    let mut attributes: bpf_attr = blank();
    attributes.__bindgen_anon_5.__bindgen_anon_1.target_fd = cgroup.as_raw_fd().cast_unsigned();
    attributes.__bindgen_anon_5.attach_bpf_fd = program.as_raw_fd().cast_unsigned();
    attributes.__bindgen_anon_5.attach_type = how as u32;
    attributes.__bindgen_anon_5.attach_flags = aya_obj::generated::BPF_F_ALLOW_MULTI;
    // SAFETY: the attributes hold no pointer, and are as long as stated.
    Errno::result(unsafe {
        libc::syscall(libc::SYS_bpf, bpf_cmd::BPF_PROG_ATTACH, &raw const attributes, size_of::<bpf_attr>())
    })
    .map(drop)
}

/// Offers the kernel an LSM program with no instructions. It never loads, and the error says how far it got.
pub fn offer_empty_lsm_program() -> Errno {
    let mut attributes: bpf_attr = program(bpf_attach_type::BPF_LSM_MAC);
    attributes.__bindgen_anon_3.license = c"GPL".as_ptr() as u64;
    // SAFETY: the only pointer is to a constant, and the call returns a descriptor.
    unsafe { open(bpf_cmd::BPF_PROG_LOAD, &mut attributes) }.err().unwrap_or(Errno::UnknownErrno)
}

/// Attaches a loaded [`Tracer`] for as long as the link that this returns is open or pinned.
pub fn attach(program: BorrowedFd<'_>) -> nix::Result<OwnedFd> {
    let mut attributes: bpf_attr = blank();
    attributes.raw_tracepoint.prog_fd = program.as_raw_fd().cast_unsigned();
    // SAFETY: there is no pointer, and the call returns a descriptor.
    unsafe { open(bpf_cmd::BPF_RAW_TRACEPOINT_OPEN, &mut attributes) }
}

pub fn pin(link: BorrowedFd<'_>, path: &Path) -> nix::Result<()> {
    path.with_nix_path(|path| {
        let mut attributes: bpf_attr = blank();
        attributes.__bindgen_anon_4.pathname = path.as_ptr() as u64;
        attributes.__bindgen_anon_4.bpf_fd = link.as_raw_fd().cast_unsigned();
        // SAFETY: the path outlives the call.
        unsafe { bpf(bpf_cmd::BPF_OBJ_PIN, &mut attributes) }.map(drop)
    })?
}

/// How often the kernel has not run a program because another run of it was under way on the same CPU.
pub fn skipped_runs(program: BorrowedFd<'_>) -> nix::Result<u64> {
    // SAFETY: it is plain numbers.
    let mut facts: bpf_prog_info = unsafe { mem::zeroed() };
    let mut attributes: bpf_attr = blank();
    attributes.info.bpf_fd = program.as_raw_fd().cast_unsigned();
    (attributes.info.info, attributes.info.info_len) = (&raw mut facts as u64, size_of_val(&facts) as u32);
    // SAFETY: the kernel writes only to `facts`, whose own pointers are null.
    unsafe { bpf(bpf_cmd::BPF_OBJ_GET_INFO_BY_FD, &mut attributes) }.map(|_| facts.recursion_misses)
}

fn blank() -> bpf_attr {
    // SAFETY: it is plain numbers.
    unsafe { mem::zeroed() }
}

fn program(how: bpf_attach_type) -> bpf_attr {
    let kind: bpf_prog_type = match how {
        bpf_attach_type::BPF_LSM_MAC => bpf_prog_type::BPF_PROG_TYPE_LSM,
        _ => bpf_prog_type::BPF_PROG_TYPE_TRACING,
    };
    let mut attributes: bpf_attr = blank();
    attributes.__bindgen_anon_3.prog_type = kind as u32;
    attributes.__bindgen_anon_3.expected_attach_type = how as u32;
    attributes
}

/// # Safety
/// The pointers in the attributes are valid for this command.
unsafe fn bpf(command: bpf_cmd, attributes: &mut bpf_attr) -> nix::Result<i64> {
    // SAFETY: the caller's promise.
    Errno::result(unsafe { libc::syscall(libc::SYS_bpf, command as u32, &raw mut *attributes, size_of::<bpf_attr>()) })
}

/// # Safety
/// As for [`bpf`], and the command returns a new descriptor.
unsafe fn open(command: bpf_cmd, attributes: &mut bpf_attr) -> nix::Result<OwnedFd> {
    // SAFETY: the caller's promise.
    unsafe { bpf(command, attributes).map(|descriptor| OwnedFd::from_raw_fd(descriptor as i32)) }
}
