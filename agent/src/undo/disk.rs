//! Reaches files in a tree that a sandbox has had its way with: no symlink is followed, and no mode is an obstacle.

use std::{
    ffi::{OsStr, OsString},
    fs::{self, File, Permissions},
    io,
    os::{fd::OwnedFd, unix::fs::PermissionsExt},
    path::Path,
};

use nix::{
    errno::Errno,
    fcntl::{self, AT_FDCWD, OFlag, OpenHow, ResolveFlag},
    sys::stat::Mode,
};

use crate::call::Object;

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
    let handle: OwnedFd =
        insist(directory, || Ok(fcntl::openat(directory.handle.as_ref(), name, HANDLE, Mode::empty())?))?;
    Object::new(directory.path.join(name), handle, false)
}

pub fn list(directory: &Object) -> io::Result<Vec<OsString>> {
    insist(directory, || fs::read_dir(directory.pinned_path()))?.map(|entry| Ok(entry?.file_name())).collect()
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
