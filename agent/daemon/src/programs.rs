//! Attaches each program where this kernel will run it, and pins it there.

use std::{
    fmt,
    fs::{self, File},
    os::fd::{AsFd, OwnedFd},
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use aya::{
    Ebpf,
    maps::{HashMap, MapData},
    programs::{CgroupAttachMode, CgroupSockAddr, Program, links::FdLink},
};
use aya_obj::generated::bpf_attach_type::{self, BPF_LSM_MAC, BPF_MODIFY_RETURN, BPF_TRACE_FENTRY, BPF_TRACE_FEXIT};
use bytemuck::Zeroable;
use nix::{
    errno::Errno,
    sched::{self, CpuSet},
    unistd::Pid,
};
use syshold_abi::{Query, Sandbox};
use syshold_sys::bpf::{self, Plain};

use super::{btf::Btf, cgroup::Cgroup, instance::Instance, trampoline::Loader};

pub const REFUSED: &str = "this host refuses to load eBPF LSM programs, even for root; use `--backend seccomp`";
/// The program that answers a [`Query`].
const QUERY_HOOK: &str = "file_fcntl";
/// The program that sees each new program start.
const STARTED: &str = "bprm_committed_creds";

/// Starts the names of the programs that run before Landlock does, only so that its refusals can be named.
const EARLY: &str = "before_";

/// Fails at once on a host that lets nobody load an LSM program. Such a host is offered no other kind.
pub fn check_host() -> Result<()> {
    ensure!(!matches!(bpf::offer_empty_lsm_program(), Errno::EPERM | Errno::ENOSYS), REFUSED);
    Ok(())
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AttachMode {
    Lsm,
    /// On the `security_*` functions that call the LSMs, where `bpf` is not among those.
    FmodRet,
}

impl fmt::Display for AttachMode {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Lsm => "LSM hooks",
            Self::FmodRet => "fmod_ret hooks",
        })
    }
}

pub struct Programs {
    pub attach_mode: AttachMode,
    /// Those that the kernel could skip, and that no call may go past.
    watched: Vec<OwnedFd>,
    /// Those that redirect a socket, which each sandbox's cgroup needs.
    routing: Vec<(bpf_attach_type, OwnedFd)>,
}

impl Programs {
    pub fn attach(object: &mut Ebpf, kernel: &Btf<'_>, unscoped: bool, instance: &Instance) -> Result<Self> {
        let loader: Loader = Loader::new(object)?;
        let attach_mode: AttachMode =
            if runs_lsm_programs(object, &loader, kernel)? { AttachMode::Lsm } else { AttachMode::FmodRet };
        let mut programs: Self = Self { attach_mode, watched: Vec::new(), routing: Vec::new() };
        fs::create_dir_all(&instance.pins)?;
        for (name, program) in object.programs_mut() {
            let (how, target): (bpf_attach_type, Option<u32>) = match program {
                Program::CgroupSockAddr(program) => {
                    // Also to the daemon's empty cgroup: the first attachment on a host patches the kernel, which is slow.
                    attach_to_cgroup(program, instance)?.pin(instance.pins.join(name))?;
                    programs.routing.push((routing_site(name)?, program.fd()?.as_fd().try_clone_to_owned()?));
                    continue;
                }
                Program::FExit(_) => (BPF_TRACE_FEXIT, kernel.function(name)),
                _ => match site(name, attach_mode, kernel, unscoped) {
                    Some((how, function)) => (how, kernel.function(&function)),
                    None => continue,
                },
            };
            let target: u32 = target.with_context(|| format!("this kernel has no place for the hook `{name}`"))?;
            let loaded: OwnedFd = loader.load(name, how, target)?;
            bpf::attach(loaded.as_fd())
                .and_then(|link| bpf::pin(link.as_fd(), &instance.pins.join(name)))
                .with_context(|| format!("cannot attach the hook `{name}`"))?;
            // The other hooks that return nothing only make room or add marks, and the one on an exit narrows a race.
            if how == BPF_MODIFY_RETURN && !name.starts_with(EARLY) || (how, name) == (BPF_TRACE_FENTRY, STARTED) {
                programs.watched.push(loaded);
            }
        }
        if attach_mode == AttachMode::FmodRet {
            provoke_preemption()?;
            ensure!(
                programs.skipped()? == 0,
                "this kernel can preempt an fmod_ret hook and then skips it; add `bpf` to `lsm=` on its command \
                 line, or use `--backend seccomp`"
            );
        }
        Ok(programs)
    }

    pub fn route(&self, cgroup: &Cgroup) -> Result<()> {
        let directory = File::open(&cgroup.path)?;
        let attach = |(how, program): &(_, OwnedFd)| bpf::attach_to_cgroup(program.as_fd(), *how, directory.as_fd());
        self.routing.iter().try_for_each(attach).context("cannot attach the hooks for sockets to the sandbox's cgroup")
    }

    /// The kernel skips a tracing program on a CPU where another run of it has been preempted, and counts that.
    pub fn skipped(&self) -> Result<u64> {
        let counts = self.watched.iter().map(|program| bpf::skipped_runs(program.as_fd()));
        counts.sum::<nix::Result<u64>>().context("cannot ask the kernel about the hooks")
    }
}

