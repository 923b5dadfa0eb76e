//! Whether a client may put a process into a sandbox. The daemon can freeze and kill what is in there, so it takes only
//! what the client could freeze and kill anyway.

use std::{
    fs::{self, File},
    io,
    iter::successors,
    os::fd::AsRawFd,
    path::PathBuf,
};

use anyhow::{Context, Result, bail, ensure};
use syshold_sys::cgroup::cgroup2_mount;

use super::cgroup::Cgroup;

/// The keeper, and perhaps a session leader, stand between a supervisor and its command.
const GENERATIONS: usize = 3;

/// The other end of a connection, by `SO_PEERCRED`.
#[derive(Clone, Copy)]
pub struct Client {
    pub pid: u32,
    pub uid: u32,
}

pub struct Candidate {
    pid: u32,
    pub uid: u32,
    /// Its directory in `/proc`, which like a pidfd never passes to another process.
    directory: File,
}

impl Candidate {
    pub fn check(pid: u64, client: Client) -> Result<Self> {
        let pid: u32 = pid.try_into()?;
        let directory: File = File::open(format!("/proc/{pid}")).context("the command has gone")?;
        let candidate: Self = Self { pid, uid: client.uid, directory };
        let status: String = candidate.read("status")?;
        let parent = |status: &str| field(status, "PPid")?.parse::<u32>().ok();
        let ancestors =
            successors(parent(&status), |pid| parent(&read_lossy(format!("/proc/{pid}/status").into()).ok()?));
        ensure!(
            ancestors.take(GENERATIONS).any(|pid| pid == client.pid),
            "process {pid} was not started by the client"
        );

        let uids: Vec<u32> =
            field(&status, "Uid").into_iter().flat_map(str::split_whitespace).flat_map(str::parse).collect();
        let uid: u32 = *uids.first().context("the command has no uid")?;
        ensure!(
            uids.iter().all(|&other| other == uid) && [0, uid].contains(&client.uid),
            "process {pid} is another user's"
        );
        ensure!(field(&status, "NoNewPrivs") == Some("1"), "process {pid} could still gain privileges");
        ensure!(!candidate.read("cgroup")?.contains("0::/syshold/"), "process {pid} is in a sandbox already");
        Ok(Self { uid, ..candidate })
    }

    pub fn enter(&self, cgroup: &Cgroup) -> Result<()> {
        cgroup.add(self.pid).context("cannot move the command into its cgroup")?;
        if self.read("stat").is_err() {
            // The number may have passed to a stranger just before the move, who must not die with the sandbox.
            let _ = Cgroup { path: cgroup2_mount()? }.add(self.pid);
            bail!("the command has gone");
        }
        Ok(())
    }

    fn read(&self, file: &str) -> io::Result<String> {
        read_lossy(format!("/proc/self/fd/{}/{file}", self.directory.as_raw_fd()).into())
    }
}

/// A process chooses its own name, which need not be UTF-8. The kernel escapes newlines in it.
fn read_lossy(path: PathBuf) -> io::Result<String> {
    Ok(String::from_utf8_lossy(&fs::read(path)?).into_owned())
}

fn field<'a>(status: &'a str, name: &str) -> Option<&'a str> {
    status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(":\t"))
}
