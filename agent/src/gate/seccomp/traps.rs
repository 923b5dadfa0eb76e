//! Every call that the gate traps: when, and what answers it. The filter is compiled from this table.

use std::sync::Arc;

use nix::errno::Errno;
use syshold_sys::{
    arch::{ABSENT, FIRST_CALL, calls::*},
    cbpf::{LOAD_NUMBER, finish, jump, load_high, load_low},
    notify::Notification,
    process::SCOPED_SIGNALS_ABI,
};

use super::{
    appends::{self, Appends},
    attributes::{
        self,
        Precision::{Microseconds, Nanoseconds, Seconds},
        Subject::{self, Descriptor},
    },
    broker::{Broker, calls as brokered},
    devices::Terminals,
    exec::Images,
    load::Loader,
    names::{self, At},
    node::Node,
    open::Opener,
    rings::Rings,
    signals::Signals,
    sockets::{self, Sockets},
    syscall::{Outcome, Return, Syscall},
    transfer,
};
use crate::{
    call::{Names, Watch},
    floor::{self, Floor, container},
    gate::{Sink, forbidden},
};
use {Handler::*, When::*};

const F_SETOWN_EX: u32 = 15;
const FIOSETOWN: u32 = 0x8901;
const SIOCSPGRP: u32 = 0x8902;

/// A test of a call's registers, which no other thread can change. Each holds the index of an argument.
#[derive(Clone, Copy)]
enum When {
    Always,
    Is(u32, u32),
    IsNot(u32, u32),
    NotNull(u32),
    /// It has one of these bits.
    HasAny(u32, u32),
    /// A `clone` of a process, with `CLONE_FILES`.
    SharesDescriptors,
    /// An `fcntl` that sets a file's flags, without `O_APPEND`.
    DropsAppend,
    /// These `O_*` flags ask for more than an `O_PATH` handle.
    OpensFile(u32),
}

