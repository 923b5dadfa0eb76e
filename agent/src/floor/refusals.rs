//! The system calls that no sandbox may make, each with its errno and its reason. `docs/floor.md` lists them, and a test
//! keeps the two the same.

use std::sync::LazyLock;

use nix::errno::Errno;
use syshold_sys::arch::{ABSENT, calls::*};

use Test::{Has, Is, IsNot, NotNull};

/// `mseal`, the last call of Linux 6.12. A later one may be a new way to do what a gate holds, so it gets `ENOSYS`.
pub const NEWEST_CALL: c_long = SYS_mseal;

/// A test of one argument, by its index. All but `NotNull` look at the low 32 bits only, as the kernel does.
#[derive(Clone, Copy, Debug)]
pub enum Test {
    Is(u8, c_int),
    IsNot(u8, c_int),
    /// The bits of the mask, given first, have this value.
    Has(u8, c_int, c_int),
    NotNull(u8),
}

/// A call, and the tests that must all pass for it to be refused.
pub type Case = (c_long, Vec<Test>);

#[derive(Debug)]
pub struct Refusal {
    pub what: &'static str,
    pub errno: Errno,
    pub reason: &'static str,
    pub cases: Vec<Case>,
}

const SOCKET_TYPE_MASK: c_int = 0xf;
const SOCKET_PACKET: c_int = 10;
const RTTIME: c_int = RLIMIT_RTTIME as c_int;

/// They need only a descriptor that is open for reading, and reach no hook.
const FILE_IOCTLS: [Ioctl; 15] = [
    FS_IOC_SETFLAGS,
    FS_IOC32_SETFLAGS,
    FS_IOC_SETVERSION,
    0x401c_5820, // FS_IOC_FSSETXATTR
    0x4080_6685, // FS_IOC_ENABLE_VERITY
    0x800c_6613, // FS_IOC_SET_ENCRYPTION_POLICY
    0x4008_6604, // EXT4_IOC_SETVERSION
    0x4004_7211, // FAT_IOCTL_SET_ATTRIBUTES
    0x5000_9401, // BTRFS_IOC_SNAP_CREATE
    0x5000_9417, // BTRFS_IOC_SNAP_CREATE_V2
    0x5000_940e, // BTRFS_IOC_SUBVOL_CREATE
    0x5000_9418, // BTRFS_IOC_SUBVOL_CREATE_V2
    0x4008_941a, // BTRFS_IOC_SUBVOL_SETFLAGS
    0x5000_940f, // BTRFS_IOC_SNAP_DESTROY
    0x5000_943f, // BTRFS_IOC_SNAP_DESTROY_V2
];

/// The older forms of `fallocate`, and ext4's defragmenter.
const BLOCK_IOCTLS: [Ioctl; 4] = [
    0x4030_5829, // FS_IOC_UNRESVSP
    0x4030_582b, // FS_IOC_UNRESVSP64
    0x4030_5839, // FS_IOC_ZERO_RANGE
    0xc028_660f, // EXT4_IOC_MOVE_EXT
];

impl Refusal {
    /// Whether a gate hears of it and says so. The others are what programs try and then do without: to them these
    /// errors mean a kernel that lacks the feature.
    pub fn is_named(&self) -> bool {
        !matches!(self.errno, Errno::ENOSYS | Errno::EOPNOTSUPP | Errno::ENOPROTOOPT)
    }
}

impl Test {
    fn passes(self, arguments: [u64; 6]) -> bool {
        let low = |index: u8| arguments[usize::from(index)] as c_int;
        match self {
            Is(index, value) => low(index) == value,
            IsNot(index, value) => low(index) != value,
            Has(index, mask, value) => low(index) & mask == value,
            NotNull(index) => arguments[usize::from(index)] != 0,
        }
    }
}

/// The refusal for which the filter has sent a call to a gate, if it was for one.
pub fn named_refusal(number: c_long, arguments: [u64; 6]) -> Option<&'static Refusal> {
    static NAMED: LazyLock<Vec<Refusal>> = LazyLock::new(|| all().into_iter().filter(Refusal::is_named).collect());
    let applies = |(call, tests): &Case| *call == number && tests.iter().all(|test| test.passes(arguments));
    NAMED.iter().find(|refusal| refusal.cases.iter().any(applies))
}

pub fn all() -> Vec<Refusal> {
    [ways_round_the_gates(), sockets(), ways_out(), kernel_surface()].into_iter().flatten().collect()
}