/// How and to which function an LSM program attaches, if this kernel needs it. Most are named after their hook.
fn site(program: &str, attach_mode: AttachMode, kernel: &Btf<'_>, unscoped: bool) -> Option<(bpf_attach_type, String)> {
    if let Some(hook) = program.strip_prefix(EARLY) {
        // Otherwise the other hooks are there already.
        return (attach_mode == AttachMode::Lsm).then(|| (BPF_MODIFY_RETURN, format!("security_{hook}")));
    }
    let prefix: &str = if attach_mode == AttachMode::Lsm { "bpf_lsm_" } else { "security_" };
    let arity = |hook: &str| kernel.arity(&format!("{prefix}{hook}"));
    let hook: &str = match program {
        "inode_setattr" => (arity(program) == Some(2)).then_some(program),
        "inode_setattr_mapped" => (arity("inode_setattr") != Some(2)).then_some("inode_setattr"),
        "inode_set_acl" | "inode_remove_acl" => arity(program).map(|_| program),
        "task_kill" | "file_ioctl" => unscoped.then_some(program),
        _ => Some(program),
    }?;
    let (how, hook): (bpf_attach_type, &str) = match (attach_mode, hook) {
        (AttachMode::Lsm, _) => (BPF_LSM_MAC, hook),
        // These return nothing.
        (_, STARTED | "d_instantiate" | "file_free_security" | "inode_free_security") => {
            (BPF_TRACE_FENTRY, hook.trim_end_matches("_security"))
        }
        _ => (BPF_MODIFY_RETURN, hook.trim_end_matches("_security")),
    };
    Some((how, format!("{prefix}{hook}")))
}

fn routing_site(program: &str) -> Result<bpf_attach_type> {
    use bpf_attach_type::*;
    Ok(match program {
        "connect4" => BPF_CGROUP_INET4_CONNECT,
        "connect6" => BPF_CGROUP_INET6_CONNECT,
        "sendmsg4" => BPF_CGROUP_UDP4_SENDMSG,
        "sendmsg6" => BPF_CGROUP_UDP6_SENDMSG,
        "recvmsg4" => BPF_CGROUP_UDP4_RECVMSG,
        "recvmsg6" => BPF_CGROUP_UDP6_RECVMSG,
        "getpeername4" => BPF_CGROUP_INET4_GETPEERNAME,
        "getpeername6" => BPF_CGROUP_INET6_GETPEERNAME,
        _ => bail!("the hook `{program}` has no place on a cgroup"),
    })
}

fn attach_to_cgroup(program: &mut CgroupSockAddr, instance: &Instance) -> Result<FdLink> {
    program.load()?;
    let link = program.attach(&instance.directory, CgroupAttachMode::Single)?;
    Ok(program.take_link(link)?.try_into()?)
}

/// An LSM program attaches even where `bpf` is missing from `lsm=`, and is never called. So this asks one a question.
fn runs_lsm_programs(object: &mut Ebpf, loader: &Loader, kernel: &Btf<'_>) -> Result<bool> {
    let target: u32 = kernel.function(&format!("bpf_lsm_{QUERY_HOOK}")).context("this kernel has no eBPF LSM")?;
    let _link: OwnedFd = bpf::attach(loader.load(QUERY_HOOK, BPF_LSM_MAC, target)?.as_fd())
        .map_err(|errno| anyhow!("{}; use `--backend seccomp`", cannot_attach(errno)))?;
    let mut sandboxes: HashMap<&mut MapData, u64, Plain<Sandbox>> =
        object.map_mut("SANDBOXES").context("the hooks have no sandboxes")?.try_into()?;
    // No cgroup has the id zero.
    let token: u64 = super::hooks::random()?;
    sandboxes.insert(0, Plain(Sandbox { token, ..Sandbox::zeroed() }), 0)?;
    let is_answered: bool = bpf::query(File::open("/")?.as_fd(), &Query { token, ..Query::zeroed() }).is_some();
    sandboxes.remove(&0)?;
    Ok(is_answered)
}

fn cannot_attach(errno: Errno) -> String {
    match errno {
        // The kernel's own `ENOTSUPP`, which no C library names.
        Errno::UnknownErrno => {
            "this kernel cannot attach eBPF programs to its functions, which on arm64 takes Linux 6.4 \
                                or later with CONFIG_DYNAMIC_FTRACE_WITH_DIRECT_CALLS"
                .into()
        }
        _ => format!("cannot attach an eBPF LSM program ({errno})"),
    }
}

/// One thread passes a hook in a loop, and another on the same CPU keeps waking up and passing it too.
fn provoke_preemption() -> Result<()> {
    const WAKINGS: u32 = 300;
    let (file, is_over): (File, AtomicBool) = (File::open("/")?, AtomicBool::new(false));
    let mut one_cpu: CpuSet = CpuSet::new();
    one_cpu.set(sched::sched_getcpu()?)?;
    let settle = || _ = sched::sched_setaffinity(Pid::from_raw(0), &one_cpu);
    let pass = || _ = bpf::query(file.as_fd(), &Query::zeroed());
    thread::scope(|scope| {
        scope.spawn(|| {
            settle();
            while !is_over.load(Ordering::Relaxed) {
                pass();
            }
        });
        scope.spawn(|| {
            settle();
            let _ = bpf::run_promptly();
            for _ in 0..WAKINGS {
                thread::sleep(Duration::from_micros(200));
                pass();
            }
            is_over.store(true, Ordering::Relaxed);
        });
    });
    Ok(())
}
