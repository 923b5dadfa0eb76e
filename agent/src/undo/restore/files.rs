//! The changes that an undo makes to one name.

use std::{
    ffi::OsStr,
    fs::{self, File},
    io,
    os::unix::fs::{self as unix, DirBuilderExt, MetadataExt, OpenOptionsExt},
    path::Path,
};

use anyhow::{Context, Result, bail, ensure};
use nix::{
    sys::{
        stat::{self, Mode},
        time::TimeSpec,
    },
    unistd,
};
use rustix::{
    fs::{CWD, RenameFlags},
    io::Errno,
};

use crate::{
    call::Object,
    undo::{
        disk,
        plan::Fate,
        state::State,
        store::{self, Store},
        version::{Source, Version},
    },
};

/// A new file has this name until it is whole. It is always the same, so that a second try clears up after the first.
const DRAFT: &str = ".syshold-undo-draft";

/// Files that are only cut short come first, and those that are rewritten for their other names too come last.
pub fn order(Fate { now, goal, .. }: &Fate) -> (bool, bool) {
    let is_shared =
        now.file().zip(goal.state.file()).is_some_and(|(now, goal)| now.shared.is_some() && now.shared == goal.shared);
    (is_shared, !matches!(goal.source, Source::Disk))
}

/// A file that had other names is rewritten, so that they get the old content too, and so is one that a program is
/// writing. One that has only gained other names is replaced, so that they do not.
pub fn is_in_place(Fate { now, goal, .. }: &Fate, present: &Object) -> bool {
    let Some((now, file)) = now.file().zip(goal.state.file()) else { return false };
    match now.shared {
        Some(inode) => file.shared == Some(inode),
        None => matches!(goal.source, Source::Disk) || disk::has_writer(present) == Some(true),
    }
}

/// Turns what is at a path into the goal, which is a directory if and only if that is one.
pub fn put_back(fate: &Fate, path: &Path, store: &Store, force: bool) -> Result<()> {
    let present = disk::find(path)?.context("it is gone")?;
    if let State::Directory(attributes) = &fate.goal.state {
        return Ok(attributes.apply(&present)?);
    } else if is_in_place(fate, &present) {
        return rewrite(&fate.goal, &present, store);
    }
    match install(&fate.goal, path, store, true) {
        // There is no room for both, but there may be for one.
        Err(error)
            if force && store::is_disk_full(&error) && present.metadata.is_file() && present.metadata.nlink() == 1 =>
        {
            rewrite(&fate.goal, &present, store).or(Err(error))
        }
        outcome => outcome,
    }
}

fn rewrite(goal: &Version, present: &Object, store: &Store) -> Result<()> {
    let file = goal.state.file().context("it is not a file")?;
    let open = || disk::insist(present, || File::options().write(true).open(present.pinned_path()));
    if !matches!(goal.source, Source::Disk) {
        let (mut content, mut target) = (goal.open(store, &present.path)?, open()?);
        target.set_len(0)?;
        io::copy(&mut content, &mut target)?;
    } else if present.handle.metadata()?.len() > file.size {
        open()?.set_len(file.size)?;
    }
    Ok(file.attributes.apply(present)?)
}

/// Nothing is at the path.
pub fn create(goal: &Version, path: &Path, store: &Store) -> Result<()> {
    let State::Directory(attributes) = &goal.state else { return install(goal, path, store, false) };
    let (directory, name) = place(path)?;
    disk::insist(&directory, || fs::DirBuilder::new().mode(0o700).create(directory.pinned_path().join(name)))?;
    let made = disk::child(&directory, name)?;
    ensure!(made.metadata.is_dir(), "something else has taken its place");
    Ok(attributes.apply(&made)?)
}

fn install(goal: &Version, path: &Path, store: &Store, replaces: bool) -> Result<()> {
    let (directory, name) = place(path)?;
    let (draft, target) = (directory.pinned_path().join(DRAFT), directory.pinned_path().join(name));
    let discard = || disk::insist(&directory, || fs::remove_file(&draft));
    let _ = discard();
    let attempt = || -> Result<()> {
        match &goal.state {
            State::File(file) => {
                let create = || File::options().write(true).create_new(true).mode(0o600).open(&draft);
                let mut copy = disk::insist(&directory, create)?;
                ensure!(io::copy(&mut goal.open(store, path)?, &mut copy)? == file.size, "its saved copy is cut short");
                // Content that replaces other content keeps the present time, or a build would not notice.
                if !replaces {
                    stat::futimens(&copy, &TimeSpec::UTIME_OMIT, &TimeSpec::new(file.modified.0, file.modified.1))?;
                }
            }
            State::Symlink { target } => disk::insist(&directory, || unix::symlink(target, &draft))?,
            State::Fifo(_) => disk::insist(&directory, || Ok(unistd::mkfifo(&draft, Mode::S_IRUSR)?))?,
            State::Absent | State::Directory(_) | State::Special => bail!("it is not a file"),
        }
        if let Some(attributes) = goal.state.attributes() {
            attributes.apply(&disk::child(&directory, OsStr::new(DRAFT))?)?;
        }
        let rename = || if replaces { fs::rename(&draft, &target) } else { rename_to_vacant(&draft, &target) };
        Ok(disk::insist(&directory, rename)?)
    };
    attempt().inspect_err(|_| drop(discard()))
}

pub fn remove(path: &Path, is_directory: bool) -> io::Result<()> {
    let (directory, name) = place(path)?;
    let path = directory.pinned_path().join(name);
    disk::insist(&directory, || if is_directory { fs::remove_dir(&path) } else { fs::remove_file(&path) })
}

/// Replaces nothing.
pub fn rename(from: &Path, to: &Path) -> io::Result<()> {
    let ((old, old_name), (new, new_name)) = (place(from)?, place(to)?);
    let rename = || rename_to_vacant(&old.pinned_path().join(old_name), &new.pinned_path().join(new_name));
    let between = || disk::insist(&old, || disk::insist(&new, rename));
    // A directory has to be writable itself, since its `..` changes.
    let moving = disk::child(&old, old_name)?;
    if moving.metadata.is_dir() { disk::insist(&moving, between) } else { between() }
}

fn rename_to_vacant(from: &Path, to: &Path) -> io::Result<()> {
    match rustix::fs::renameat_with(CWD, from, CWD, to, RenameFlags::NOREPLACE) {
        // The file system does not know the flag.
        Err(Errno::INVAL) if to.symlink_metadata().is_err() => fs::rename(from, to),
        outcome => Ok(outcome?),
    }
}

fn place(path: &Path) -> io::Result<(Object, &OsStr)> {
    let directory = path.parent().map(disk::find).transpose()?.flatten();
    let place = directory.filter(|directory| directory.metadata.is_dir()).zip(path.file_name());
    place.ok_or_else(|| io::Error::other("its directory is gone, or is no longer a directory"))
}