fn always(calls: &[c_long]) -> Vec<Case> {
    calls.iter().filter(|&&call| call != ABSENT).map(|&call| (call, Vec::new())).collect()
}

fn ioctls(requests: &[Ioctl]) -> Vec<Case> {
    requests.iter().map(|&request| (SYS_ioctl, vec![Is(1, request as c_int)])).collect()
}

fn flag(index: u8, bit: c_int) -> Vec<Test> {
    vec![Has(index, bit, bit)]
}

fn none_of(index: u8, values: &[c_int]) -> Vec<Test> {
    values.iter().map(|&value| IsNot(index, value)).collect()
}

fn ways_round_the_gates() -> Vec<Refusal> {
    vec![
        Refusal {
            what: "`io_uring_*`",
            errno: Errno::ENOSYS,
            reason: "A ring opens, deletes and connects with no system call to hold. Programs fall back.",
            cases: always(&[SYS_io_uring_setup, SYS_io_uring_enter, SYS_io_uring_register]),
        },
        Refusal {
            what: "`clone3`",
            errno: Errno::ENOSYS,
            reason: "It can start a child in another cgroup, and a filter cannot read its flags. libc falls back.",
            cases: always(&[SYS_clone3]),
        },
        Refusal {
            what: "`fchmodat2`, `uselib`",
            errno: Errno::ENOSYS,
            reason: "Second ways to change a mode and to load code. libc falls back.",
            cases: always(&[SYS_fchmodat2, SYS_uselib]),
        },
        Refusal {
            what: "`seccomp` with a new listener",
            errno: Errno::EPERM,
            reason: "The newest listener would answer in the gate's place.",
            cases: vec![(SYS_seccomp, flag(1, SECCOMP_FILTER_FLAG_NEW_LISTENER as c_int))],
        },
        Refusal {
            what: "`open_by_handle_at`",
            errno: Errno::EPERM,
            reason: "It opens a file without a path.",
            cases: always(&[SYS_open_by_handle_at]),
        },
        Refusal {
            what: "ioctls that set a file's flags, version, verity or encryption, or change btrfs subvolumes",
            errno: Errno::EPERM,
            reason: "They change files through a descriptor that is open only for reading.",
            cases: ioctls(&FILE_IOCTLS),
        },
        Refusal {
            what: "`RWF_NOAPPEND`; ioctls that free, zero or swap a file's blocks",
            errno: Errno::EOPNOTSUPP,
            reason: "They overwrite through a descriptor that was opened to append. libc falls back.",
            cases: [vec![(SYS_pwritev2, flag(5, RWF_NOAPPEND))], ioctls(&BLOCK_IOCTLS)].concat(),
        },
    ]
}

fn sockets() -> Vec<Refusal> {
    let internet = |tests: Vec<Test>| [AF_INET, AF_INET6].map(|family| [vec![Is(0, family)], tests.clone()].concat());
    let other_types = [SOCK_RAW, SOCK_RDM, SOCK_SEQPACKET, SOCK_DCCP, SOCKET_PACKET]
        .into_iter()
        .flat_map(|kind| internet(vec![Has(1, SOCKET_TYPE_MASK, kind)]));
    let other_protocols = internet(none_of(2, &[0, IPPROTO_TCP, IPPROTO_UDP, IPPROTO_MPTCP]));
    let other_netlink: Vec<Test> = vec![Is(0, AF_NETLINK), IsNot(2, NETLINK_ROUTE), IsNot(2, NETLINK_KOBJECT_UEVENT)];
    let option = |level: c_int, name: c_int| (SYS_setsockopt, vec![Is(1, level), Is(2, name)]);
    vec![
        Refusal {
            what: "sockets that are not unix, IPv4, IPv6 or netlink",
            errno: Errno::EAFNOSUPPORT,
            reason: "No gate knows their addresses: vsock, Bluetooth, packet and the rest.",
            cases: vec![
                (SYS_socket, none_of(0, &[AF_UNIX, AF_INET, AF_INET6, AF_NETLINK])),
                (SYS_socketpair, none_of(0, &[AF_UNIX])),
            ],
        },
        Refusal {
            what: "IP sockets that are not TCP or UDP; netlink that is not routing",
            errno: Errno::EPROTONOSUPPORT,
            reason: "SCTP, ping and raw sockets reach addresses that no gate has seen.",
            cases: other_types.chain(other_protocols).chain([other_netlink]).map(|tests| (SYS_socket, tests)).collect(),
        },
        Refusal {
            what: "netlink for device events",
            errno: Errno::EOPNOTSUPP,
            reason: "It is a channel to services outside. Browsers try it, and do without.",
            cases: vec![(SYS_socket, vec![Is(0, AF_NETLINK), Is(2, NETLINK_KOBJECT_UEVENT)])],
        },
        Refusal {
            what: "MPTCP",
            errno: Errno::ENOPROTOOPT,
            reason: "It reaches addresses that no gate has seen. Programs fall back on TCP.",
            cases: internet(vec![Is(2, IPPROTO_MPTCP)]).map(|tests| (SYS_socket, tests)).into(),
        },
        Refusal {
            what: "IPv4 options, IPv6 routing headers, `TCP_ULP`",
            errno: Errno::ENOPROTOOPT,
            reason: "They send to another first hop, or turn an allowed socket into another protocol.",
            cases: vec![
                option(IPPROTO_IP, IP_OPTIONS),
                option(IPPROTO_IP, IP_RETOPTS),
                option(IPPROTO_IPV6, IPV6_RTHDR),
                option(IPPROTO_IPV6, IPV6_2292PKTOPTIONS),
                option(IPPROTO_TCP, TCP_ULP),
            ],
        },
    ]
}

