//! Files held by `O_PATH` handles, so that what is checked is what is acted on.

use std::{
    ffi::{OsStr, OsString},
    fs::{self, File, Metadata},
    io,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::{ffi::OsStrExt, fs::MetadataExt},
    },
    path::{Path, PathBuf},
    sync::Arc,
};

use nix::{
    Result,
    errno::Errno,
    fcntl::{self, AtFlags, OFlag},
    sys::{
        stat::{self, Mode},
        statfs::{self, FsType},
    },
};
use syshold_core::{
    descriptors::{self, reopen},
    paths::is_same_file,
};

pub const HANDLE: OFlag = OFlag::O_PATH.union(OFlag::O_CLOEXEC);

pub fn errno_of(error: impl Into<io::Error>) -> Errno {
    error.into().raw_os_error().map_or(Errno::EIO, Errno::from_raw)
}

#[derive(Clone, Debug)]
pub struct Node {
    pub handle: Arc<File>,
    /// As it was when the handle was opened.
    pub metadata: Metadata,
}

impl Node {
    pub fn new(handle: OwnedFd) -> Result<Self> {
        let handle: File = handle.into();
        Ok(Self { metadata: handle.metadata().map_err(errno_of)?, handle: Arc::new(handle) })
    }

    pub fn behind(descriptor: &impl AsRawFd) -> Result<Self> {
        Self::new(reopen(descriptor, HANDLE)?)
    }

    pub fn child(&self, name: &OsStr, flags: OFlag) -> Result<Self> {
        Self::new(fcntl::openat(&self.handle, name, HANDLE | flags, Mode::empty())?)
    }

    /// A path that leads to this very file, and stops there even if it is a symlink.
    pub fn pinned(&self) -> String {
        format!("/proc/self/fd/{}", self.handle.as_raw_fd())
    }

    /// Opens the file in earnest. The kernel checks its mode and Landlock's rules as for any open.
    pub fn open(&self, flags: OFlag) -> Result<OwnedFd> {
        let flags: OFlag = flags - (OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_NOFOLLOW);
        reopen(&self.handle, flags | OFlag::O_NOCTTY)
    }

    pub fn is(&self, other: &Metadata) -> bool {
        is_same_file(&self.metadata, other)
    }

    pub fn is_on(&self, file_system: FsType) -> Result<bool> {
        // No file system of the kernel's own has a real device, and this spares most files a call.
        Ok(stat::major(self.metadata.dev()) == 0 && statfs::fstatfs(&self.handle)?.filesystem_type() == file_system)
    }

    /// Where the file is now, or where it last was. Only a directory's path can be longer than `PATH_MAX`.
    pub fn path(&self) -> Result<PathBuf> {
        let mut below: Vec<OsString> = Vec::new();
        let mut top: Self = self.clone();
        loop {
            match top.short_path() {
                Ok(path) => return Ok(below.iter().rev().fold(path, |path, name| path.join(name))),
                Err(Errno::ENAMETOOLONG) if top.metadata.is_dir() => {
                    let parent: Self = top.child("..".as_ref(), OFlag::empty())?;
                    below.push(parent.name_of(&top)?);
                    top = parent;
                }
                Err(errno) => return Err(errno),
            }
        }
    }

    fn short_path(&self) -> Result<PathBuf> {
        let path: OsString = descriptors::path(&self.handle)?;
        let is_named_so = || Path::new(&path).symlink_metadata().is_ok_and(|named| self.is(&named));
        Ok(match path.as_bytes().strip_suffix(b" (deleted)") {
            Some(former) if !is_named_so() => OsStr::from_bytes(former).into(),
            _ => path.into(),
        })
    }

    fn name_of(&self, child: &Self) -> Result<OsString> {
        let mut entries = fs::read_dir(self.pinned()).map_err(errno_of)?.flatten();
        let entry: Option<fs::DirEntry> = entries.find(|entry| entry.metadata().is_ok_and(|found| child.is(&found)));
        entry.map(|entry| entry.file_name()).ok_or(Errno::ENOENT)
    }
}

/// A name in a directory, whether or not a file has it.
#[derive(Clone, Debug)]
pub struct Spot {
    pub directory: Node,
    /// One component, or `/`.
    pub name: OsString,
    /// The path ended with a slash.
    pub slash: bool,
}

impl Spot {
    pub fn occupant(&self) -> Result<Option<Node>> {
        match self.directory.child(&self.name, OFlag::O_NOFOLLOW) {
            Err(Errno::ENOENT) => Ok(None),
            found => found.map(Some),
        }
    }

    /// The device and number of its occupant.
    pub fn inode(&self) -> Result<Option<(u64, u64)>> {
        match stat::fstatat(&self.directory.handle, &*self.name, AtFlags::AT_SYMLINK_NOFOLLOW) {
            Err(Errno::ENOENT) => Ok(None),
            found => found.map(|file| Some((file.st_dev, file.st_ino))),
        }
    }

    /// The name as the caller spelled it, for the kernel to find fault with.
    pub fn spelled(&self) -> OsString {
        [self.name.as_os_str(), OsStr::new(if self.slash { "/" } else { "" })].into_iter().collect()
    }

    /// No call can remove or replace such a name.
    pub fn is_fixed(&self) -> bool {
        matches!(self.name.as_bytes(), b"." | b".." | b"/")
    }

    pub fn path(&self) -> Result<PathBuf> {
        Ok(self.directory.path()?.join(&self.name))
    }
}

/// A file, and the name by which it was reached unless that was a descriptor.
#[derive(Clone, Debug)]
pub struct Found {
    pub file: Node,
    pub spot: Option<Spot>,
}

impl Found {
    pub fn path(&self) -> Result<PathBuf> {
        self.spot.as_ref().filter(|spot| !spot.is_fixed()).map_or_else(|| self.file.path(), Spot::path)
    }

    /// The last component of [`Self::path`].
    pub fn name(&self) -> Result<OsString> {
        match &self.spot {
            Some(spot) => Ok(spot.name.clone()),
            None => Ok(self.file.path()?.file_name().unwrap_or_default().to_owned()),
        }
    }

    pub fn directory(&self) -> Option<&Node> {
        self.spot.as_ref().filter(|spot| !spot.is_fixed()).map(|spot| &spot.directory)
    }
}
