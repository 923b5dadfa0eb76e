//! Saved content, shared by all of a user's runs.
//!
//! | Directory | Holds |
//! |---|---|
//! | `objects` | small files, reflinked files and chunks, each named by its SHA-256 |
//! | `recipes` | for a file that was cut up, the digests of its chunks, named by the digest of the whole |
//! | `inodes` | deleted files themselves, each under one more name |
//!
//! Version 1 had only `objects`. They are still read and collected.

mod links;
mod objects;

use std::{
    collections::HashSet,
    fs::{self, File},
    io::{self, Read},
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::{Path, PathBuf},
    sync::Mutex,
};

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use nix::{errno::Errno, sys::statvfs};

use super::{
    Progress,
    state::{Backing, Regular, digest},
};
use crate::{
    state::{Dirs, create_private},
    sync,
    text::Escaped,
};

/// Up to this size a file is simply copied: that is as quick as anything else, and equal files are stored once.
const SMALL: u64 = 64 * 1024;
const MISSING: &str = "its saved copy is missing";
const DAMAGED: &str = "its saved copy is damaged";

#[derive(Debug, thiserror::Error)]
#[error("the undo store is at its limit of {}; `syshold gc --help` says how to make room", ByteSize(*.limit))]
pub struct Full {
    limit: u64,
    pub needed: u64,
}

pub struct Store {
    root: PathBuf,
    /// The root of version 1, which need not exist.
    old_root: PathBuf,
    /// Holds the total size, so that nobody has to walk the store. A crash can leave it too high until a collection.
    /// A lock on the file keeps out other processes, but not other threads.
    usage: Mutex<File>,
    /// Descriptors of the lock file that hold no lock now.
    spare_locks: Mutex<Vec<File>>,
}

/// Released when dropped.
pub struct Lock<'a> {
    file: Option<File>,
    /// Where the descriptor then goes.
    spares: Option<&'a Mutex<Vec<File>>>,
}

impl Drop for Lock<'_> {
    fn drop(&mut self) {
        // Closing is not enough while a forked child still has the descriptor.
        let unlocked = self.file.take().filter(|file| file.unlock().is_ok());
        self.spares.inspect(|spares| sync::lock(spares).extend(unlocked));
    }
}

impl Store {
    pub fn open(dirs: &Dirs) -> Result<Self> {
        let root = dirs.state.join("store/v2");
        ["objects", "recipes", "inodes"].iter().try_for_each(|name| create_private(&root.join(name)))?;
        let usage = Mutex::new(open_private(&root.join("usage"))?);
        Ok(Self { usage, root, old_root: dirs.state.join("store/v1"), spare_locks: Mutex::default() })
    }

