//! A cgroup to hold a sandbox's limits where there is no daemon.

use std::{
    fs::{self, File, OpenOptions},
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use nix::unistd::{AccessFlags, access};
use syshold_sys::cgroup::{Limits, cgroup2_mount, set};

use crate::text::Escaped;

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
        if limits.controllers().is_empty() {
            return Ok(None);
        }
        let (parent, limits) = find_parent(*limits)?;
        let path: PathBuf = parent.join(format!("syshold-{}", std::process::id()));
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

/// The nearest cgroup, from our own upwards, whose children we can give limits. They take on those of each cgroup that they
/// so leave.
fn find_parent(mut limits: Limits) -> Result<(PathBuf, Limits)> {
    let controllers = limits.controllers();
    let mount: PathBuf = cgroup2_mount()?;
    let membership: String = fs::read_to_string("/proc/self/cgroup").context("cannot read /proc/self/cgroup")?;
    let own: &str = membership.lines().find_map(|line| line.strip_prefix("0::/")).unwrap_or_default();
    for cgroup in Path::new(own).ancestors().map(|relative| mount.join(relative)) {
        if delegate(&cgroup, &limits.controllers()).is_ok() {
            return Ok((cgroup, limits));
        }
        limits = limits.lower_of(Limits::read_from(&cgroup)?);
    }
    bail!(
        "cannot enforce [limits]: no cgroup that you may change offers the controllers `{}`; start syshold under \
         `systemd-run --user --scope -p Delegate=yes`, use the ebpf back end, or remove the limits from the policy",
        controllers.join(" ")
    )
}

fn delegate(cgroup: &Path, controllers: &[&str]) -> io::Result<()> {
    // Moving a process takes the right to write this file in an ancestor of both ends.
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
