//! Whether a client may put a process into a sandbox. The daemon can freeze and kill what is in there, so it takes only
//! what the client could freeze and kill anyway.

use std::{
    ffi::OsStr,
    fs::{self, File},
    io,
    iter::successors,
    os::{
        fd::{AsFd, AsRawFd, OwnedFd, RawFd},
        unix::{ffi::OsStrExt, fs::MetadataExt},
    },
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use nix::{sys::stat, unistd::Pid};
use syshold_sys::{
    cgroup::cgroup2_mount,
    process::{self, children},
    socket,
};

use super::cgroup::{Cgroup, members};

/// The keeper, and perhaps a session leader, stand between a supervisor and its command.
const GENERATIONS: usize = 3;
/// So many of each generation are looked at.
const SEARCH_LIMIT: usize = 256;

/// The other end of a connection, by `SO_PEERCRED`.
#[derive(Clone, Copy)]
pub struct Client {
    pub pid: u32,
    pub uid: u32,
}

pub struct Candidate {
    pid: u32,
    pub uid: u32,
    /// It, the client and the processes between them.
    pub family: Vec<u32>,
    /// Its directory in `/proc`, which like a pidfd never passes to another process.
    directory: File,
}

impl Candidate {
    /// `pid` is as the client knows it, which may be in a container.
    pub fn check(pid: u64, client: Client) -> Result<Self> {
        let pid = translate(pid.try_into()?, client)?;
        let directory: File = File::open(format!("/proc/{pid}")).context("the command has gone")?;
        let candidate: Self = Self { pid, uid: client.uid, family: Vec::new(), directory };
        let status: String = candidate.read("status")?;
        let parent = |status: &str| field(status, "PPid")?.parse::<u32>().ok();
        let ancestors =
            successors(parent(&status), |pid| parent(&read_lossy(format!("/proc/{pid}/status").into()).ok()?));
        let mut family = Vec::from_iter([pid].into_iter().chain(ancestors.take(GENERATIONS)));
        let generations = family.iter().skip(1).position(|&pid| pid == client.pid);
        family.truncate(generations.with_context(|| format!("process {pid} was not started by the client"))? + 2);

        let uids: Vec<u32> =
            field(&status, "Uid").into_iter().flat_map(str::split_whitespace).flat_map(str::parse).collect();
        let uid: u32 = *uids.first().context("the command has no uid")?;
        ensure!(
            uids.iter().all(|&other| other == uid) && [0, uid].contains(&client.uid),
            "process {pid} is another user's"
        );
        ensure!(field(&status, "NoNewPrivs") == Some("1"), "process {pid} could still gain privileges");
        ensure!(!candidate.read("cgroup")?.contains("/syshold."), "process {pid} is in a sandbox already");
        Ok(Self { uid, family, ..candidate })
    }

    /// The cgroup that it is in now, which is its caller's.
    pub fn cgroup(&self) -> Result<PathBuf> {
        let membership = fs::read(self.file("cgroup"))?;
        let path = membership.split(|&byte| byte == b'\n').find_map(|line| line.strip_prefix(b"0::/"));
        let path = Path::new(OsStr::from_bytes(path.context("the command is in no cgroup of version 2")?));
        ensure!(!path.starts_with(".."), "the daemon must run in the host's own cgroup namespace");
        Ok(cgroup2_mount()?.components().chain(path.components()).collect())
    }

    pub fn pid_namespace(&self) -> Result<[u64; 2]> {
        pid_namespace(&self.file("ns/pid"))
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
        read_lossy(self.file(file))
    }

    fn file(&self, name: &str) -> PathBuf {
        format!("/proc/self/fd/{}/{name}", self.directory.as_raw_fd()).into()
    }
}

/// As the hooks name it.
pub fn pid_namespace(link: &Path) -> Result<[u64; 2]> {
    let namespace = fs::metadata(link).context("cannot tell the command's pid namespace")?;
    Ok([stat::major(namespace.dev()) << 20 | stat::minor(namespace.dev()), namespace.ino()])
}

/// A process's id in each of its pid namespaces, ours first.
fn ids(pid: u32) -> Vec<u32> {
    let status = read_lossy(format!("/proc/{pid}/status").into()).unwrap_or_default();
    field(&status, "NSpid").into_iter().flat_map(str::split_whitespace).flat_map(str::parse).collect()
}

/// A socket of the process in this sandbox that has this id in its own namespace. Its supervisor could trace it anyway.
pub fn copy_socket(sandbox: &Cgroup, pid: u32, descriptor: RawFd) -> Option<OwnedFd> {
    let ours = members(&sandbox.path).into_iter().find(|&member| ids(member).last() == Some(&pid))?;
    let process = process::pidfd(Pid::from_raw(ours.cast_signed())).ok()?;
    // Asked again, since the id may have passed to a stranger before it was pinned.
    let copy = members(&sandbox.path).contains(&ours).then(|| process::copy_from(process.as_fd(), descriptor))?.ok()?;
    socket::option(copy.as_fd(), nix::libc::SO_TYPE).is_ok().then_some(copy)
}

/// Our id for the descendant of the client that has this id in the client's pid namespace.
fn translate(pid: u32, client: Client) -> Result<u32> {
    let depth = ids(client.pid).len();
    if depth <= 1 {
        return Ok(pid);
    }
    let generations = successors(Some(vec![client.pid]), |parents| {
        Some(parents.iter().flat_map(|&it| children(it)).take(SEARCH_LIMIT).collect())
    });
    let found = generations.skip(1).take(GENERATIONS).flatten().find(|&other| ids(other).get(depth - 1) == Some(&pid));
    found.with_context(|| format!("process {pid} was not started by the client"))
}

/// A process chooses its own name, which need not be UTF-8. The kernel escapes newlines in it.
fn read_lossy(path: PathBuf) -> io::Result<String> {
    Ok(String::from_utf8_lossy(&fs::read(path)?).into_owned())
}

fn field<'a>(status: &'a str, name: &str) -> Option<&'a str> {
    status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(":\t"))
}
