//! Extended attributes, which `nix` does not wrap. Each call follows a final symlink.

use std::{
    ffi::{CStr, CString, c_int},
    io,
    path::Path,
};

use nix::{NixPath, errno::Errno};

/// The kernel's limit on a value, and on a file's list of names.
const XATTR_MAX: usize = 64 * 1024;

pub fn list_attributes(path: &Path) -> io::Result<Vec<CString>> {
    let names: Vec<u8> = fill(path, |path, buffer| {
        // SAFETY: `path` ends in NUL, and the kernel writes at most `buffer.len()` bytes.
        unsafe { libc::listxattr(path.as_ptr(), buffer.as_mut_ptr().cast(), buffer.len()) }
    })?;
    Ok(names.split_inclusive(|byte| *byte == 0).flat_map(CStr::from_bytes_with_nul).map(CStr::to_owned).collect())
}

pub fn get_attribute(path: &Path, name: &CStr) -> io::Result<Vec<u8>> {
    fill(path, |path, buffer| {
        // SAFETY: both strings end in NUL, and the kernel writes at most `buffer.len()` bytes.
        unsafe { libc::getxattr(path.as_ptr(), name.as_ptr(), buffer.as_mut_ptr().cast(), buffer.len()) }
    })
}

pub fn set_attribute(path: &Path, name: &CStr, value: &[u8]) -> io::Result<()> {
    Ok(set_xattr(path, name, value, 0)?)
}

pub fn remove_attribute(path: &Path, name: &CStr) -> io::Result<()> {
    Ok(remove_xattr(path, name)?)
}

pub fn set_xattr(path: &(impl NixPath + ?Sized), name: &CStr, value: &[u8], flags: c_int) -> nix::Result<()> {
    // SAFETY: both strings end with a NUL, and the length is the slice's own.
    let set = |path: &CStr| unsafe {
        libc::setxattr(path.as_ptr(), name.as_ptr(), value.as_ptr().cast(), value.len(), flags)
    };
    Errno::result(path.with_nix_path(set)?).map(drop)
}

pub fn remove_xattr(path: &(impl NixPath + ?Sized), name: &CStr) -> nix::Result<()> {
    // SAFETY: both strings end with a NUL.
    Errno::result(path.with_nix_path(|path| unsafe { libc::removexattr(path.as_ptr(), name.as_ptr()) })?).map(drop)
}

/// Given no room, these calls say how much they need. Most files need none.
fn fill(path: &Path, call: impl Fn(&CStr, &mut [u8]) -> isize) -> io::Result<Vec<u8>> {
    let length = |buffer: &mut [u8]| Errno::result(path.with_nix_path(|path| call(path, buffer))?);
    if length(&mut [])? == 0 {
        return Ok(Vec::new());
    }
    let mut buffer: Vec<u8> = vec![0; XATTR_MAX];
    let filled: usize = length(&mut buffer)?.cast_unsigned();
    Ok(buffer[..filled].to_vec())
}
