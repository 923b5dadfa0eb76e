//! Reading files that the sandbox may have written: never blocking, never past a limit, and only when they change.

use std::{
    fs::{self, File, Metadata},
    io::{self, Read},
    os::unix::fs::MetadataExt,
    path::Path,
};

use nix::fcntl::{self, AT_FDCWD, OFlag, OpenHow, ResolveFlag};

use crate::call::Object;

/// Opens a regular file, through symlinks. A FIFO or a device is an error and is never opened.
pub fn open(path: &Path) -> io::Result<File> {
    let how = OpenHow::new().flags(OFlag::O_PATH | OFlag::O_CLOEXEC).resolve(ResolveFlag::RESOLVE_NO_MAGICLINKS);
    Object::new(path.to_owned(), fcntl::openat2(AT_FDCWD, path, how)?, false)?.read()
}

pub fn read(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    read_all(open(path)?, limit)
}

pub fn read_all(file: File, limit: u64) -> io::Result<Vec<u8>> {
    let size: u64 = file.metadata()?.len();
    if size > limit {
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, format!("it is larger than {limit} bytes")));
    }
    let mut bytes: Vec<u8> = Vec::with_capacity(size as usize);
    file.take(size).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// The lines of a text file, less a BOM and carriage returns.
pub fn lines(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    let text: &[u8] = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    text.split(|&byte| byte == b'\n').map(|line| line.strip_suffix(b"\r").unwrap_or(line))
}

/// What was parsed from one file, kept until the file is replaced or written.
pub struct Cached<T>(Option<(Option<Stamp>, T)>);

/// Device, inode, size and change time.
type Stamp = (u64, u64, u64, i64, i64);

impl<T> Default for Cached<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T> Cached<T> {
    pub fn get(&mut self, path: &Path, parse: impl FnOnce() -> T) -> &T {
        let stamp = |file: Metadata| (file.dev(), file.ino(), file.len(), file.ctime(), file.ctime_nsec());
        let now: Option<Stamp> = fs::metadata(path).ok().map(stamp);
        self.0.take_if(|(then, _)| *then != now);
        &self.0.get_or_insert_with(|| (now, parse())).1
    }
}
