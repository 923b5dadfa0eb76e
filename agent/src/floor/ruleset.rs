//! The Landlock rules of a sandbox. Each binds to an inode, covers all that is below it, and can never be changed.

use std::{
    fs::{self, File},
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::fs::{MetadataExt, OpenOptionsExt},
    },
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use landlock::{
    ABI, Access, AccessFs, CompatLevel, Compatible, PathBeneath, PathFd, Ruleset, RulesetAttr, RulesetCreatedAttr,
    Scope,
};
use syshold_core::paths::is_within;
use syshold_sys::process;

use super::container;
use crate::text::Escaped;

/// Under ABI 1 no file can be renamed into another directory.
const OLDEST_ABI: u32 = 2;
/// Later ABIs add nothing that we use. Unix sockets are left to the gates, so that a rule can grant one.
const NEWEST_ABI: u32 = 6;
/// Nobody's files are here, so they are in no ring unless they are named.
const KERNELS_OWN: [&str; 4] = ["/proc", "/sys", "/dev", "/run"];
/// Of a directory that holds a closed place, so many other entries get a rule.
const ENTRY_LIMIT: usize = 4096;

/// The Landlock ABI of the running kernel; an error if it is too old to use.
pub fn landlock_abi() -> Result<u32> {
    let abi: u32 = process::landlock_abi()
        .with_context(|| format!("Landlock is not available; {}", container::landlock_mend()))?;
    ensure!(abi >= OLDEST_ABI, "this kernel's Landlock is too old (ABI {abi}); use Linux 5.19 or later");
    Ok(abi)
}

#[derive(Debug)]
pub struct Rules {
    ruleset: OwnedFd,
    bound: Vec<Bound>,
}

#[derive(Debug)]
struct Bound {
    path: PathBuf,
    writes: bool,
    inode: (u64, u64),
}

impl Rules {
    /// Each path comes with whether it may be written. With `lists_all`, any directory can be listed, and a gate must
    /// refuse what should not be. Landlock has no way to allow a listing for one directory alone.
    pub fn new(grants: impl IntoIterator<Item = (PathBuf, bool)>, lists_all: bool) -> Result<Self> {
        let abi = ABI::from(landlock_abi()?.min(NEWEST_ABI).cast_signed());
        // We ask for exactly what this ABI has, so anything less is an error and not a weaker sandbox.
        let mut ruleset = Ruleset::default()
            .set_compatibility(CompatLevel::HardRequirement)
            .handle_access(AccessFs::from_all(abi))?;
        if Scope::from_all(abi).contains(Scope::Signal) {
            ruleset = ruleset.scope(Scope::Signal)?;
        }
        let mut ruleset = ruleset.create()?;
        if lists_all {
            ruleset = ruleset.add_rule(PathBeneath::new(PathFd::new("/")?, AccessFs::ReadDir))?;
        }
        let writing = AccessFs::from_all(abi) & !(AccessFs::MakeChar | AccessFs::MakeBlock);
        let mut bound = Vec::new();
        for (path, writes) in grants {
            // What has gone since it was found is not granted.
            let opened = File::options().read(true).custom_flags(libc::O_PATH | libc::O_NOFOLLOW).open(&path);
            let Ok((metadata, handle)) = opened.and_then(|handle| Ok((handle.metadata()?, handle))) else { continue };
            let access = if writes { writing } else { AccessFs::from_read(abi) };
            let access = if metadata.is_dir() { access } else { access & AccessFs::from_file(abi) };
            ruleset = (ruleset.add_rule(PathBeneath::new(handle, access)))
                .with_context(|| format!("cannot grant {}", Escaped::new(&path)))?;
            bound.push(Bound { path, writes, inode: (metadata.dev(), metadata.ino()) });
        }
        Ok(Self { ruleset: Option::from(ruleset).context("Landlock made no ruleset")?, bound })
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.ruleset.as_fd()
    }

    /// The place of a rule by which Landlock allows this path, as things lie now.
    pub fn cover(&self, path: &Path, writes: bool) -> Option<&Path> {
        let is_in_place =
            |rule: &&Bound| rule.path.symlink_metadata().is_ok_and(|now| (now.dev(), now.ino()) == rule.inode);
        let mut rules = self.bound.iter().filter(|rule| (rule.writes || !writes) && is_within(path, &rule.path));
        rules.find(is_in_place).map(|rule| rule.path.as_path())
    }
}

/// The fewest paths that cover `top` less the `closed` places, all of which exist. Landlock cannot leave out a subtree,
/// so in a directory that holds one, each other entry gets a rule, and the directory itself gets none.
pub fn all_but(top: &Path, closed: &[&Path]) -> Vec<PathBuf> {
    let is_split = |directory: &Path| directory.parent().is_none() || closed.iter().any(|it| is_within(it, directory));
    if closed.iter().any(|place| is_within(top, place)) {
        return Vec::new();
    } else if !is_split(top) {
        // What does not exist yet can be granted only through its directory.
        let nearest = top.ancestors().find(|place| place.exists()).filter(|place| !is_split(place));
        return Vec::from_iter(nearest.map(Path::to_owned));
    }
    let entries = fs::read_dir(top).into_iter().flatten().flatten().take(ENTRY_LIMIT);
    let paths =
        entries.filter(|entry| entry.file_type().is_ok_and(|kind| !kind.is_symlink())).map(|entry| entry.path());
    paths
        .filter(|path| !KERNELS_OWN.iter().any(|own| path == Path::new(own)))
        .flat_map(|path| all_but(&path, closed))
        .collect()
}
