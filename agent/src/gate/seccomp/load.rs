//! Code that an interpreter opens. It gets a sealed copy of the bytes that were judged, which nobody can change.

use std::{
    ffi::OsStr,
    fs::{File, FileTimes, Metadata},
    io::{self, Write},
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
    unistd,
};
use syshold_abi::{
    Class,
    routine::{self, Reading},
};
use syshold_core::descriptors;

use super::{
    node::{Found, Node, errno_of},
    resolve::Route,
    syscall::{Stop, Syscall},
};
use crate::{
    call::{Call, Event, Load, Marks, Passed, Permit, Unreadable, Watch},
    floor::Floor,
    gate::{Sink, code::read},
};

/// Loads that do not wait for the supervisor hold memory until it has seen them. So many may, each of up to this size.
const PASSING_LIMIT: usize = 64;
const PASSING_SIZE: usize = 256 * 1024;

pub struct Loader {
    watch: Arc<Watch>,
    sink: Sink,
    floor: Arc<Floor>,
    is_root: bool,
    /// Each load that has passed and is still in the sink has a clone.
    passing: Arc<()>,
}

impl Loader {
    pub fn new(watch: Arc<Watch>, sink: Sink, floor: Arc<Floor>) -> Self {
        Self { watch, sink, floor, is_root: unistd::geteuid().is_root(), passing: Arc::default() }
    }
    /// Whether the caller, opening this file by these names to read it, loads code.
    pub fn is_code(
        &self,
        syscall: &Syscall<'_>,
        file: &Node,
        names: &[&OsStr],
        path: impl Fn() -> nix::Result<PathBuf>,
    ) -> nix::Result<bool> {
        let Some(reader) = syscall.reader().filter(|_| !file.metadata.is_dir()) else { return Ok(false) };
        let mut class = Class::empty();
        class.set(Class::PINNED, names.iter().any(|name| self.watch.pinned.matches(name)));
        let is_code = |name: &&OsStr| self.watch.code.matches(name) || reader.main_script.as_deref() == Some(name);
        class.set(Class::CODE, names.iter().any(is_code));
        Ok(match routine::reading(reader.class, class, file.metadata.is_file()) {
            Reading::Data => false,
            Reading::Code => true,
            Reading::CodeUnlessSystem => {
                let writes_as_root = self.is_root && self.floor.may_write(&path()?);
                !routine::is_system(file.metadata.uid(), file.metadata.mode(), || writes_as_root)
                    && !file.is_on(PROC_SUPER_MAGIC)?
                    && !file.is_on(SYSFS_MAGIC)?
            }
        })
    }

    /// `None` if the bytes cannot be fixed and the load is allowed all the same.
    pub fn load(
        &self,
        syscall: &mut Syscall<'_>,
        route: &Route,
        found: &Found,
        flags: OFlag,
    ) -> Result<Option<OwnedFd>, Stop> {
        let (file, image) = (&found.file, syscall.image());
        let content: Result<Arc<[u8]>, Unreadable> = if file.metadata.is_file() {
            read(file.open(flags - OFlag::O_DIRECT)?.into(), file.metadata.len())
        } else {
            Err(Unreadable::NotRegular)
        };
        let bytes: Option<Arc<[u8]>> = content.as_ref().ok().cloned();
        let load: Load = Load { file: syscall.object(file, found.path()?), named: route.named()?, content };
        if self.may_pass(&load) {
            let passed: Passed = Passed { actor: syscall.actor()?, load, ticket: Arc::clone(&self.passing) };
            (self.sink)(Event::Loaded(Box::new(passed)));
        } else {
            let permit: Permit = syscall.ask(Call::Load(load))?;
            syscall.ledger().add_marks(file, permit.marks & Marks::READ, image);
        }
        Ok(bytes.map(|bytes| sealed_copy(&bytes, &file.metadata, flags).map_err(errno_of)).transpose()?)
    }

    /// Whether the verdict is known beforehand. Events keep their order, so the digest is in the lineage before the
    /// script can cause anything that is judged.
    fn may_pass(&self, Load { file, named, content }: &Load) -> bool {
        let watch: &Watch = &self.watch;
        let is_watched = |name: &OsStr| watch.pinned.matches(name) || watch.secrets.matches(name);
        watch.plain_loads_pass
            && content.as_ref().is_ok_and(|bytes| bytes.len() <= PASSING_SIZE)
            && Arc::strong_count(&self.passing) <= PASSING_LIMIT
            && ![&file.path, named].iter().filter_map(|path| path.file_name()).any(is_watched)
    }
}

/// It has the original's mode and times, which a program that copies the file takes from the descriptor.
pub fn sealed_copy(bytes: &[u8], original: &Metadata, flags: OFlag) -> io::Result<OwnedFd> {
    let mut copy: File = memfd::memfd_create("script", MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING)?.into();
    copy.write_all(bytes)?;
    let seals: SealFlag =
        SealFlag::F_SEAL_WRITE | SealFlag::F_SEAL_GROW | SealFlag::F_SEAL_SHRINK | SealFlag::F_SEAL_SEAL;
    fcntl::fcntl(&copy, FcntlArg::F_ADD_SEALS(seals))?;
    let reading: OwnedFd = descriptors::reopen(&copy, flags & OFlag::O_NONBLOCK)?;
    copy.set_times(FileTimes::new().set_accessed(original.accessed()?).set_modified(original.modified()?))?;
    // Where `vm.memfd_noexec` is set, a copy cannot have the bits for executing.
    let _ = copy.set_permissions(original.permissions());
    Ok(reading)
}