#[derive(Clone, Copy)]
enum Handler {
    Gate(fn(&Handlers, &mut Syscall<'_>, [u64; 6]) -> Outcome),
    /// The filter answers by itself.
    Fixed(Errno),
}

type Trap = (c_long, When, Handler);

const STARTS: When = if let Some(request) = FIRST_CALL.request { Is(0, request) } else { Always };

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
    (SYS_openat, OpensFile(2), Gate(|h, s, a| h.opener.open(s, at(a[0], a[1]), a[2] as i32, a[3]))),
    (SYS_open, OpensFile(1), Gate(|h, s, a| h.opener.open(s, here(a[0]), a[1] as i32, a[2]))),
    (SYS_creat, Always, Gate(|h, s, a| h.opener.open(s, here(a[0]), O_CREAT | O_WRONLY | O_TRUNC, a[1]))),
    // Its flags are in memory, and an `O_PATH` descriptor cannot be handed to a caller. Programs fall back.
    (SYS_openat2, Always, Fixed(Errno::ENOSYS)),

    (SYS_execve, Always, Gate(|h, s, a| h.images.exec(s, &h.rings, here(a[0]), a[1], 0))),
    (SYS_execveat, Always, Gate(|h, s, a| h.images.exec(s, &h.rings, at(a[0], a[1]), a[2], a[4] as i32))),
    (FIRST_CALL.number, STARTS, Gate(|_, _, _| Ok(Return::Continue))),

    (SYS_unlink, Always, Gate(|_, s, a| names::unlink(s, here(a[0]), 0))),
    (SYS_unlinkat, Always, Gate(|_, s, a| names::unlink(s, at(a[0], a[1]), a[2] as i32))),
    (SYS_rmdir, Always, Gate(|_, s, a| names::unlink(s, here(a[0]), AT_REMOVEDIR))),
    (SYS_mkdir, Always, Gate(|_, s, a| names::mkdir(s, here(a[0]), a[1]))),
    (SYS_mkdirat, Always, Gate(|_, s, a| names::mkdir(s, at(a[0], a[1]), a[2]))),
    (SYS_mknod, Always, Gate(|_, s, a| names::mknod(s, here(a[0]), a[1], a[2]))),
    (SYS_mknodat, Always, Gate(|_, s, a| names::mknod(s, at(a[0], a[1]), a[2], a[3]))),
    (SYS_symlink, Always, Gate(|_, s, a| names::symlink(s, a[0], here(a[1])))),
    (SYS_symlinkat, Always, Gate(|_, s, a| names::symlink(s, a[0], at(a[1], a[2])))),
    (SYS_link, Always, Gate(|_, s, a| names::link(s, here(a[0]), here(a[1]), 0))),
    (SYS_linkat, Always, Gate(|_, s, a| names::link(s, at(a[0], a[1]), at(a[2], a[3]), a[4] as i32))),
    (SYS_rename, Always, Gate(|_, s, a| names::rename(s, here(a[0]), here(a[1]), 0))),
    (SYS_renameat, Always, Gate(|_, s, a| names::rename(s, at(a[0], a[1]), at(a[2], a[3]), 0))),
    (SYS_renameat2, Always, Gate(|_, s, a| names::rename(s, at(a[0], a[1]), at(a[2], a[3]), a[4] as u32))),

    (SYS_truncate, Always, Gate(|_, s, a| attributes::truncate(s, file(a[0]), a[1] as i64))),
    (SYS_ftruncate, Always, Gate(|h, s, a| h.appends.truncate(s, a[0] as i32, a[1] as i64))),
    (SYS_fallocate, HasAny(1, !FALLOC_FL_KEEP_SIZE as u32), Gate(|h, s, a| h.appends.allocate(s, a))),
    (SYS_fcntl, DropsAppend, Gate(|h, s, a| h.appends.set_flags(s, a[0] as i32, a[2] as i32))),
    // The flags of an asynchronous write are in memory, and may include `RWF_NOAPPEND`.
    (SYS_io_setup, Always, Gate(|_, s, _| appends::save_all(s))),
    (SYS_chmod, Always, Gate(|_, s, a| attributes::chmod(s, file(a[0]), a[1]))),
    (SYS_fchmod, Always, Gate(|_, s, a| attributes::chmod(s, Descriptor(a[0] as i32), a[1]))),
    (SYS_fchmodat, Always, Gate(|_, s, a| attributes::chmod(s, Subject::Path(at(a[0], a[1]), 0), a[2]))),
    (SYS_chown, Always, Gate(|_, s, a| attributes::chown(s, file(a[0]), a[1], a[2]))),
    (SYS_lchown, Always, Gate(|_, s, a| attributes::chown(s, link(a[0]), a[1], a[2]))),
    (SYS_fchown, Always, Gate(|_, s, a| attributes::chown(s, Descriptor(a[0] as i32), a[1], a[2]))),
    (SYS_fchownat, Always, Gate(|_, s, a| attributes::chown(s, Subject::Path(at(a[0], a[1]), a[4] as i32), a[2], a[3]))),
    (SYS_utime, Always, Gate(|_, s, a| attributes::set_times(s, file(a[0]), a[1], Seconds))),
    (SYS_utimes, Always, Gate(|_, s, a| attributes::set_times(s, file(a[0]), a[1], Microseconds))),
    (SYS_futimesat, Always, Gate(|_, s, a| attributes::set_times(s, timed(a[0], a[1], 0), a[2], Microseconds))),
    (SYS_utimensat, Always, Gate(|_, s, a| attributes::set_times(s, timed(a[0], a[1], a[3] as i32), a[2], Nanoseconds))),
    (SYS_setxattr, Always, Gate(|_, s, a| attributes::set_xattr(s, file(a[0]), a))),
    (SYS_lsetxattr, Always, Gate(|_, s, a| attributes::set_xattr(s, link(a[0]), a))),
    (SYS_fsetxattr, Always, Gate(|_, s, a| attributes::set_xattr(s, Descriptor(a[0] as i32), a))),
    (SYS_removexattr, Always, Gate(|_, s, a| attributes::remove_xattr(s, file(a[0]), a[1]))),
    (SYS_lremovexattr, Always, Gate(|_, s, a| attributes::remove_xattr(s, link(a[0]), a[1]))),
    (SYS_fremovexattr, Always, Gate(|_, s, a| attributes::remove_xattr(s, Descriptor(a[0] as i32), a[1]))),

    (SYS_connect, Always, Gate(|h, s, a| h.sockets.connect(s, a[0] as i32, a[1], a[2]))),
    (SYS_bind, Always, Gate(|h, s, a| sockets::bind(&h.sockets, s, a[0] as i32, a[1], a[2]))),
    (SYS_listen, Always, Gate(|h, s, a| sockets::listen(&h.sockets, s, a[0] as i32, a[1] as i32))),
    (SYS_sendto, NotNull(4), Gate(|h, s, a| transfer::send_to(&h.sockets, s, a))),
    (SYS_sendmsg, Always, Gate(|h, s, a| transfer::send_message(&h.sockets, s, a[0] as i32, a[1], a[2] as i32))),
    (SYS_sendmmsg, Always, Gate(|h, s, a| transfer::send_messages(&h.sockets, s, a[0] as i32, a[1], a[2] as u32, a[3] as i32))),
    (SYS_clone, SharesDescriptors, Gate(|_, s, _| s.share_descriptors())),
    // These only keep a redirect out of sight.
    (SYS_getpeername, Always, Gate(|h, s, a| h.sockets.peer_name(s, a[0] as i32, a[1], a[2]))),
    (SYS_recvfrom, NotNull(4), Gate(|h, s, a| transfer::receive_from(&h.sockets, s, a))),
    (SYS_recvmsg, Always, Gate(|h, s, a| transfer::receive_message(&h.sockets, s, a[0] as i32, a[1], a[2] as i32))),

    // The gate could not read the calls of a process that is not dumpable. This "succeeds" and changes nothing.
    (SYS_prctl, Is(0, PR_SET_DUMPABLE as u32), Fixed(Errno::UnknownErrno)),
    // The gate's threads would not be under a program's own Landlock rules, so it must not believe that it has any.
    (SYS_landlock_create_ruleset, Always, Fixed(Errno::EOPNOTSUPP)),
];

/// For kernels whose Landlock cannot keep signals inside the sandbox.
#[rustfmt::skip]
const SIGNAL_TRAPS: &[Trap] = &[
    (SYS_kill, Always, Gate(|h, _, a| h.signals.kill(a[0] as i32))),
    (SYS_tkill, Always, Gate(|h, _, a| h.signals.signal(a[0] as i32))),
    (SYS_tgkill, Always, Gate(|h, _, a| h.signals.signal(a[0] as i32))),
    (SYS_rt_sigqueueinfo, Always, Gate(|h, _, a| h.signals.signal(a[0] as i32))),
    (SYS_rt_tgsigqueueinfo, Always, Gate(|h, _, a| h.signals.signal(a[0] as i32))),
    (SYS_fcntl, Is(1, F_SETOWN as u32), Gate(|h, _, a| h.signals.kill(a[2] as i32))),
    // These name their target by a descriptor or in memory, where it could be swapped.
    (SYS_pidfd_send_signal, Always, Fixed(Errno::ENOSYS)),
    (SYS_fcntl, Is(1, F_SETOWN_EX), Fixed(Errno::EPERM)),
    (SYS_ioctl, Is(1, FIOSETOWN), Fixed(Errno::EPERM)),
    (SYS_ioctl, Is(1, SIOCSPGRP), Fixed(Errno::EPERM)),
];

/// For where a caller's descriptors cannot be copied.
#[rustfmt::skip]
const BROKER_TRAPS: &[Trap] = &[
    (SYS_socket, Always, Gate(|h, s, a| brokered::create(&h.sockets, s, a))),
    (SYS_socketpair, Always, Gate(|h, s, a| brokered::create_pair(&h.sockets, s, a))),
    (SYS_getsockname, Always, Gate(|h, s, a| brokered::own_name(&h.sockets, s, a))),
    (SYS_getsockopt, IsNot(1, SOL_TCP as u32), Gate(|h, s, a| brokered::option(&h.sockets, s, a))),
    (SYS_setsockopt, IsNot(1, SOL_TCP as u32), Gate(|h, s, a| brokered::set_option(&h.sockets, s, a))),
    (SYS_recvmmsg, Always, Gate(|h, s, a| transfer::receive_messages(&h.sockets, s, a))),
];

/// The handlers that remember something between calls.
pub struct Handlers {
    images: Images,
    opener: Opener,
    appends: Appends,
    sockets: Sockets,
    signals: Signals,
    rings: Arc<Rings>,
    sink: Sink,
}

impl Handlers {
    pub fn new(
        watch: Watch,
        agents: Names,
        sink: &Sink,
        floor: Arc<Floor>,
        rings: Rings,
        terminal: Option<Node>,
        keeper: i32,
    ) -> anyhow::Result<Self> {
        let broker = (!container::can_copy_descriptors()).then(|| Broker::start(keeper.cast_unsigned())).transpose()?;
        let (watch, rings) = (Arc::new(watch), Arc::new(rings));
        let loader = Loader::new(Arc::clone(&watch), Arc::clone(sink), Arc::clone(&floor));
        Ok(Self {
            opener: Opener::new(watch.secrets.clone(), loader, Terminals::new(terminal), Arc::clone(&rings)),
            appends: Appends(Arc::clone(&floor)),
            images: Images::new(watch, agents, Arc::clone(sink), floor, keeper),
            sockets: Sockets::new(broker),
            signals: Signals::new(keeper),
            rings,
            sink: Arc::clone(sink),
        })
    }

