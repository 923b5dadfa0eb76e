//! Keeps a file that is about to lose its only name by giving it one in the store.
//!
//! Nothing is read, so there is no hash. The name holds the size and the time, and those are checked instead.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::MetadataExt,
    path::PathBuf,
};

use anyhow::{Context, Result, ensure};
use nix::{
    fcntl::{AT_FDCWD, AtFlags},
    unistd,
};
use syshold_core::paths::is_same_file;
use tempfile::NamedTempFile;

use super::{DAMAGED, Full, MISSING, SMALL, Store, check_size};
use crate::{
    call::Object,
    undo::{
        disk,
        state::{Backing, Inode, Regular, State},
    },
};

impl Store {
    /// False if the file has to be copied instead: it could still change, or it is on another file system.
    pub fn link(&self, object: &Object, file: &mut Regular, limit: u64) -> Result<bool> {
        check_size(file.size, limit)?;
        let Some(path) = self.link_path(file).filter(|_| file.size > SMALL) else { return Ok(false) };
        if file.shared.is_some() || disk::has_writer(object) != Some(false) {
            return Ok(false);
        }
        let link = || Ok(unistd::linkat(AT_FDCWD, &object.pinned_path(), AT_FDCWD, &path, AtFlags::AT_SYMLINK_FOLLOW)?);
        match self.spend(file.size, limit, link) {
            Ok(()) => file.backing = Some(Backing::Link),
            Err(error) if error.is::<Full>() => return Err(error),
            Err(_) => return Ok(false),
        }
        Ok(true)
    }

    /// Takes back a link that no journal has come to name.
    pub fn unlink(&self, state: &State) {
        if let Some(file) = state.file().filter(|file| file.backing == Some(Backing::Link))
            && self.link_path(file).is_some_and(|path| fs::remove_file(path).is_ok())
        {
            self.refund(file.size);
        }
    }

    /// Replaces the link to this file, if there is one, with a copy. The file has outlived its deletion, because the
    /// call failed or through a descriptor, and could now be changed.
    pub fn detach(&self, object: &Object) -> Result<()> {
        let metadata = object.handle.metadata()?;
        if !metadata.is_file() || metadata.len() <= SMALL {
            return Ok(());
        }
        let path = self.name(Inode::of(object), metadata.len(), (metadata.mtime(), metadata.mtime_nsec()));
        if path.metadata().is_ok_and(|linked| is_same_file(&linked, &metadata)) {
            let mut copy = NamedTempFile::new_in(self.root.join("inodes"))?;
            io::copy(&mut disk::read(object)?, copy.as_file_mut())?;
            copy.as_file().set_modified(metadata.modified()?)?;
            copy.persist(path)?;
        }
        Ok(())
    }

    pub(super) fn read_linked(&self, file: &Regular) -> Result<File> {
        let linked = Object::at(&self.link_path(file).context(MISSING)?, false).ok().context(MISSING)?;
        let found = &linked.metadata;
        ensure!((found.len(), (found.mtime(), found.mtime_nsec())) == (file.size, file.modified), DAMAGED);
        disk::read(&linked).context("its saved copy is unreadable")
    }

    pub(super) fn link_path(&self, file: &Regular) -> Option<PathBuf> {
        Some(self.name(file.inode?, file.size, file.modified))
    }

    fn name(&self, Inode(number, birth): Inode, size: u64, (seconds, nanoseconds): (i64, i64)) -> PathBuf {
        self.root.join(format!("inodes/{number}-{birth}-{size}-{seconds}.{nanoseconds}"))
    }
}
