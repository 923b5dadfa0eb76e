//! The cgroup of one sandbox, with a frozen child in which threads wait.

use std::{
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Context, Result};

const PARKED: &str = "parked";
/// A killed process that takes longer to go is stuck in the kernel.
pub const DYING_TIME: Duration = Duration::from_secs(20);
pub const DYING_POLL: Duration = Duration::from_millis(2);

#[derive(Clone)]
pub struct Cgroup {
    pub path: PathBuf,
}

impl Cgroup {
    pub fn create(path: PathBuf) -> Result<Self> {
        fs::create_dir(&path).with_context(|| format!("cannot make the cgroup {}", path.display()))?;
        Ok(Self { path })
    }

    /// As the hooks know it.
    pub fn id(&self) -> io::Result<u64> {
        Ok(fs::metadata(&self.path)?.ino())
    }

    pub fn add(&self, pid: u32) -> io::Result<()> {
        fs::write(self.path.join("cgroup.procs"), pid.to_string())
    }

    /// Makes the child for [`Self::park`], and gives its id.
    pub fn make_frozen(&self) -> io::Result<u64> {
        let path = self.path.join(PARKED);
        fs::create_dir_all(&path)?;
        fs::write(path.join("cgroup.type"), "threaded")?;
        fs::write(path.join("cgroup.freeze"), "1")?;
        Self { path }.id()
    }

    /// Freezes one thread and leaves its siblings running. The kernel moves a thread only within its own threaded
    /// subtree, so an id that has passed to a stranger is refused.
    pub fn park(&self, tid: u64) -> io::Result<()> {
        fs::write(self.path.join(PARKED).join("cgroup.threads"), tid.to_string())
    }

    pub fn unpark(&self, tid: u64) {
        // It fails only if the thread has gone.
        let _ = fs::write(self.path.join("cgroup.threads"), tid.to_string());
    }

    /// These include a child that was forked while its parent was being moved.
    pub fn parked(&self) -> Vec<u64> {
        let list: String = fs::read_to_string(self.path.join(PARKED).join("cgroup.threads")).unwrap_or_default();
        list.lines().filter_map(|tid| tid.parse().ok()).collect()
    }

    pub fn memory_kills(&self) -> u64 {
        self.count("memory.events", "oom_kill").unwrap_or(0)
    }

    pub fn kill(&self) -> Result<()> {
        fs::write(self.path.join("cgroup.kill"), "1").with_context(|| format!("cannot kill {}", self.path.display()))
    }

    /// Kills everything in it and below, and waits until that has gone.
    pub async fn empty(&self) -> Result<()> {
        let deadline: Instant = Instant::now() + DYING_TIME;
        // A container's runtime removes all that is below its cgroup.
        while self.count("cgroup.events", "populated") != Some(0) && self.path.exists() {
            self.kill()?;
            anyhow::ensure!(Instant::now() < deadline, "a process in {} will not die", self.path.display());
            tokio::time::sleep(DYING_POLL).await;
        }
        Ok(())
    }

    /// Kills everything in it and removes it, with all below.
    pub async fn destroy(&self) -> Result<()> {
        self.empty().await?;
        let removed = remove(&self.path).or_else(|error| if self.path.exists() { Err(error) } else { Ok(()) });
        removed.with_context(|| format!("cannot remove the cgroup {}", self.path.display()))
    }

    fn count(&self, file: &str, key: &str) -> Option<u64> {
        let text: String = fs::read_to_string(self.path.join(file)).ok()?;
        text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' ')?.parse().ok())
    }
}

pub fn members(cgroup: &Path) -> Vec<u32> {
    fs::read_to_string(cgroup.join("cgroup.procs")).unwrap_or_default().lines().flat_map(str::parse).collect()
}

pub fn subdirectories(directory: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = fs::read_dir(directory)?.flatten();
    Ok(entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path()).collect())
}

fn remove(cgroup: &Path) -> io::Result<()> {
    subdirectories(cgroup)?.iter().try_for_each(|child| remove(child))?;
    fs::remove_dir(cgroup)
}
