//! What one daemon leaves in the kernel: an empty cgroup `syshold/PID`, a cgroup `syshold.PID.N` for each sandbox,
//! wherever its caller is, and its links, pinned under `/sys/fs/bpf/syshold/PID`. The links outlive a daemon that is
//! killed, and go only after the sandboxes have.

use std::{
    fs::{self, DirBuilder, File},
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use nix::sys::statfs::{BPF_FS_MAGIC, statfs};
use syshold_sys::cgroup::cgroup2_mount;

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

    /// The name of the cgroup of its sandbox with this number.
    pub fn sandbox_name(&self, number: u64) -> String {
        format!("{}{number}", prefix(&self.cgroup))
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

fn prefix(cgroup: &Cgroup) -> String {
    format!("{NAME}.{}.", cgroup.path.file_name().unwrap_or_default().display())
}

async fn destroy(cgroup: &Cgroup) -> Result<()> {
    let (prefix, mut unseen) = (prefix(cgroup), vec![cgroup2_mount()?]);
    while let Some(path) = unseen.pop() {
        if path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(prefix.as_bytes())) {
            Cgroup { path }.destroy().await?;
        } else {
            unseen.extend(subdirectories(&path).unwrap_or_default());
        }
    }
    // A daemon of an earlier release had its sandboxes in here.
    cgroup.empty().await?;
    match fs::remove_dir_all(pins(cgroup)) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error).context("cannot unpin the hooks"),
        _ => cgroup.destroy().await,
    }
}
