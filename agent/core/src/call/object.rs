//! A kernel object that a call is about, held open so that its path can no longer mislead.

use std::{
    ffi::{OsStr, OsString},
    fs::{File, Metadata},
    io,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::{fs::FileTypeExt, net::UnixDatagram},
    },
    path::{Path, PathBuf},
    sync::Arc,
};

use nix::fcntl::{self, AT_FDCWD, OFlag};
use nix::sys::stat::Mode;

use crate::descriptors;

const HANDLE: OFlag = OFlag::O_PATH.union(OFlag::O_NOFOLLOW).union(OFlag::O_CLOEXEC);

#[derive(Clone, Debug)]
pub struct Object {
    /// Absolute, with no symlink before the last component. It may be longer than `PATH_MAX`.
    pub path: PathBuf,
    /// An `O_PATH` descriptor. For a symlink, the link itself.
    pub handle: Arc<File>,
    /// As it was when the call was stopped.
    pub metadata: Metadata,
    /// The sandbox made it, and nothing outside has changed it since.
    pub own: bool,
}

impl Object {
    pub fn new(path: PathBuf, handle: OwnedFd, own: bool) -> io::Result<Self> {
        let handle: File = handle.into();
        Ok(Self { path, metadata: handle.metadata()?, handle: Arc::new(handle), own })
    }

    /// An entry of this directory. A symlink is not followed.
    pub fn child(&self, name: &OsStr) -> io::Result<Self> {
        Self::new(self.path.join(name), fcntl::openat(&self.handle, name, HANDLE, Mode::empty())?, false)
    }

    /// Opens a path of any length without following a final symlink.
    pub fn at(path: &Path, own: bool) -> io::Result<Self> {
        let handle: OwnedFd =
            match (fcntl::openat(AT_FDCWD, path, HANDLE, Mode::empty()), path.parent(), path.file_name()) {
                (Err(nix::Error::ENAMETOOLONG), Some(parent), Some(name)) => {
                    fcntl::openat(Self::at(parent, false)?.handle.as_ref(), name, HANDLE, Mode::empty())?
                }
                (opened, ..) => opened?,
            };
        Self::new(path.to_owned(), handle, own)
    }

    /// A path that leads to this very object for as long as `self` lives.
    pub fn pinned_path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.handle.as_raw_fd()).into()
    }

    /// Opens a regular file for reading. Anything else is refused, so a FIFO or a device cannot block the reader.
    pub fn read(&self) -> io::Result<File> {
        if !self.metadata.is_file() {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "not a regular file"));
        }
        // O_NONBLOCK: a lease on the file must not stall us either.
        Ok(descriptors::reopen(&self.handle, OFlag::O_NONBLOCK)?.into())
    }

    /// Whether it is a socket that nobody listens on. A service notices nothing of this: a stream socket fails the
    /// probe with `EPROTOTYPE`, and to a datagram socket nothing is sent.
    pub fn is_stale_socket(&self) -> bool {
        let probe = || UnixDatagram::unbound()?.connect(self.pinned_path());
        self.metadata.file_type().is_socket()
            && probe().is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
    }
}

/// A name that a call would put into a directory.
#[derive(Clone, Debug)]
pub struct Entry {
    pub directory: Object,
    pub name: OsString,
}

impl Entry {
    pub fn path(&self) -> PathBuf {
        self.directory.path.join(&self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_object_outlives_its_name() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("file");
        std::fs::write(&path, "judged").unwrap();
        let object = Object::at(&path, false).unwrap();
        std::fs::remove_file(&path).unwrap();
        std::fs::write(&path, "swapped").unwrap();
        assert_eq!(io::read_to_string(object.read().unwrap()).unwrap(), "judged");
    }

    #[test]
    fn a_fifo_is_never_opened() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("fifo");
        nix::unistd::mkfifo(&path, Mode::S_IRWXU).unwrap();
        assert_eq!(Object::at(&path, false).unwrap().read().unwrap_err().kind(), io::ErrorKind::InvalidInput);
    }
}
