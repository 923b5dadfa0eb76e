//! Loads the eBPF programs, attaches and pins them, and keeps the maps that the daemon writes.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::Path,
};

use anyhow::{Context, Result, anyhow, bail};
use aya::{
    Ebpf, EbpfLoader, VerifierLogLevel,
    maps::{Array, HashMap, Map, MapData, MapError, Queue, RingBuf},
    programs::{CgroupAttachMode, Program, ProgramError, links::FdLink},
};
use aya_log::EbpfLogger;
use bytemuck::{Pod, Zeroable};
use syshold_abi::{Btrfs, Config, Field, Hold, HoldKey, Layout, Pulse, Sandbox};

use super::{btf::Btf, instance::Instance};
use crate::{floor, sys::bpf::Plain};

static OBJECT: &[u8] = aya::include_bytes_aligned!("../../../agent-ebpf/hooks.o");

const KERNEL_TYPES: &str = "/sys/kernel/btf/vmlinux";
const BTRFS_TYPES: &str = "/sys/kernel/btf/btrfs";
/// The first Landlock ABI that keeps signals inside a domain.
const SCOPED_ABI: u32 = 6;
/// How much of the verifier's complaint is shown.
const VERIFIER_LINES: usize = 12;

pub struct Hooks {
    pub sandboxes: HashMap<MapData, u64, Plain<Sandbox>>,
    pub holds: HashMap<MapData, Plain<HoldKey>, Plain<Hold>>,
    pub pulse: Array<MapData, Plain<Pulse>>,
    pub reports: RingBuf<MapData>,
    pub diagnostics: EbpfLogger<&'static dyn log::Log>,
}

impl Hooks {
    pub fn load(instance: &Instance) -> Result<Self> {
        let types: Vec<u8> = fs::read(KERNEL_TYPES)
            .with_context(|| format!("cannot read {KERNEL_TYPES}; use a kernel built with CONFIG_DEBUG_INFO_BTF"))?;
        let kernel: Btf<'_> = Btf::parse(&types, None)?;
        if kernel.arity("bpf_lsm_path_unlink").is_none() {
            bail!("this kernel has no eBPF hooks on paths; use one built with CONFIG_BPF_LSM and CONFIG_SECURITY_PATH");
        }
        let mut layout: Layout = Layout::zeroed();
        for (offset, path) in layout.0.iter_mut().zip(Field::PATHS) {
            *offset = kernel.offset(path)?;
        }
        let unscoped: bool = floor::landlock_abi()? < SCOPED_ABI;
        let config: Config =
            Config { root: instance.cgroup.id()?, level: Instance::LEVEL, key: random()?, unscoped: unscoped.into() };
        let mut object: Ebpf = EbpfLoader::new()
            .btf(None)
            .allow_unsupported_maps()
            .verifier_log_level(VerifierLogLevel::DEBUG)
            .override_global("LAYOUT", &Plain(layout), true)
            .override_global("CONFIG", &Plain(config), true)
            .load(OBJECT)
            .context("cannot make the eBPF maps")?;

        let mut slots: Queue<MapData, u32> = take(&mut object, "FREE_SLOTS")?;
        (0..slots.capacity()).try_for_each(|slot| slots.push(slot, 0))?;

        let targets: aya::Btf = aya::Btf::parse(&types, aya::Endianness::default())?;
        fs::create_dir_all(&instance.pins)?;
        let mut programs: Vec<(&str, &mut Program)> = object.programs_mut().collect();
        // The LSM programs first: a host that refuses them gets no others.
        programs.sort_by_key(|(name, program)| (!matches!(program, Program::Lsm(_)), *name));
        for (name, program) in programs {
            if let Some(target) = target(name, &kernel, unscoped) {
                attach(program, target, &targets, instance)
                    .map_err(|error| explain(name, error))?
                    .pin(instance.pins.join(name))?;
            }
        }
        Ok(Self {
            sandboxes: take(&mut object, "SANDBOXES")?,
            holds: take(&mut object, "HOLDS")?,
            pulse: take(&mut object, "PULSE")?,
            reports: take(&mut object, "REPORTS")?,
            diagnostics: EbpfLogger::init(&mut object)?,
        })
    }
}

