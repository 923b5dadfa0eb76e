//! A test's own network and mount namespaces. No packet leaves the first, and no mount the second.

use std::{
    fs::{self, File, Permissions},
    os::unix::fs::{MetadataExt, PermissionsExt},
    panic,
    path::{Path, PathBuf},
    thread,
};

use anyhow::{Context, Result};
use nix::{
    mount::{MsFlags, mount},
    sched::{CloneFlags, setns, unshare},
    unistd::Pid,
};

const NONE: Option<&str> = None;

pub(crate) struct Namespaces {
    network: File,
    mounts: File,
}

impl Namespaces {
    pub fn new() -> Result<Self> {
        on_new_thread(|| {
            unshare(CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWNS).context("cannot make namespaces")?;
            mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_PRIVATE, NONE)?;
            let resolver: PathBuf = fs::canonicalize("/etc/resolv.conf").context("cannot find /etc/resolv.conf")?;
            // An empty /run keeps the sockets of the host's services out of a test's reach.
            for shared in ["/tmp", "/var/tmp", "/dev/shm", "/run"] {
                mount(Some("tmpfs"), shared, Some("tmpfs"), MsFlags::empty(), NONE)
                    .with_context(|| format!("cannot mount {shared}"))?;
            }
            fs::set_permissions("/run", Permissions::from_mode(0o755))?;
            if let Some(directory) = resolver.parent().filter(|_| resolver.starts_with("/run")) {
                fs::create_dir_all(directory)?;
                File::create(&resolver)?;
            }
            let open = |name: &str| File::open(format!("/proc/thread-self/ns/{name}"));
            Ok(Self { network: open("net")?, mounts: open("mnt")? })
        })
    }

    /// Runs `work` on a thread inside the namespaces. Threads and processes that it starts stay there.
    pub fn enter<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        on_new_thread(|| {
            // A thread that shares its root and working directory may not change its mount namespace.
            unshare(CloneFlags::CLONE_FS).expect("unshare");
            setns(&self.network, CloneFlags::CLONE_NEWNET).expect("enter the network namespace");
            setns(&self.mounts, CloneFlags::CLONE_NEWNS).expect("enter the mount namespace");
            work()
        })
    }

    pub fn bind(&self, source: &Path, target: &Path) -> Result<()> {
        self.enter(|| mount(Some(source), target, NONE, MsFlags::MS_BIND, NONE))
            .with_context(|| format!("cannot mount {} on {}", source.display(), target.display()))
    }

    /// The live processes inside, all of which descend from this test.
    pub fn processes(&self) -> Vec<Pid> {
        let ours: u64 = self.network.metadata().expect("stat a namespace").ino();
        let is_inside = |pid: &i32| fs::metadata(format!("/proc/{pid}/ns/net")).is_ok_and(|net| net.ino() == ours);
        let entries: fs::ReadDir = fs::read_dir("/proc").expect("list /proc");
        let pids = entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        pids.filter(is_inside).map(Pid::from_raw).collect()
    }
}

fn on_new_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| scope.spawn(work).join()).unwrap_or_else(|cause| panic::resume_unwind(cause))
}
