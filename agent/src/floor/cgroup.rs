//! Limits on memory, CPU and processes, and a cgroup to hold them where there is no daemon.

use std::{
    fs::{self, File, OpenOptions},
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use nix::unistd::{AccessFlags, access};
use serde::{Deserialize, Serialize};

use crate::text::Escaped;

const CPU_PERIOD_MICROS: u64 = 100_000;
/// The kernel takes no smaller quota.
const LEAST_CPU_MICROS: u64 = 1000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    /// In bytes.
    pub memory: Option<u64>,
    pub cpus: Option<f64>,
    /// Threads count too.
    pub processes: Option<u64>,
}

impl Limits {
    /// Each limit that is set, as its controller and the value of that controller's `max` file.
    fn settings(&self) -> impl Iterator<Item = (&'static str, String)> {
        let quota = |cpus: f64| ((cpus * CPU_PERIOD_MICROS as f64) as u64).max(LEAST_CPU_MICROS);
        [
            self.memory.map(|bytes| ("memory", bytes.to_string())),
            self.cpus.map(|cpus| ("cpu", format!("{} {CPU_PERIOD_MICROS}", quota(cpus)))),
            self.processes.map(|count| ("pids", count.to_string())),
        ]
        .into_iter()
        .flatten()
    }

    pub fn controllers(&self) -> Vec<&'static str> {
        self.settings().map(|(controller, _)| controller).collect()
    }

    /// Puts the limits on a cgroup whose parent has enabled their controllers.
    pub fn write_to(&self, cgroup: &Path) -> Result<()> {
        for (controller, value) in self.settings() {
            set(&cgroup.join(format!("{controller}.max")), &value).with_context(|| {
                format!("cannot enforce a limit with the `{controller}` controller of {}", Escaped::new(cgroup))
            })?;
        }
        if self.memory.is_some() {
            // Stop the whole sandbox, so that a build does not limp on without one of its processes.
            set(&cgroup.join("memory.oom.group"), "1").context("cannot set memory.oom.group")?;
            match set(&cgroup.join("memory.swap.max"), "0") {
                // A kernel without swap has no such file.
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                result => result.context("cannot keep the sandbox out of swap")?,
            }
        }
        Ok(())
    }
}

fn set(file: &Path, value: &str) -> io::Result<()> {
    OpenOptions::new().write(true).open(file)?.write_all(value.as_bytes())
}

/// Where cgroup2 is mounted, which on a hybrid host is not `/sys/fs/cgroup`.
pub fn cgroup2_mount() -> Result<PathBuf> {
    let mounts: Vec<u8> = fs::read("/proc/self/mounts").context("cannot read /proc/self/mounts")?;
    let mount_point = |line: &str| match line.split(' ').collect::<Vec<&str>>()[..] {
        [_, path, "cgroup2", ..] => Some(PathBuf::from(path)),
        _ => None,
    };
    (String::from_utf8_lossy(&mounts).lines().find_map(mount_point))
        .context("cgroup2 is not mounted; mount it with `mount -t cgroup2 none /sys/fs/cgroup`")
}

/// A cgroup with limits, in a part of the tree that the user may change. Make it and drop it on a thread that is not
/// confined; it is removed if it is empty by then.
#[derive(Debug)]
pub struct DelegatedCgroup {
    path: PathBuf,
    /// Opened early, so that [`Self::add`] works under Landlock.
    processes: File,
}

impl DelegatedCgroup {
    /// `None` when no limit is set.
    pub fn create(limits: &Limits) -> Result<Option<Self>> {
        let controllers: Vec<&str> = limits.controllers();
        if controllers.is_empty() {
            return Ok(None);
        }
        let path: PathBuf = find_parent(&controllers)?.join(format!("syshold-{}", std::process::id()));
        fs::create_dir_all(&path).with_context(|| format!("cannot make the cgroup {}", Escaped::new(&path)))?;
        let processes: File = OpenOptions::new().write(true).open(path.join("cgroup.procs"))?;
        let cgroup: Self = Self { path, processes };
        limits.write_to(&cgroup.path)?;
        Ok(Some(cgroup))
    }

    pub fn add(&self, pid: u32) -> Result<()> {
        (&self.processes)
            .write_all(pid.to_string().as_bytes())
            .with_context(|| format!("cannot move the command into {}", Escaped::new(&self.path)))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for DelegatedCgroup {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.path);
    }
}

/// The nearest cgroup, from our own upwards, whose children we can give these controllers.
fn find_parent(controllers: &[&str]) -> Result<PathBuf> {
    let mount: PathBuf = cgroup2_mount()?;
    let membership: String = fs::read_to_string("/proc/self/cgroup").context("cannot read /proc/self/cgroup")?;
    let own: &str = membership.lines().find_map(|line| line.strip_prefix("0::/")).unwrap_or_default();
    for cgroup in Path::new(own).ancestors().map(|relative| mount.join(relative)) {
        if delegate(&cgroup, controllers).is_ok() {
            return Ok(cgroup);
        }
    }
    bail!(
        "cannot enforce [limits]: no cgroup that you may change offers the controllers `{}`; start syshold under \
         `systemd-run --user --scope -p Delegate=yes`, use the ebpf back end, or remove the limits from the policy",
        controllers.join(" ")
    )
}

fn delegate(cgroup: &Path, controllers: &[&str]) -> io::Result<()> {
    // Moving a process takes leave to write this file in an ancestor of both ends.
    access(&cgroup.join("cgroup.procs"), AccessFlags::W_OK)?;
    let offered: String = fs::read_to_string(cgroup.join("cgroup.controllers"))?;
    if !controllers.iter().all(|wanted| offered.split_whitespace().any(|name| name == *wanted)) {
        return Err(io::ErrorKind::Unsupported.into());
    }
    // Only the root, which has no type, may have both processes and children with controllers.
    if cgroup.join("cgroup.type").exists() {
        vacate(cgroup)?;
    }
    let request: String = controllers.iter().map(|name| format!("+{name} ")).collect();
    set(&cgroup.join("cgroup.subtree_control"), &request)
}

/// Leaves `cgroup` without processes, if the only one in it is ours.
fn vacate(cgroup: &Path) -> io::Result<()> {
    let members: String = fs::read_to_string(cgroup.join("cgroup.procs"))?;
    match members.trim() {
        "" => Ok(()),
        only if only == std::process::id().to_string() => {
            fs::create_dir_all(cgroup.join("supervisor"))?;
            set(&cgroup.join("supervisor/cgroup.procs"), only)
        }
        _ => Err(io::ErrorKind::ResourceBusy.into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn limits_become_controller_settings() {
        let limits = Limits { memory: Some(4096), cpus: Some(1.5), processes: Some(7) };
        let settings: Vec<_> = limits.settings().map(|(name, value)| format!("{name}={value}")).collect();
        assert_eq!(settings, ["memory=4096", "cpu=150000 100000", "pids=7"]);
    }

    #[test]
    fn a_limit_without_its_controller_is_an_error() {
        let cgroup = tempfile::tempdir().unwrap();
        let error = Limits { processes: Some(7), ..Limits::default() }.write_to(cgroup.path()).unwrap_err();
        assert!(error.to_string().contains("`pids` controller"), "{error}");
    }
}
