//! Runs a program under a seccomp filter that refuses what Docker's default profile does on x86-64, for a container
//! with no capabilities. The list was compared with `seccomp/default.json` of moby/profiles.
//!
//! Started under the name `syshold`, it runs the `syshold-itself` beside it.

use std::{collections::BTreeMap, env, os::unix::process::CommandExt, process::Command};

use anyhow::{Context, Result};
use libc::*;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen::Dword, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
    TargetArch,
};

#[rustfmt::skip]
const REFUSED: &[c_long] = &[
    SYS__sysctl, SYS_acct, SYS_add_key, SYS_afs_syscall, SYS_bpf, SYS_chroot, SYS_clock_settime, SYS_delete_module,
    SYS_fanotify_init, SYS_finit_module, SYS_fsconfig, SYS_fsmount, SYS_fsopen, SYS_fspick, SYS_get_mempolicy,
    SYS_getpmsg, SYS_init_module, SYS_io_uring_enter, SYS_io_uring_register, SYS_io_uring_setup, SYS_ioperm, SYS_iopl,
    SYS_kcmp, SYS_kexec_file_load, SYS_kexec_load, SYS_keyctl, SYS_lookup_dcookie, SYS_mbind, SYS_migrate_pages,
    SYS_mount, SYS_mount_setattr, SYS_move_mount, SYS_move_pages, SYS_nfsservctl, SYS_open_by_handle_at, SYS_open_tree,
    SYS_perf_event_open, SYS_pidfd_getfd, SYS_pivot_root, SYS_process_madvise, SYS_putpmsg, SYS_quotactl,
    SYS_quotactl_fd, SYS_reboot, SYS_request_key, SYS_security, SYS_set_mempolicy, SYS_set_mempolicy_home_node,
    SYS_setdomainname, SYS_sethostname, SYS_setns, SYS_settimeofday, SYS_swapoff, SYS_swapon, SYS_sysfs, SYS_syslog,
    SYS_tuxcall, SYS_umount2, SYS_unshare, SYS_uselib, SYS_userfaultfd, SYS_ustat, SYS_vhangup, SYS_vserver,
    // create_module, get_kernel_syms, query_module, the three lsm_* calls and open_tree_attr
    174, 177, 178, 459, 460, 461, 467,
];
const NAMESPACES: [c_int; 7] =
    [CLONE_NEWNS, CLONE_NEWCGROUP, CLONE_NEWUTS, CLONE_NEWIPC, CLONE_NEWUSER, CLONE_NEWPID, CLONE_NEWNET];
const PERSONALITIES: [u64; 5] = [0, 8, 0x2_0000, 0x2_0008, 0xffff_ffff];

fn main() -> Result<()> {
    let first = |operator, value| SeccompCondition::new(0, Dword, operator, value);
    let each =
        |tests: Vec<_>| tests.into_iter().map(|test| SeccompRule::new(vec![test?])).collect::<Result<Vec<_>, _>>();
    let mut refused = BTreeMap::from_iter(REFUSED.iter().map(|&call| (call, Vec::new())));
    refused.insert(
        SYS_clone,
        each(NAMESPACES.map(|flag| first(SeccompCmpOp::MaskedEq(flag as u64), flag as u64)).into())?,
    );
    refused.insert(SYS_socket, each([AF_ALG, AF_VSOCK].map(|family| first(SeccompCmpOp::Eq, family as u64)).into())?);
    let other_personality =
        PERSONALITIES.map(|known| first(SeccompCmpOp::Ne, known)).into_iter().collect::<Result<_, _>>()?;
    refused.insert(SYS_personality, vec![SeccompRule::new(other_personality)?]);
    for (calls, errno) in [(refused, EPERM), ([(SYS_clone3, Vec::new())].into(), ENOSYS)] {
        let filter =
            SeccompFilter::new(calls, SeccompAction::Allow, SeccompAction::Errno(errno as u32), TargetArch::x86_64)?;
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