    pub fn broker(&self) -> Option<&Broker> {
        self.sockets.broker()
    }

    pub fn handle(&self, syscall: &mut Syscall<'_>, call: &Notification) -> Outcome {
        self.images.identify(syscall)?;
        if let Some(refusal) = floor::named_refusal(call.number, call.arguments) {
            return Err(forbidden::report(refusal, call, &self.sink).into());
        }
        if let Some(broker) = self.broker().filter(|_| [SYS_execve, SYS_execveat].contains(&call.number)) {
            broker.note_exec(syscall.caller());
        }
        let handler =
            TRAPS.iter().chain(SIGNAL_TRAPS).chain(BROKER_TRAPS).find_map(|&(number, when, handler)| match handler {
                Gate(handler) if number == call.number && when.admits(call.arguments) => Some(handler),
                _ => None,
            });
        handler.ok_or(Errno::ENOSYS)?(self, syscall, call.arguments)
    }
}

/// The floor's filter refuses other architectures, and a refusal outranks a trap, so this one need not look.
pub fn compile(landlock_abi: u32) -> Vec<sock_filter> {
    let mut program: Vec<sock_filter> = Vec::new();
    let for_signals = if landlock_abi < SCOPED_SIGNALS_ABI { SIGNAL_TRAPS } else { &[] };
    let for_broker = if container::can_copy_descriptors() { &[] } else { BROKER_TRAPS };
    for &(number, when, handler) in TRAPS.iter().chain(for_signals).chain(for_broker).filter(|trap| trap.0 != ABSENT) {
        let tests: Vec<sock_filter> = when.compile();
        program.extend([LOAD_NUMBER, jump(BPF_JEQ, number as u32, 0, tests.len() as u8 + 1)]);
        program.extend(tests);
        program.push(finish(match handler {
            Gate(_) => SECCOMP_RET_USER_NOTIF,
            Fixed(errno) => SECCOMP_RET_ERRNO | errno as u32,
        }));
    }
    program.push(finish(SECCOMP_RET_ALLOW));
    program
}

impl When {
    /// Tells apart the traps of one call. The filter has made the rest of the test.
    fn admits(self, arguments: [u64; 6]) -> bool {
        match self {
            Is(index, value) => arguments[index as usize] as u32 == value,
            DropsAppend => arguments[1] as i32 == F_SETFL,
            _ => true,
        }
    }
    /// Goes on to the next instruction if the test passes, and skips that one if not.
    fn compile(self) -> Vec<sock_filter> {
        match self {
            Always => Vec::new(),
            Is(index, value) => vec![load_low(index), jump(BPF_JEQ, value, 0, 1)],
            IsNot(index, value) => vec![load_low(index), jump(BPF_JEQ, value, 1, 0)],
            NotNull(index) => {
                vec![load_low(index), jump(BPF_JEQ, 0, 0, 2), load_high(index), jump(BPF_JEQ, 0, 1, 0)]
            }
            HasAny(index, bits) => vec![load_low(index), jump(BPF_JSET, bits, 0, 1)],
            SharesDescriptors => {
                vec![load_low(0), jump(BPF_JSET, CLONE_THREAD as u32, 2, 0), jump(BPF_JSET, CLONE_FILES as u32, 0, 1)]
            }
            DropsAppend => {
                vec![
                    load_low(1),
                    jump(BPF_JEQ, F_SETFL as u32, 0, 3),
                    load_low(2),
                    jump(BPF_JSET, O_APPEND as u32, 1, 0),
                ]
            }
            OpensFile(index) => vec![load_low(index), jump(BPF_JSET, O_PATH as u32, 1, 0)],
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::floor::account;

    #[test]
    fn the_gate_traps_what_the_docs_say() {
        let mut trapped = BTreeSet::from_iter(TRAPS.iter().chain(SIGNAL_TRAPS).map(|trap| trap.0));
        // A clone is only noted. Only the hooks need `io_submit`, and only one architecture `set_tid_address`.
        trapped.retain(|&call| call != ABSENT && call != SYS_clone);
        trapped.extend([SYS_io_submit, SYS_set_tid_address]);
        assert_eq!(trapped, account::section("Gated"));
    }
}