/// Where a program attaches in this kernel, if it is needed here. Most are named after their hook.
fn target<'a>(program: &'a str, kernel: &Btf<'_>, unscoped: bool) -> Option<&'a str> {
    let arity = |hook: &str| kernel.arity(&format!("bpf_lsm_{hook}"));
    match program {
        "inode_setattr" => (arity(program) == Some(2)).then_some(program),
        "inode_setattr_mapped" => (arity("inode_setattr") != Some(2)).then_some("inode_setattr"),
        "inode_set_acl" | "inode_remove_acl" => arity(program).map(|_| program),
        "task_kill" | "file_ioctl" => unscoped.then_some(program),
        _ => Some(program),
    }
}

fn attach(program: &mut Program, target: &str, targets: &aya::Btf, instance: &Instance) -> Result<FdLink> {
    macro_rules! link {
        ($program:ident, ($($load:expr),*), ($($attach:expr),*)) => {{
            $program.load($($load),*)?;
            let id = $program.attach($($attach),*)?;
            $program.take_link(id)?
        }};
    }
    Ok(match program {
        Program::Lsm(program) => link!(program, (target, targets), ()).into(),
        Program::FExit(program) => link!(program, (target, targets), ()).into(),
        Program::BtfTracePoint(program) => link!(program, (target, targets), ()).into(),
        Program::CgroupSockAddr(program) => {
            link!(program, (), (&instance.directory, CgroupAttachMode::Single)).try_into()?
        }
        _ => bail!("it is of an unknown kind"),
    })
}

fn explain(program: &str, error: anyhow::Error) -> anyhow::Error {
    match error.downcast_ref::<ProgramError>() {
        Some(ProgramError::LoadError { io_error, .. }) if io_error.raw_os_error() == Some(libc::EPERM) => {
            anyhow!("this host refuses to load eBPF LSM programs, even for root; use `--backend seccomp`")
        }
        Some(ProgramError::LoadError { io_error, verifier_log }) => {
            let log: String = verifier_log.to_string();
            let lines: Vec<&str> = log.lines().collect();
            let last: String = lines[lines.len().saturating_sub(VERIFIER_LINES)..].join("\n");
            anyhow!("the kernel does not accept the hook `{program}` ({io_error}):\n{last}")
        }
        _ => error.context(format!("cannot attach the hook `{program}`")),
    }
}

fn take<T: TryFrom<Map, Error = MapError>>(object: &mut Ebpf, name: &str) -> Result<T> {
    Ok(object.take_map(name).with_context(|| format!("the hooks have no map `{name}`"))?.try_into()?)
}

pub fn random<T: Pod>() -> io::Result<T> {
    let mut value: T = T::zeroed();
    File::open("/dev/urandom")?.read_exact(bytemuck::bytes_of_mut(&mut value))?;
    Ok(value)
}

/// Whether [`btrfs`] could find anything.
pub fn has_btrfs() -> bool {
    Path::new("/sys/fs/btrfs").exists()
}

/// From the module's types, or the kernel's if it is built in.
pub fn btrfs() -> Result<Btrfs> {
    let (types, module): (Vec<u8>, Option<Vec<u8>>) = (fs::read(KERNEL_TYPES)?, fs::read(BTRFS_TYPES).ok());
    let kernel: Btf<'_> = Btf::parse(&types, None)?;
    let module: Option<Btf<'_>> = module.as_ref().map(|module| Btf::parse(module, Some(&kernel))).transpose()?;
    let offset = |path: &str| module.as_ref().unwrap_or(&kernel).offset(path).map(u64::from);
    Ok(Btrfs {
        inode: offset("btrfs_inode.vfs_inode")?,
        root: offset("btrfs_inode.root")?,
        id: offset("btrfs_root.root_key.objectid")?,
    })
}
