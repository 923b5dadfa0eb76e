//! Every call that the gate traps: when, and what answers it. The filter is compiled from this table.

use std::mem::offset_of;

use libc::*;
use nix::errno::Errno;
use syshold_sys::notify::Notification;

use super::{
    attributes::{
        Precision::{Microseconds, Nanoseconds, Seconds},
        Subject::{self, Descriptor},
    },
    names::At,
    open::UNNAMED,
    turn::{Outcome, Reply, Turn},
};
use {Answer::*, When::*};

const ARCH_SET_FS: u32 = 0x1002;
const F_SETOWN_EX: u32 = 15;
const FIOSETOWN: u32 = 0x8901;
const SIOCSPGRP: u32 = 0x8902;
const SCOPED_SIGNALS_ABI: u32 = 6;

/// A test of a call's registers, which no other thread can change. Each holds the index of an argument.
#[derive(Clone, Copy)]
enum When {
    Always,
    Is(u32, u32),
    NotNull(u32),
    /// These `O_*` flags could open or make something other than a directory or an `O_PATH` handle.
    OpensFile(u32),
}

#[derive(Clone, Copy)]
enum Answer {
    Gate(fn(&mut Turn<'_>, [u64; 6]) -> Outcome),
    /// The filter answers by itself.
    Fixed(Errno),
}

type Trap = (c_long, When, Answer);

fn at(start: u64, path: u64) -> At {
    (start as i32, path)
}

fn here(path: u64) -> At {
    (AT_FDCWD, path)
}

fn file(path: u64) -> Subject {
    Subject::Path(here(path), 0)
}

fn link(path: u64) -> Subject {
    Subject::Path(here(path), AT_SYMLINK_NOFOLLOW)
}

/// The calls that set times take a null path to mean the descriptor itself.
fn timed(start: u64, path: u64, flags: i32) -> Subject {
    if path == 0 && start as i32 != AT_FDCWD && flags == 0 {
        Descriptor(start as i32)
    } else {
        Subject::Path(at(start, path), flags)
    }
}

#[rustfmt::skip]
const TRAPS: &[Trap] = &[
    (SYS_openat, OpensFile(2), Gate(|turn, a| turn.open(at(a[0], a[1]), a[2] as i32, a[3]))),
    (SYS_open, OpensFile(1), Gate(|turn, a| turn.open(here(a[0]), a[1] as i32, a[2]))),
    (SYS_creat, Always, Gate(|turn, a| turn.open(here(a[0]), O_CREAT | O_WRONLY | O_TRUNC, a[1]))),
    // Its flags are in memory, and an `O_PATH` descriptor cannot be handed to a caller. Programs fall back.
    (SYS_openat2, Always, Fixed(Errno::ENOSYS)),

    (SYS_execve, Always, Gate(|turn, a| turn.exec(here(a[0]), a[1], 0))),
    (SYS_execveat, Always, Gate(|turn, a| turn.exec(at(a[0], a[1]), a[2], a[4] as i32))),
    // Every runtime begins with this, so even a static program that opens nothing is seen to start.
    (SYS_arch_prctl, Is(0, ARCH_SET_FS), Gate(|_, _| Ok(Reply::Continue))),

    (SYS_unlink, Always, Gate(|turn, a| turn.unlink(here(a[0]), 0))),
    (SYS_unlinkat, Always, Gate(|turn, a| turn.unlink(at(a[0], a[1]), a[2] as i32))),
    (SYS_rmdir, Always, Gate(|turn, a| turn.unlink(here(a[0]), AT_REMOVEDIR))),
    (SYS_mkdir, Always, Gate(|turn, a| turn.mkdir(here(a[0]), a[1]))),
    (SYS_mkdirat, Always, Gate(|turn, a| turn.mkdir(at(a[0], a[1]), a[2]))),
    (SYS_mknod, Always, Gate(|turn, a| turn.mknod(here(a[0]), a[1], a[2]))),
    (SYS_mknodat, Always, Gate(|turn, a| turn.mknod(at(a[0], a[1]), a[2], a[3]))),
    (SYS_symlink, Always, Gate(|turn, a| turn.symlink(a[0], here(a[1])))),
    (SYS_symlinkat, Always, Gate(|turn, a| turn.symlink(a[0], at(a[1], a[2])))),
    (SYS_link, Always, Gate(|turn, a| turn.link(here(a[0]), here(a[1]), 0))),
    (SYS_linkat, Always, Gate(|turn, a| turn.link(at(a[0], a[1]), at(a[2], a[3]), a[4] as i32))),
    (SYS_rename, Always, Gate(|turn, a| turn.rename(here(a[0]), here(a[1]), 0))),
    (SYS_renameat, Always, Gate(|turn, a| turn.rename(at(a[0], a[1]), at(a[2], a[3]), 0))),
    (SYS_renameat2, Always, Gate(|turn, a| turn.rename(at(a[0], a[1]), at(a[2], a[3]), a[4] as u32))),

    (SYS_truncate, Always, Gate(|turn, a| turn.truncate(file(a[0]), a[1] as i64))),
    (SYS_chmod, Always, Gate(|turn, a| turn.chmod(file(a[0]), a[1]))),
    (SYS_fchmod, Always, Gate(|turn, a| turn.chmod(Descriptor(a[0] as i32), a[1]))),
    (SYS_fchmodat, Always, Gate(|turn, a| turn.chmod(Subject::Path(at(a[0], a[1]), 0), a[2]))),
    (SYS_chown, Always, Gate(|turn, a| turn.chown(file(a[0]), a[1], a[2]))),
    (SYS_lchown, Always, Gate(|turn, a| turn.chown(link(a[0]), a[1], a[2]))),
    (SYS_fchown, Always, Gate(|turn, a| turn.chown(Descriptor(a[0] as i32), a[1], a[2]))),
    (SYS_fchownat, Always, Gate(|turn, a| turn.chown(Subject::Path(at(a[0], a[1]), a[4] as i32), a[2], a[3]))),
    (SYS_utime, Always, Gate(|turn, a| turn.set_times(file(a[0]), a[1], Seconds))),
    (SYS_utimes, Always, Gate(|turn, a| turn.set_times(file(a[0]), a[1], Microseconds))),
    (SYS_futimesat, Always, Gate(|turn, a| turn.set_times(timed(a[0], a[1], 0), a[2], Microseconds))),
    (SYS_utimensat, Always, Gate(|turn, a| turn.set_times(timed(a[0], a[1], a[3] as i32), a[2], Nanoseconds))),
    (SYS_setxattr, Always, Gate(|turn, a| turn.set_xattr(file(a[0]), a))),
    (SYS_lsetxattr, Always, Gate(|turn, a| turn.set_xattr(link(a[0]), a))),
    (SYS_fsetxattr, Always, Gate(|turn, a| turn.set_xattr(Descriptor(a[0] as i32), a))),
    (SYS_removexattr, Always, Gate(|turn, a| turn.remove_xattr(file(a[0]), a[1]))),
    (SYS_lremovexattr, Always, Gate(|turn, a| turn.remove_xattr(link(a[0]), a[1]))),
    (SYS_fremovexattr, Always, Gate(|turn, a| turn.remove_xattr(Descriptor(a[0] as i32), a[1]))),

    (SYS_connect, Always, Gate(|turn, a| turn.connect(a[0] as i32, a[1], a[2]))),
    (SYS_bind, Always, Gate(|turn, a| turn.bind(a[0] as i32, a[1], a[2]))),
    (SYS_listen, Always, Gate(|turn, a| turn.listen(a[0] as i32, a[1] as i32))),
    (SYS_sendto, NotNull(4), Gate(|turn, a| turn.send_to(a))),
    (SYS_sendmsg, Always, Gate(|turn, a| turn.send_message(a[0] as i32, a[1], a[2] as i32))),
    (SYS_sendmmsg, Always, Gate(|turn, a| turn.send_messages(a[0] as i32, a[1], a[2] as u32, a[3] as i32))),
    // These only keep a redirect out of sight.
    (SYS_getpeername, Always, Gate(|turn, a| turn.peer_name(a[0] as i32, a[1], a[2]))),
    (SYS_recvfrom, NotNull(4), Gate(|turn, a| turn.receive_from(a))),
    (SYS_recvmsg, Always, Gate(|turn, a| turn.receive_message(a[0] as i32, a[1], a[2] as i32))),

    // The gate could not read the calls of a process that is not dumpable. This "succeeds" and changes nothing.
    (SYS_prctl, Is(0, PR_SET_DUMPABLE as u32), Fixed(Errno::UnknownErrno)),
    // The gate's threads would not be under a program's own Landlock rules, so it must not believe that it has any.
    (SYS_landlock_create_ruleset, Always, Fixed(Errno::EOPNOTSUPP)),
];

/// For kernels whose Landlock cannot keep signals inside the sandbox.
#[rustfmt::skip]
const SIGNAL_TRAPS: &[Trap] = &[
    (SYS_kill, Always, Gate(|turn, a| turn.kill(a[0] as i32))),
    (SYS_tkill, Always, Gate(|turn, a| turn.signal(a[0] as i32))),
    (SYS_tgkill, Always, Gate(|turn, a| turn.signal(a[0] as i32))),
    (SYS_rt_sigqueueinfo, Always, Gate(|turn, a| turn.signal(a[0] as i32))),
    (SYS_rt_tgsigqueueinfo, Always, Gate(|turn, a| turn.signal(a[0] as i32))),
    (SYS_fcntl, Is(1, F_SETOWN as u32), Gate(|turn, a| turn.kill(a[2] as i32))),
    // These name their target by a descriptor or in memory, where it could be swapped.
    (SYS_pidfd_send_signal, Always, Fixed(Errno::ENOSYS)),
    (SYS_fcntl, Is(1, F_SETOWN_EX), Fixed(Errno::EPERM)),
    (SYS_ioctl, Is(1, FIOSETOWN), Fixed(Errno::EPERM)),
    (SYS_ioctl, Is(1, SIOCSPGRP), Fixed(Errno::EPERM)),
];

pub fn handle(turn: &mut Turn<'_>, call: &Notification) -> Outcome {
    let handler = TRAPS.iter().chain(SIGNAL_TRAPS).find_map(|&(number, _, answer)| match answer {
        Gate(handler) if number == call.number => Some(handler),
        _ => None,
    });
    handler.ok_or(Errno::ENOSYS)?(turn, call.arguments)
}

/// The floor's filter refuses other architectures, and a refusal outranks a trap, so this one need not look.
pub fn compile(landlock_abi: u32) -> Vec<sock_filter> {
    let mut program: Vec<sock_filter> = Vec::new();
    for &(number, when, answer) in
        TRAPS.iter().chain(if landlock_abi < SCOPED_SIGNALS_ABI { SIGNAL_TRAPS } else { &[] })
    {
        let tests: Vec<sock_filter> = when.compile();
        program.extend([
            load(offset_of!(seccomp_data, nr) as u32),
            jump(BPF_JEQ, number as u32, 0, tests.len() as u8 + 1),
        ]);
        program.extend(tests);
        program.push(finish(match answer {
            Gate(_) => SECCOMP_RET_USER_NOTIF,
            Fixed(errno) => SECCOMP_RET_ERRNO | errno as u32,
        }));
    }
    program.push(finish(SECCOMP_RET_ALLOW));
    program
}

impl When {
    /// Goes on to the next instruction if the test passes, and skips that one if not.
    fn compile(self) -> Vec<sock_filter> {
        let low = |index: u32| offset_of!(seccomp_data, args) as u32 + 8 * index;
        match self {
            Always => Vec::new(),
            Is(index, value) => vec![load(low(index)), jump(BPF_JEQ, value, 0, 1)],
            NotNull(index) => {
                vec![load(low(index)), jump(BPF_JEQ, 0, 0, 2), load(low(index) + 4), jump(BPF_JEQ, 0, 1, 0)]
            }
            OpensFile(index) => vec![
                load(low(index)),
                jump(BPF_JSET, O_PATH as u32, 3, 0),
                jump(BPF_JSET, (O_CREAT | UNNAMED.bits()) as u32, 1, 0),
                jump(BPF_JSET, O_DIRECTORY as u32, 1, 0),
            ],
        }
    }
}

fn load(offset: u32) -> sock_filter {
    sock_filter { code: (BPF_LD | BPF_W | BPF_ABS) as u16, jt: 0, jf: 0, k: offset }
}

fn jump(test: u32, k: u32, jt: u8, jf: u8) -> sock_filter {
    sock_filter { code: (BPF_JMP | test) as u16, jt, jf, k }
}

fn finish(action: u32) -> sock_filter {
    sock_filter { code: BPF_RET as u16, jt: 0, jf: 0, k: action }
}
