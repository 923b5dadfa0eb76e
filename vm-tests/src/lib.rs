//! What the guest tests add to [`syshold_tests`]: other file systems, and the kernel's view of a process.
//!
//! | Test program | Covers | Runs |
//! |---|---|---|
//! | `guest` | the eBPF gate, through a shared daemon | beside other tests |
//! | `daemon` | the daemon's start, death and absence; full maps | alone |

use std::{fs, path::PathBuf};

use nix::unistd::Pid;
use syshold_tests::{Backend, World, backend, wait_for};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileSystem {
    Ext4,
    Btrfs,
    Xfs,
    Tmpfs,
    /// The fixture's files are in the lower layer.
    Overlay,
    /// A directory of another name, deeper in the same file system.
    Bind,
}

/// A world served by the eBPF gate.
pub fn world() -> World {
    require_ebpf();
    World::new()
}

pub fn require_ebpf() {
    assert_eq!(backend(), Backend::Ebpf, "these tests run in a guest: use `cargo xtask test`");
}

/// A world whose workspace is a mount of its own.
pub fn world_on(file_system: FileSystem) -> World {
    const FILL: &str = "cp -a seed/. $workspace";
    let image = |mkfs: &str| format!("truncate -s 320M image; {mkfs} -q image; mount -o loop image $workspace; {FILL}");
    let mount: String = match file_system {
        FileSystem::Ext4 => image("mkfs.ext4"),
        FileSystem::Btrfs => image("mkfs.btrfs"),
        FileSystem::Xfs => image("mkfs.xfs"),
        FileSystem::Tmpfs => format!("mount -t tmpfs none $workspace; {FILL}"),
        FileSystem::Overlay => "mkdir upper work; chown --reference seed upper
            mount -t overlay -o lowerdir=seed,upperdir=upper,workdir=work none $workspace"
            .into(),
        FileSystem::Bind => {
            "mkdir node_modules; mv seed node_modules; mount --bind node_modules/seed $workspace".into()
        }
    };
    let world: World = world();
    world.root_sh(&format!("set -e; workspace=$PWD; cd ../..; mv $workspace seed; mkdir $workspace; {mount}")).ok();
    world
}

/// The process that a hold on `target` stopped, once the daemon has parked it.
#[track_caller]
pub fn parked(world: &World, target: &str) -> Pid {
    let hold: serde_json::Value = world.hold(target);
    let actor: Option<i64> = hold["lineage"].as_array().and_then(|lineage| lineage.last()?["pid"].as_i64());
    let pid: Pid = Pid::from_raw(actor.expect("a hold names its process") as i32);
    let is_frozen =
        || fs::read_to_string(cgroup(pid).join("cgroup.events")).is_ok_and(|text| text.contains("frozen 1"));
    wait_for("the process to be parked", || is_frozen().then_some(pid))
}

#[track_caller]
pub fn cgroup(pid: Pid) -> PathBuf {
    let membership: String = fs::read_to_string(format!("/proc/{pid}/cgroup")).expect("the process is alive");
    let path: Option<&str> = membership.lines().find_map(|line| line.strip_prefix("0::"));
    format!("/sys/fs/cgroup{}", path.expect("cgroup2 is mounted")).into()
}

/// Clock ticks of CPU that a process has used.
#[track_caller]
pub fn cpu_ticks(pid: Pid) -> u64 {
    const FIELDS_BEFORE_UTIME: usize = 11;
    let stat: String = fs::read_to_string(format!("/proc/{pid}/stat")).expect("the process is alive");
    let (_, after_name): (&str, &str) = stat.rsplit_once(") ").expect("a name in brackets");
    after_name.split(' ').skip(FIELDS_BEFORE_UTIME).take(2).map(|ticks| ticks.parse::<u64>().expect("a number")).sum()
}