    /// Keeps collections away, from the saving of content until a journal names it.
    pub fn lock_shared(&self) -> Result<Lock<'_>> {
        let spare = sync::lock(&self.spare_locks).pop();
        let file = spare.map_or_else(|| open_lock(&self.root), Ok)?;
        lock(file, File::lock_shared, Some(&self.spare_locks))
    }

    /// Also waits for any supervisor that still writes version 1.
    pub fn lock_exclusive(&self) -> Result<Vec<Lock<'_>>> {
        [&self.root, &self.old_root]
            .into_iter()
            .filter(|root| root.exists())
            .map(|root| lock(open_lock(root)?, File::lock, None))
            .collect()
    }

    /// A file whose time says when the store was last collected.
    pub fn stamp(&self) -> PathBuf {
        self.root.join("collected")
    }

    /// Whether a copy of this size could fit. One that shares extents or chunks may fit anyway.
    pub fn check_room(&self, size: u64, limit: u64) -> Result<()> {
        check_size(size, limit)?;
        ensure!(size <= free_space(&self.root), Errno::ENOSPC.desc());
        Ok(())
    }

    /// The content that `file` had, unchecked.
    pub fn read(&self, file: &Regular) -> Result<Box<dyn Read + '_>> {
        match (file.backing, file.sha256) {
            (Some(Backing::Link), _) => Ok(Box::new(self.read_linked(file)?)),
            (_, sha256) => self.read_object(sha256.context("its old content could not be saved")?),
        }
    }

    /// Proves that the content is there, and is what was saved.
    pub fn verify(&self, file: &Regular) -> Result<()> {
        let content = self.read(file)?;
        if let Some(sha256) = file.sha256 {
            ensure!(digest(content).context(DAMAGED)? == sha256, DAMAGED);
        }
        Ok(())
    }

    /// The files of the store that hold this content.
    pub fn parts(&self, file: &Regular) -> Vec<PathBuf> {
        match (file.backing, file.sha256) {
            (Some(Backing::Link), _) => self.link_path(file).into_iter().collect(),
            (Some(Backing::Copy), Some(sha256)) => self.object_parts(sha256),
            _ => Vec::new(),
        }
    }

    /// Removes all but the `wanted` parts, half-made copies included. Gives the bytes freed and the bytes left.
    pub fn sweep(&self, _exclusive: &[Lock<'_>], wanted: &HashSet<PathBuf>, progress: &Progress) -> Result<(u64, u64)> {
        let places = ["objects", "recipes", "inodes"].map(|name| self.root.join(name));
        let mut parts = Vec::new();
        for place in places.into_iter().chain([self.old_root.join("objects")]).filter(|place| place.exists()) {
            for entry in fs::read_dir(place)? {
                parts.push(entry?.path());
            }
        }
        let (mut freed, mut left) = (0, 0);
        for part in progress.over("sweeping", parts.iter()) {
            let size = part.symlink_metadata()?.len();
            if wanted.contains(part) {
                left += size;
            } else {
                fs::remove_file(part)?;
                freed += size;
            }
        }
        self.account(|_| Some(left))?;
        Ok((freed, left))
    }

    /// Does something that adds `size` bytes, unless the store would then hold more than `limit`.
    fn spend<T>(&self, size: u64, limit: u64, add: impl FnOnce() -> io::Result<T>) -> Result<T> {
        self.account(|used| used.checked_add(size).filter(|total| *total <= limit))?
            .ok_or(Full { limit, needed: size })?;
        Ok(add().inspect_err(|_| self.refund(size))?)
    }

    fn refund(&self, size: u64) {
        let _ = self.account(|used| used.checked_sub(size));
    }

    /// Replaces the total size, unless `change` declines.
    fn account(&self, change: impl FnOnce(u64) -> Option<u64>) -> io::Result<Option<u64>> {
        let usage = sync::lock(&self.usage);
        usage.lock()?;
        let mut bytes = [0; 8];
        let outcome = usage.read_at(&mut bytes, 0).and_then(|length| {
            if length == 0 {
                // A new store starts with what version 1 holds, if there is one.
                let _ = File::open(self.old_root.join("usage")).and_then(|old| old.read_at(&mut bytes, 0));
            }
            let total = change(u64::from_le_bytes(bytes));
            total.map(|total| usage.write_all_at(&total.to_le_bytes(), 0).map(|()| total)).transpose()
        });
        usage.unlock()?;
        outcome
    }
}

/// In bytes. A file system that does not know its size has room for anything.
pub fn free_space(path: &Path) -> u64 {
    let disk = statvfs::statvfs(path).ok().filter(|disk| disk.blocks() > 0);
    disk.map_or(u64::MAX, |disk| disk.blocks_available().saturating_mul(disk.fragment_size()))
}

pub fn check_size(size: u64, limit: u64) -> Result<()> {
    ensure!(size <= limit, "its {} are more than the undo store's limit of {}", ByteSize(size), ByteSize(limit));
    Ok(())
}

pub fn is_disk_full(error: &anyhow::Error) -> bool {
    let mut causes = error.chain().filter_map(|cause| cause.downcast_ref::<io::Error>());
    causes.any(|cause| matches!(cause.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded))
}

fn lock(file: File, how: fn(&File) -> io::Result<()>, spares: Option<&Mutex<Vec<File>>>) -> Result<Lock<'_>> {
    how(&file).context("cannot lock the undo store")?;
    Ok(Lock { file: Some(file), spares })
}

fn open_lock(root: &Path) -> Result<File> {
    open_private(&root.join("lock"))
}

fn open_private(path: &Path) -> Result<File> {
    let opened = File::options().read(true).write(true).create(true).truncate(false).mode(0o600).open(path);
    opened.with_context(|| format!("cannot open {}", Escaped::new(path)))
}
