//! What one daemon leaves in the kernel: a cgroup `syshold/PID`, whose children are its sandboxes, and its links, pinned
//! under `/sys/fs/bpf/syshold/PID`. The links outlive a daemon that is killed, and go only after the cgroup has.

use std::{
    fs::{self, DirBuilder, File},
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use nix::sys::statfs::{BPF_FS_MAGIC, statfs};
use syshold_sys::cgroup::{Limits, cgroup2_mount};

use super::cgroup::{Cgroup, subdirectories};

const BPF_MOUNT: &str = "/sys/fs/bpf";
const NAME: &str = "syshold";

pub struct Instance {
    pub cgroup: Cgroup,
    pub pins: PathBuf,
    /// Locked for as long as the daemon lives.
    pub directory: File,
}

impl Instance {
    /// How deep the cgroup is in its hierarchy.
    pub const LEVEL: u64 = 2;

    /// First kills the sandboxes of daemons that have died.
    pub async fn create() -> Result<Self> {
        ensure!(
            statfs(BPF_MOUNT).is_ok_and(|mount| mount.filesystem_type() == BPF_FS_MAGIC),
            "there is nowhere to pin eBPF programs; mount it with `mount -t bpf bpf {BPF_MOUNT}`"
        );
        let parent: PathBuf = cgroup2_mount()?.join(NAME);
        let _lock: File = lock(&parent)?;
        sweep(&parent).await;
        let cgroup: Cgroup = Cgroup { path: parent.join(std::process::id().to_string()) };
        Ok(Self { directory: lock(&cgroup.path)?, pins: pins(&cgroup), cgroup })
    }

    /// Gives new sandboxes the controllers that these limits need.
    pub fn delegate(&self, limits: &Limits) -> Result<()> {
        let ancestors: Vec<&Path> = self.cgroup.path.ancestors().take(Self::LEVEL as usize + 1).collect();
        for controller in limits.controllers() {
            for cgroup in ancestors.iter().rev() {
                fs::write(cgroup.join("cgroup.subtree_control"), format!("+{controller}")).with_context(|| {
                    format!(
                        "cannot enforce [limits]: {} lacks the `{controller}` controller; boot with \
                         `systemd.unified_cgroup_hierarchy=1`, or remove that limit from the policy",
                        cgroup.display()
                    )
                })?;
            }
        }
        Ok(())
    }

    pub async fn destroy(&self) -> Result<()> {
        destroy(&self.cgroup).await
    }

    /// Removes what dead daemons have left, and the shared directories if no daemon runs.
    pub async fn clean() -> Result<()> {
        let parent: PathBuf = cgroup2_mount()?.join(NAME);
        let _lock: File = lock(&parent)?;
        sweep(&parent).await;
        let _ = [parent, Path::new(BPF_MOUNT).join(NAME)].map(fs::remove_dir);
        Ok(())
    }
}

/// Makes the directory if need be. Only root can open it, so nobody else can take the lock.
fn lock(directory: &Path) -> Result<File> {
    let open = || -> io::Result<File> {
        DirBuilder::new().recursive(true).mode(0o711).create(directory)?;
        let file: File = File::open(directory)?;
        file.lock()?;
        Ok(file)
    };
    open().with_context(|| format!("cannot make the cgroup {}", directory.display()))
}

async fn sweep(parent: &Path) {
    for path in subdirectories(parent).unwrap_or_default() {
        if File::open(&path).is_ok_and(|directory| directory.try_lock().is_ok())
            && let Err(error) = destroy(&Cgroup { path }).await
        {
            log::warn!("the hooks of an earlier daemon stay in place: {error:#}");
        }
    }
}

fn pins(cgroup: &Cgroup) -> PathBuf {
    Path::new(BPF_MOUNT).join(NAME).join(cgroup.path.file_name().unwrap_or_default())
}

async fn destroy(cgroup: &Cgroup) -> Result<()> {
    cgroup.empty().await?;
    match fs::remove_dir_all(pins(cgroup)) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error).context("cannot unpin the hooks"),
        _ => cgroup.destroy().await,
    }
}
