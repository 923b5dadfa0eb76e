//! Fits the eBPF object to the running kernel, and keeps the maps that the daemon writes.

use std::{
    fs::{self, File},
    io::{self, Read},
    os::fd::{AsFd, OwnedFd},
    path::Path,
};

use anyhow::{Context, Result, bail};
use aya::{
    Ebpf, EbpfLoader,
    maps::{Array, ArrayOfMaps, HashMap, Map, MapData, MapError, Queue, RingBuf},
};
use aya_log::EbpfLogger;
use aya_obj::Object;
use bytemuck::{Pod, Zeroable};
use syshold_abi::{Btrfs, Calls, Config, Directories, Field, Hold, HoldKey, Layout, Pulse, Sandbox};
use syshold_sys::{
    arch::{REGISTERS, calls},
    bpf::{self, Plain},
    process,
};

use super::{btf::Btf, caches::Caches, instance::Instance, programs::Programs};

pub static OBJECT: &[u8] = aya::include_bytes_aligned!("../../../agent-ebpf/hooks.o");

const KERNEL_TYPES: &str = "/sys/kernel/btf/vmlinux";
const BTRFS_TYPES: &str = "/sys/kernel/btf/btrfs";

const CALLS: Calls = Calls {
    creat: calls::SYS_creat as u32,
    execveat: calls::SYS_execveat as u32,
    fallocate: calls::SYS_fallocate as u32,
    ftruncate: calls::SYS_ftruncate as u32,
    io_submit: calls::SYS_io_submit as u32,
    open: calls::SYS_open as u32,
    openat: calls::SYS_openat as u32,
    openat2: calls::SYS_openat2 as u32,
    truncate: calls::SYS_truncate as u32,
};

pub struct Hooks {
    pub programs: Programs,
    pub sandboxes: HashMap<MapData, u64, Plain<Sandbox>>,
    pub tables: Tables,
    pub caches: Caches,
    pub directories: Array<MapData, Plain<Directories>>,
    pub pulse: Array<MapData, Plain<Pulse>>,
    pub reports: RingBuf<MapData>,
    pub diagnostics: EbpfLogger<&'static dyn log::Log>,
}

/// Those that a waiting call has entries in.
pub struct Tables {
    pub holds: HashMap<MapData, Plain<HoldKey>, Plain<Hold>>,
    withdrawn: Array<MapData, u64>,
    /// From a cgroup to its sandbox.
    pub members: HashMap<MapData, u64, u64>,
}

impl Tables {
    /// Removes a hold, unless a hook has, and gives its room back to its user.
    pub fn withdraw(&mut self, key: HoldKey) {
        if self.holds.remove(&Plain(key)).is_ok() {
            let account = key.account as u32;
            let _ = self.withdrawn.get(&account, 0).and_then(|count| self.withdrawn.set(account, count + 1, 0));
        }
    }
}

impl Hooks {
    pub fn load(instance: &Instance) -> Result<Self> {
        let types: Vec<u8> = fs::read(KERNEL_TYPES)
            .with_context(|| format!("cannot read {KERNEL_TYPES}; use a kernel built with CONFIG_DEBUG_INFO_BTF"))?;
        let kernel: Btf<'_> = Btf::parse(&types, None)?;
        if kernel.arity("bpf_lsm_path_unlink").is_none() {
            bail!("this kernel has no eBPF hooks on paths; use one built with CONFIG_BPF_LSM and CONFIG_SECURITY_PATH");
        }
        let unscoped: bool = process::landlock_abi()
            .context("Landlock is not available; add `landlock` to the `lsm=` boot option")?
            < process::SCOPED_SIGNALS_ABI;
        let config: Config = Config { key: random()?, unscoped: unscoped.into() };
        let mut object: Ebpf = EbpfLoader::new()
            .btf(None)
            .allow_unsupported_maps()
            .override_global("LAYOUT", &Plain(layout(&kernel)?), true)
            .override_global("CALLS", &Plain(CALLS), true)
            .override_global("CONFIG", &Plain(config), true)
            .load(OBJECT)
            .context("cannot make the eBPF maps")?;

        let caches = Caches::new(&object)?;
        let programs: Programs = Programs::attach(&mut object, &kernel, unscoped, instance)?;
        let mut slots: Queue<MapData, u32> = take(&mut object, "FREE_SLOTS")?;
        (0..slots.capacity()).try_for_each(|slot| slots.push(slot, 0))?;

        Ok(Self {
            programs,
            caches,
            sandboxes: take(&mut object, "SANDBOXES")?,
            tables: Tables {
                holds: take(&mut object, "HOLDS")?,
                withdrawn: take(&mut object, "WITHDRAWN")?,
                members: take(&mut object, "MEMBERS")?,
            },
            directories: take(&mut object, "DIRECTORIES")?,
            pulse: take(&mut object, "PULSE")?,
            reports: take(&mut object, "REPORTS")?,
            diagnostics: EbpfLogger::init(&mut object)?,
        })
    }
}

fn layout(kernel: &Btf<'_>) -> Result<Layout> {
    let registers = [REGISTERS.call, REGISTERS.second_argument, REGISTERS.third_argument];
    let places = Field::PATHS.iter().map(|&path| (path, 0)).chain(registers);
    let mut layout = Layout::zeroed();
    for (offset, (path, past)) in layout.0.iter_mut().zip(places) {
        *offset = kernel.offset(path)? + past;
    }
    Ok(layout)
}

/// The object, and the kernel's copy of its types.
pub fn parse() -> Result<(Object, OwnedFd)> {
    let mut object = Object::parse(OBJECT)?;
    let features = aya::features().btf().context("this kernel takes no BTF")?;
    let types = object.fixup_and_sanitize_btf(features)?.context("the hooks have no BTF")?.to_bytes();
    Ok((object, bpf::load_types(&types).context("the kernel does not accept the hooks' BTF")?))
}

fn take<T: TryFrom<Map, Error = MapError>>(object: &mut Ebpf, name: &str) -> Result<T> {
    Ok(object.take_map(name).with_context(|| format!("the hooks have no map `{name}`"))?.try_into()?)
}

/// Another handle on a map of maps, which stays in the object for its programs to be linked to.
pub fn share(object: &Ebpf, name: &str) -> Result<ArrayOfMaps<MapData>> {
    let Some(Map::ArrayOfMaps(map)) = object.map(name) else { bail!("the hooks have no map of maps `{name}`") };
    Ok(Map::ArrayOfMaps(MapData::from_fd(map.fd().as_fd().try_clone_to_owned()?)?).try_into()?)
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
