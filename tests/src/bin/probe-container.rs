//! Runs a program under a seccomp filter that refuses what Docker's default profile does, for a container
//! with no capabilities. The list was compared with `seccomp/default.json` of moby/profiles.
//!
//! Started under the name `syshold`, it runs the `syshold-itself` beside it.

use std::{collections::BTreeMap, env, os::unix::process::CommandExt, process::Command};

use anyhow::{Context, Result};
use libc::*;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen::Dword, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};
use syscalls::x86_64::Sysno;

/// arm64 has no call that x86-64 lacks.
#[rustfmt::skip]
const REFUSED: &[Sysno] = { use Sysno::*; &[
    _sysctl, acct, add_key, afs_syscall, bpf, chroot, clock_settime, create_module, delete_module, fanotify_init,
    finit_module, fsconfig, fsmount, fsopen, fspick, get_kernel_syms, get_mempolicy, getpmsg, init_module,
    io_uring_enter, io_uring_register, io_uring_setup, ioperm, iopl, kcmp, kexec_file_load, kexec_load, keyctl,
    lookup_dcookie, lsm_get_self_attr, lsm_list_modules, lsm_set_self_attr, mbind, migrate_pages, mount, mount_setattr,
    move_mount, move_pages, nfsservctl, open_by_handle_at, open_tree, open_tree_attr, perf_event_open, pidfd_getfd,
    pivot_root, process_madvise, putpmsg, query_module, quotactl, quotactl_fd, reboot, request_key, security,
    set_mempolicy, set_mempolicy_home_node, setdomainname, sethostname, setns, settimeofday, swapoff, swapon, sysfs,
    syslog, tuxcall, umount2, unshare, uselib, userfaultfd, ustat, vhangup, vserver,
] };
const NAMESPACES: [c_int; 7] =
    [CLONE_NEWNS, CLONE_NEWCGROUP, CLONE_NEWUTS, CLONE_NEWIPC, CLONE_NEWUSER, CLONE_NEWPID, CLONE_NEWNET];
const PERSONALITIES: [u64; 5] = [0, 8, 0x2_0000, 0x2_0008, 0xffff_ffff];

fn main() -> Result<()> {
    let first = |operator, value| SeccompCondition::new(0, Dword, operator, value);
    let each =
        |tests: Vec<_>| tests.into_iter().map(|test| SeccompRule::new(vec![test?])).collect::<Result<Vec<_>, _>>();
    let native = REFUSED.iter().filter_map(|call| call.name().parse::<syscalls::Sysno>().ok());
    let mut refused = BTreeMap::from_iter(native.map(|call| (call.id().into(), Vec::new())));
    refused.insert(
        SYS_clone,
        each(NAMESPACES.map(|flag| first(SeccompCmpOp::MaskedEq(flag as u64), flag as u64)).into())?,
    );
    refused.insert(SYS_socket, each([AF_ALG, AF_VSOCK].map(|family| first(SeccompCmpOp::Eq, family as u64)).into())?);
    let other_personality =
        PERSONALITIES.map(|known| first(SeccompCmpOp::Ne, known)).into_iter().collect::<Result<_, _>>()?;
    refused.insert(SYS_personality, vec![SeccompRule::new(other_personality)?]);
    for (calls, errno) in [(refused, EPERM), ([(SYS_clone3, Vec::new())].into(), ENOSYS)] {
        let filter = SeccompFilter::new(
            calls,
            SeccompAction::Allow,
            SeccompAction::Errno(errno as u32),
            env::consts::ARCH.try_into()?,
        )?;
        seccompiler::apply_filter(&BpfProgram::try_from(filter)?)?;
    }

    let (own, mut arguments) = (env::current_exe()?, env::args_os());
    let name = arguments.next().unwrap_or_default();
    let error = if own.ends_with("syshold") {
        Command::new(own.with_file_name("syshold-itself")).arg0(name).args(arguments).exec()
    } else {
        Command::new(arguments.next().context("usage: probe-container PROGRAM [ARG...]")?).args(arguments).exec()
    };
    Err(error.into())
}