fn ways_out() -> Vec<Refusal> {
    vec![
        Refusal {
            what: "new user namespaces, `setns`",
            errno: Errno::EPERM,
            reason: "They give capabilities back, and with them mounts that change what a path means.",
            cases: vec![
                (SYS_clone, flag(0, CLONE_NEWUSER)),
                (SYS_unshare, flag(0, CLONE_NEWUSER)),
                (SYS_setns, vec![]),
            ],
        },
        Refusal {
            what: "`TIOCSTI`, `TIOCLINUX`, `TIOCSETD`",
            errno: Errno::EPERM,
            reason: "They type into a terminal, or load a line discipline.",
            cases: ioctls(&[TIOCSTI, TIOCLINUX, TIOCSETD]),
        },
        Refusal {
            what: "setting a limit by pid with `prlimit`",
            errno: Errno::EPERM,
            reason: "It could starve or kill the supervisor, which has the same uid.",
            cases: vec![(SYS_prlimit64, vec![IsNot(0, 0), NotNull(2)])],
        },
        Refusal {
            what: "setting `RLIMIT_RTTIME`",
            errno: Errno::EPERM,
            reason: "That limit marks a process as sandboxed.",
            cases: vec![(SYS_setrlimit, vec![Is(0, RTTIME)]), (SYS_prlimit64, vec![Is(1, RTTIME), NotNull(2)])],
        },
        Refusal {
            what: "`add_key`, `request_key`, `keyctl`",
            errno: Errno::ENOSYS,
            reason: "The user's keyrings hold credentials, and Landlock does not cover them.",
            cases: always(&[SYS_add_key, SYS_request_key, SYS_keyctl]),
        },
    ]
}

fn kernel_surface() -> Vec<Refusal> {
    vec![
        Refusal {
            what: "`bpf`, `perf_event_open`, `userfaultfd`, `fanotify_init`, `syslog`, `modify_ldt`",
            errno: Errno::EPERM,
            reason: "They watch other processes or stall the kernel, and builds do not need them.",
            cases: always(&[
                SYS_bpf,
                SYS_perf_event_open,
                SYS_userfaultfd,
                SYS_fanotify_init,
                SYS_syslog,
                SYS_modify_ldt,
            ]),
        },
        Refusal {
            what: "the mount calls, `chroot`, `pivot_root`",
            errno: Errno::EPERM,
            reason: "They change what a path means.",
            cases: always(&[
                SYS_mount,
                SYS_umount2,
                SYS_open_tree,
                SYS_move_mount,
                SYS_fsopen,
                SYS_fsconfig,
                SYS_fsmount,
                SYS_fspick,
                SYS_mount_setattr,
                SYS_chroot,
                SYS_pivot_root,
            ]),
        },
        Refusal {
            what: "modules, `kexec_*`, `reboot`, swap, `acct`, quotas, port I/O",
            errno: Errno::EPERM,
            reason: "They administer the machine. A second lock, behind the missing capabilities.",
            cases: always(&[
                SYS_init_module,
                SYS_finit_module,
                SYS_delete_module,
                SYS_kexec_load,
                SYS_kexec_file_load,
                SYS_reboot,
                SYS_swapon,
                SYS_swapoff,
                SYS_acct,
                SYS_quotactl,
                SYS_quotactl_fd,
                SYS_iopl,
                SYS_ioperm,
            ]),
        },
    ]
}
