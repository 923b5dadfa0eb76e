//! Saved content, named by its SHA-256 and shared by all of a user's runs.

use std::{
    fs::{self, File},
    io::{self, Read, Seek},
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use nix::{
    errno::Errno,
    sys::statvfs::{Statvfs, fstatvfs},
};
use tempfile::NamedTempFile;

use super::state::digest;
use crate::{
    action::Digest,
    state::{Dirs, create_private},
    text::Escaped,
};

#[derive(Debug, thiserror::Error)]
#[error("the undo store is at its limit of {}; `syshold gc --help` says how to make room", ByteSize(*.limit))]
pub struct Full {
    limit: u64,
    pub needed: u64,
}

pub struct Store {
    root: PathBuf,
    /// Holds the total size, so that nobody has to walk the store. A crash can leave it too high until a collection.
    usage: File,
}

/// Released when dropped.
pub struct Lock(File);

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough while a forked child still has the descriptor.
        let _ = self.0.unlock();
    }
}

impl Store {
    pub fn open(dirs: &Dirs) -> Result<Self> {
        let root: PathBuf = dirs.state.join("store/v1");
        create_private(&root.join("objects"))?;
        Ok(Self { usage: open_private(&root.join("usage"))?, root })
    }

    /// Keeps collections away, from the saving of content until a journal names it.
    pub fn lock_shared(&self) -> Result<Lock> {
        self.lock(File::lock_shared)
    }

    pub fn lock_exclusive(&self) -> Result<Lock> {
        self.lock(File::lock)
    }

    fn lock(&self, how: fn(&File) -> io::Result<()>) -> Result<Lock> {
        let file: File = open_private(&self.root.join("lock"))?;
        how(&file).context("cannot lock the undo store")?;
        Ok(Lock(file))
    }

    pub fn path(&self, sha256: Digest) -> PathBuf {
        self.root.join("objects").join(sha256.to_string())
    }

    /// A file whose time says when the store was last collected.
    pub fn stamp(&self) -> PathBuf {
        self.root.join("collected")
    }

    /// Whether a copy of this size could fit. One that shares extents may fit anyway.
    pub fn check_room(&self, size: u64, limit: u64) -> Result<()> {
        check_size(size, limit)?;
        let disk: Statvfs = fstatvfs(&self.usage)?;
        // A file system that does not know its size reports none.
        ensure!(disk.blocks() == 0 || size <= disk.blocks_available() * disk.fragment_size(), Errno::ENOSPC.desc());
        Ok(())
    }

    /// Saves the first `size` bytes of a file, unless the store would then hold more than `limit`.
    pub fn put(&self, mut source: &File, size: u64, limit: u64) -> Result<Digest> {
        check_size(size, limit)?;
        let expected: Digest = digest(source.take(size))?;
        if self.get(expected).is_ok() {
            return Ok(expected);
        }
        self.account(|used| used.checked_add(size).filter(|total| *total <= limit))?
            .ok_or(Full { limit, needed: size })?;
        source.rewind()?;
        self.copy_in(source.take(size)).inspect_err(|_| drop(self.account(|used| used.checked_sub(size))))
    }

    /// The copy is named by its own bytes, since the source may be changing.
    fn copy_in(&self, mut source: io::Take<&File>) -> Result<Digest> {
        let mut copy: NamedTempFile = NamedTempFile::new_in(self.root.join("objects"))?;
        // Between files this is `copy_file_range`, which shares the extents where the file system can.
        io::copy(&mut source, copy.as_file_mut())?;
        copy.rewind()?;
        let sha256: Digest = digest(copy.as_file())?;
        copy.persist(self.path(sha256))?;
        Ok(sha256)
    }

    /// Opens saved content, once it has proved to be what its name says.
    pub fn get(&self, sha256: Digest) -> Result<File> {
        let mut file: File = File::open(self.path(sha256)).context("its saved copy is missing")?;
        ensure!(digest(&file).context("its saved copy is unreadable")? == sha256, "its saved copy is damaged");
        file.rewind()?;
        Ok(file)
    }

    /// Removes all but what `is_wanted`, half-made copies included. Gives the bytes freed and the bytes left.
    pub fn sweep(&self, _exclusive: &Lock, is_wanted: impl Fn(&Digest) -> bool) -> Result<(u64, u64)> {
        let (mut freed, mut left): (u64, u64) = (0, 0);
        for entry in fs::read_dir(self.root.join("objects"))? {
            let entry: fs::DirEntry = entry?;
            let size: u64 = entry.metadata()?.len();
            if entry.file_name().to_string_lossy().parse().is_ok_and(|sha256| is_wanted(&sha256)) {
                left += size;
            } else {
                fs::remove_file(entry.path())?;
                freed += size;
            }
        }
        self.account(|_| Some(left))?;
        Ok((freed, left))
    }

    /// Replaces the total size, unless `change` declines.
    fn account(&self, change: impl FnOnce(u64) -> Option<u64>) -> io::Result<Option<u64>> {
        self.usage.lock()?;
        let mut bytes: [u8; 8] = [0; _];
        let outcome: io::Result<Option<u64>> = self.usage.read_at(&mut bytes, 0).and_then(|_| {
            let total: Option<u64> = change(u64::from_le_bytes(bytes));
            total.map(|total| self.usage.write_all_at(&total.to_le_bytes(), 0).map(|()| total)).transpose()
        });
        self.usage.unlock()?;
        outcome
    }
}

fn check_size(size: u64, limit: u64) -> Result<()> {
    ensure!(size <= limit, "its {} are more than the undo store's limit of {}", ByteSize(size), ByteSize(limit));
    Ok(())
}

fn open_private(path: &Path) -> Result<File> {
    let opened = File::options().read(true).write(true).create(true).truncate(false).mode(0o600).open(path);
    opened.with_context(|| format!("cannot open {}", Escaped::new(path)))
}
