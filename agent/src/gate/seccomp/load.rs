//! Code that an interpreter opens. It gets a sealed copy of the bytes that were judged, which nobody can change.

use std::{
    ffi::OsStr,
    fs::{File, FileTimes, Metadata},
    io::{self, Read, Write},
    os::{fd::OwnedFd, unix::fs::MetadataExt},
    path::PathBuf,
    sync::Arc,
};

use nix::{
    fcntl::{self, FcntlArg, OFlag, SealFlag},
    sys::{
        memfd::{self, MFdFlags},
        statfs::{PROC_SUPER_MAGIC, SYSFS_MAGIC},
    },
};

use super::{
    node::{self, Found, Node, errno_of},
    resolve::Route,
    turn::{Stop, Turn},
};
use crate::call::{Call, Event, Load, Marks, Passed, Permit, Unreadable, Watch};

/// Loads that do not wait for the supervisor hold memory until it has seen them. So many may, each of up to this size.
const PASSING_LIMIT: usize = 64;
const PASSING_SIZE: usize = 256 * 1024;

impl Turn<'_> {
    /// Whether the caller, opening this file by these names to read it, loads code.
    pub fn is_code(&self, file: &Node, names: &[&OsStr], path: impl Fn() -> nix::Result<PathBuf>) -> nix::Result<bool> {
        let (Some(reader), watch) = (&self.reader, &self.shared.watch) else { return Ok(false) };
        if names.iter().any(|name| watch.pinned.matches(name)) {
            return Ok(!file.metadata.is_dir());
        }
        let is_code = |name: &&OsStr| watch.code.matches(name) || reader.main_script.as_deref() == Some(name);
        if !file.metadata.is_file() || !(reader.opens_only_code || names.iter().any(is_code)) {
            return Ok(false);
        }
        let is_roots: bool = file.metadata.uid() == 0 && file.metadata.mode() & (libc::S_IWGRP | libc::S_IWOTH) == 0;
        // To a sandbox of root's, the system is what the floor keeps it from writing.
        let is_system: bool = is_roots && !(self.shared.is_root && self.shared.floor.may_write(&path()?));
        Ok(!is_system && !file.is_on(PROC_SUPER_MAGIC)? && !file.is_on(SYSFS_MAGIC)?)
    }

    /// `None` if the bytes cannot be fixed and the load is allowed all the same.
    pub fn load(&mut self, route: &Route, found: &Found, flags: OFlag) -> Result<Option<OwnedFd>, Stop> {
        let (file, image, shared) = (&found.file, self.image, self.shared);
        let content: Result<Arc<[u8]>, Unreadable> = if file.metadata.is_file() {
            read(file.open(flags - OFlag::O_DIRECT)?.into(), file.metadata.len())
        } else {
            Err(Unreadable::NotRegular)
        };
        let bytes: Option<Arc<[u8]>> = content.as_ref().ok().cloned();
        let load: Load = Load { file: self.object(file, found.path()?), named: route.named()?, content };
        if self.may_pass(&load) {
            let passed: Passed = Passed { actor: self.actor()?, load, ticket: Arc::clone(&shared.passing) };
            (shared.sink)(Event::Loaded(Box::new(passed)));
        } else {
            let permit: Permit = self.ask(Call::Load(load))?;
            self.ledger().add_marks(file, permit.marks & Marks::READ, image);
        }
        Ok(bytes.map(|bytes| sealed_copy(&bytes, &file.metadata, flags).map_err(errno_of)).transpose()?)
    }

    /// Whether the verdict is known beforehand. Events keep their order, so the digest is in the lineage before the
    /// script can cause anything that is judged.
    fn may_pass(&self, Load { file, named, content }: &Load) -> bool {
        let watch: &Watch = &self.shared.watch;
        let is_watched = |name: &OsStr| watch.pinned.matches(name) || watch.secrets.matches(name);
        watch.plain_loads_pass
            && content.as_ref().is_ok_and(|bytes| bytes.len() <= PASSING_SIZE)
            && Arc::strong_count(&self.shared.passing) <= PASSING_LIMIT
            && ![&file.path, named].iter().filter_map(|path| path.file_name()).any(is_watched)
    }
}

/// `size` is what the file had a moment ago.
fn read(file: File, size: u64) -> Result<Arc<[u8]>, Unreadable> {
    if size > Load::SIZE_LIMIT {
        return Err(Unreadable::TooLarge);
    }
    let mut bytes: Vec<u8> = Vec::with_capacity(size as usize + 1);
    file.take(Load::SIZE_LIMIT + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > Load::SIZE_LIMIT { Err(Unreadable::TooLarge) } else { Ok(bytes.into()) }
}

/// It has the original's mode and times, which a program that copies the file takes from the descriptor.
fn sealed_copy(bytes: &[u8], original: &Metadata, flags: OFlag) -> io::Result<OwnedFd> {
    let mut copy: File = memfd::memfd_create("script", MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING)?.into();
    copy.write_all(bytes)?;
    let seals: SealFlag =
        SealFlag::F_SEAL_WRITE | SealFlag::F_SEAL_GROW | SealFlag::F_SEAL_SHRINK | SealFlag::F_SEAL_SEAL;
    fcntl::fcntl(&copy, FcntlArg::F_ADD_SEALS(seals))?;
    let reading: OwnedFd = node::reopen(&copy, flags & OFlag::O_NONBLOCK)?;
    copy.set_times(FileTimes::new().set_accessed(original.accessed()?).set_modified(original.modified()?))?;
    // Where `vm.memfd_noexec` is set, a copy cannot have the bits for executing.
    let _ = copy.set_permissions(original.permissions());
    Ok(reading)
}
