//! Reaches files in a tree that a sandbox has had its way with: no symlink is followed, and no mode is an obstacle.

use std::{
    ffi::{OsStr, OsString},
    fs::{self, File, Permissions},
    io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use nix::{
    errno::Errno,
    fcntl::{self, AT_FDCWD, OFlag, OpenHow, ResolveFlag},
};
use syshold_sys::notify;

use crate::call::Object;

/// The most entries that one walk visits, and the most levels that it descends.
pub const ENTRY_LIMIT: usize = 500_000;
pub const DEPTH_LIMIT: usize = 1024;

const HANDLE: OFlag = OFlag::O_PATH.union(OFlag::O_NOFOLLOW).union(OFlag::O_CLOEXEC);

/// What is at an absolute path of any length. Nothing is below a symlink, wherever that leads.
pub fn find(path: &Path) -> io::Result<Option<Object>> {
    let how: OpenHow = OpenHow::new().flags(HANDLE).resolve(ResolveFlag::RESOLVE_NO_SYMLINKS);
    match fcntl::openat2(AT_FDCWD, path, how) {
        Ok(handle) => Object::new(path.to_owned(), handle, false).map(Some),
        Err(Errno::ENOENT | Errno::ENOTDIR | Errno::ELOOP) => Ok(None),
        Err(_) => find_by_steps(path),
    }
}

fn find_by_steps(path: &Path) -> io::Result<Option<Object>> {
    let mut reached: Object = Object::at(Path::new("/"), false)?;
    for name in path.iter().skip(1) {
        match child(&reached, name) {
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
                return Ok(None);
            }
            next => reached = next?,
        }
    }
    Ok(Some(reached))
}

pub fn child(directory: &Object, name: &OsStr) -> io::Result<Object> {
    insist(directory, || directory.child(name))
}

pub fn list(directory: &Object) -> io::Result<Vec<OsString>> {
    entries(directory)?.map(|entry| Ok(entry?.file_name())).collect()
}

pub fn entries(directory: &Object) -> io::Result<fs::ReadDir> {
    insist(directory, || fs::read_dir(directory.pinned_path()))
}

/// Whether anybody has it open for writing. None if the kernel will not say, as of another user's file.
pub fn has_writer(file: &Object) -> Option<bool> {
    notify::has_writer(file.read().ok()?.into()).ok()
}

/// Unlike `join`, adds no slash for an empty name.
pub fn below(top: &Path, name: &Path) -> PathBuf {
    top.iter().chain(name).collect()
}

pub fn read(file: &Object) -> io::Result<File> {
    insist(file, || file.read())
}

/// Does something that the mode of `object` may forbid, by giving its owner every right for that moment.
pub fn insist<T>(object: &Object, mut act: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    match act() {
        Err(refusal) if refusal.raw_os_error() == Some(libc::EACCES) => {
            let mode: u32 = object.handle.metadata()?.permissions().mode();
            set_mode(object, mode | 0o700).map_err(|_| refusal)?;
            let outcome: io::Result<T> = act();
            set_mode(object, mode)?;
            outcome
        }
        outcome => outcome,
    }
}

pub fn set_mode(object: &Object, mode: u32) -> io::Result<()> {
    fs::set_permissions(object.pinned_path(), Permissions::from_mode(mode))
}
