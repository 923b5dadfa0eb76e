//! Where a sandbox may read and write at all, enforced by Landlock.

use std::{
    fs,
    io::{self, IsTerminal},
    os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use landlock::{
    ABI, Access, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, PathFd, Ruleset, RulesetAttr,
    RulesetCreated, RulesetCreatedAttr, Scope,
};
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use syshold_sys::process;

use crate::text::Escaped;

/// Under ABI 1 no file can be renamed into another directory.
const OLDEST_ABI: u32 = 2;
/// Later ABIs add nothing that we use. Unix sockets are left to the gates, so that a rule can grant one.
const NEWEST_ABI: u32 = 6;

/// A pty that the sandbox will make has no inode yet, so Landlock can grant only all of `/dev/pts`. The gates refuse
/// the ones that belong to somebody else.
const TERMINALS: [&str; 3] = ["/dev/tty", "/dev/ptmx", "/dev/pts"];

/// The Landlock ABI of the running kernel; an error if it is too old to use.
pub fn landlock_abi() -> Result<u32> {
    let abi: u32 = process::landlock_abi().context(
        "Landlock is not available; it needs Linux 5.19 or later, with `landlock` in the `lsm=` boot option",
    )?;
    ensure!(abi >= OLDEST_ABI, "Landlock ABI {abi} is too old; ABI {OLDEST_ABI} came with Linux 5.19");
    Ok(abi)
}

#[derive(Debug)]
pub struct Floor {
    read: Vec<PathBuf>,
    write: Vec<PathBuf>,
    ruleset: OwnedFd,
}

impl Floor {
    /// Grants these roots, terminals, and the files behind stdio. A root that cannot be reached is left out.
    pub fn new(read: &[PathBuf], write: &[PathBuf]) -> Result<Self> {
        let (mut read, mut write): (Vec<PathBuf>, Vec<PathBuf>) = (resolve(read), resolve(write));
        write.extend(resolve(&TERMINALS));
        for stream in [io::stdin().as_fd(), io::stdout().as_fd(), io::stderr().as_fd()] {
            match file_behind(stream) {
                Some((path, OFlag::O_RDONLY)) => read.push(path),
                Some((path, _)) => write.push(path),
                None => {}
            }
        }
        let ruleset: OwnedFd = build_ruleset(&read, &write)?;
        Ok(Self { read, write, ruleset })
    }

    /// `path` is absolute and has no symlink in it.
    pub fn may_read(&self, path: &Path) -> bool {
        self.may_write(path) || self.read.iter().any(|root| path.starts_with(root))
    }

    /// `path` is absolute and has no symlink in it.
    pub fn may_write(&self, path: &Path) -> bool {
        self.write.iter().any(|root| path.starts_with(root))
    }

    /// Leaves the calling thread, and those that it starts, with no more access to files than the sandbox has.
    pub fn confine_thread(&self) -> Result<()> {
        process::confine(self.ruleset()).context("cannot enter the Landlock domain")
    }

    pub(super) fn ruleset(&self) -> BorrowedFd<'_> {
        self.ruleset.as_fd()
    }
}

fn resolve(roots: &[impl AsRef<Path>]) -> Vec<PathBuf> {
    roots.iter().filter_map(|root| fs::canonicalize(root).ok()).collect()
}

/// What `/dev/stdout` and its like lead to, and how it is open. A pipe or a socket has no path and needs no rule; a
/// terminal is replaced by the sandbox's own; a directory would grant all that is in it.
fn file_behind(stream: BorrowedFd<'_>) -> Option<(PathBuf, OFlag)> {
    let path: PathBuf = fs::canonicalize(format!("/proc/self/fd/{}", stream.as_raw_fd())).ok()?;
    let mode: OFlag = OFlag::from_bits_retain(fcntl(stream, FcntlArg::F_GETFL).ok()?) & OFlag::O_ACCMODE;
    (!stream.is_terminal() && !path.is_dir()).then_some((path, mode))
}

fn build_ruleset(read: &[PathBuf], write: &[PathBuf]) -> Result<OwnedFd> {
    let abi: ABI = ABI::from(landlock_abi()?.min(NEWEST_ABI).cast_signed());
    // We ask for exactly what this ABI has, so anything less is an error and not a weaker sandbox.
    let mut ruleset: Ruleset =
        Ruleset::default().set_compatibility(CompatLevel::HardRequirement).handle_access(AccessFs::from_all(abi))?;
    if Scope::from_all(abi).contains(Scope::Signal) {
        ruleset = ruleset.scope(Scope::Signal)?;
    }
    let mut ruleset: RulesetCreated = ruleset.create()?;
    let writing: BitFlags<AccessFs> = AccessFs::from_all(abi) & !(AccessFs::MakeChar | AccessFs::MakeBlock);
    for (roots, access) in [(read, AccessFs::from_read(abi)), (write, writing)] {
        for root in roots {
            let access: BitFlags<AccessFs> = if root.is_dir() { access } else { access & AccessFs::from_file(abi) };
            let rule: PathBeneath<PathFd> = PathBeneath::new(PathFd::new(root)?, access);
            ruleset = ruleset.add_rule(rule).with_context(|| format!("cannot grant {}", Escaped::new(root)))?;
        }
    }
    Option::from(ruleset).context("Landlock made no ruleset")
}

#[cfg(test)]
mod tests {
    use std::{os::unix::fs::symlink, thread};

    use super::*;

    #[test]
    fn the_kernel_agrees_with_may_read_and_may_write() {
        let top = tempfile::tempdir().unwrap();
        let top = top.path().canonicalize().unwrap();
        let files = ["read", "write", "write-not"].map(|name| top.join(name).join("file"));
        for file in &files {
            fs::create_dir(file.parent().unwrap()).unwrap();
            fs::write(file, "").unwrap();
        }
        symlink("write", top.join("link")).unwrap();
        let floor = Floor::new(&[top.join("read"), top.join("missing")], &[top.join("link")]).unwrap();
        let attempt = || files.each_ref().map(|file| (fs::read(file).is_ok(), fs::write(file, "x").is_ok()));
        let confined = thread::scope(|scope| scope.spawn(|| floor.confine_thread().map(|()| attempt())).join());

        let expected = [(true, false), (true, true), (false, false)];
        assert_eq!(confined.unwrap().unwrap(), expected);
        assert_eq!(files.each_ref().map(|file| (floor.may_read(file), floor.may_write(file))), expected);
        assert_eq!(attempt(), [(true, true); 3], "other threads stay free");
    }
}
