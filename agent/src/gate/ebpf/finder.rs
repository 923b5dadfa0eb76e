//! From what a hook saw to an open descriptor. A path can have changed since, so the hooks confirm each one.

use std::{
    ffi::{OsStr, OsString},
    fs::{self, File},
    io,
    os::{
        fd::AsFd,
        unix::{
            ffi::{OsStrExt, OsStringExt},
            fs::{FileTypeExt, MetadataExt, OpenOptionsExt},
        },
    },
    path::{Path, PathBuf},
    sync::Arc,
};

use nix::errno::Errno;
use syshold_abi::Identity;

use super::link::Link;
use crate::{call::Object, floor::Floor, gate::Tracker};

pub struct Finder {
    pub link: Arc<Link>,
    pub floor: Arc<Floor>,
    mounts: Vec<Mount>,
}

#[derive(Debug, PartialEq)]
struct Mount {
    /// As the kernel encodes it.
    device: u32,
    /// The directory of the file system that is mounted.
    root: PathBuf,
    point: PathBuf,
}

impl Finder {
    pub fn new(link: Arc<Link>, floor: Arc<Floor>) -> Self {
        Self { link, floor, mounts: Vec::new() }
    }

    pub fn find(&self, path: &Path, identity: Identity) -> Option<Object> {
        self.confirm(Object::at(path, false).ok()?, identity)
    }

    /// From a path that starts at the root of its file system. Of several mounts, a writable one is preferred, and
    /// then the one that shows the least.
    pub fn find_unmounted(&mut self, path: &Path, identity: Identity) -> Option<Object> {
        let search = |finder: &Self| {
            let mounts = finder.mounts.iter().filter(|mount| mount.device == identity.device);
            let mut paths: Vec<PathBuf> = mounts
                .filter_map(|mount| {
                    Some(mount.point.components().chain(path.strip_prefix(&mount.root).ok()?.components()).collect())
                })
                .collect();
            paths.sort_by_key(|path| !finder.floor.may_write(path));
            paths.iter().find_map(|path| finder.find(path, identity))
        };
        search(self).or_else(|| {
            self.mounts =
                fs::read("/proc/self/mountinfo").ok()?.split(|&byte| byte == b'\n').filter_map(Mount::parse).collect();
            self.mounts.sort_by_key(|mount| std::cmp::Reverse(mount.root.as_os_str().len()));
            search(self)
        })
    }

    /// A file with no name can only be reached through a descriptor.
    pub fn find_unlinked(&self, path: &Path, identity: Identity, tid: u32) -> Option<Object> {
        fs::read_dir(format!("/proc/{tid}/fd")).ok()?.flatten().find_map(|descriptor| {
            let object: Object = Object::new(path.to_owned(), follow(&descriptor.path()).ok()?.into(), false).ok()?;
            self.confirm(Some(object).filter(|object| object.metadata.nlink() == 0)?, identity)
        })
    }

    /// The socket file that this thread would reach by this path. The hooks later check that it reached no other.
    pub fn find_socket(&self, path: &Path, tid: u32) -> Result<Object, Errno> {
        let open = || -> io::Result<Object> {
            let path: PathBuf = match path.strip_prefix("/proc/self") {
                Ok(rest) => Path::new(&format!("/proc/{tid}")).join(rest),
                Err(_) => Path::new(&format!("/proc/{tid}/cwd")).join(path),
            };
            let mut object: Object = Object::new(PathBuf::new(), follow(&path)?.into(), false)?;
            (object.path, object.own) = (fs::read_link(object.pinned_path())?, self.link.is_own(object.handle.as_fd()));
            Ok(object)
        };
        let object: Object = open().map_err(|error| error.try_into().unwrap_or(Errno::EACCES))?;
        object.metadata.file_type().is_socket().then_some(object).ok_or(Errno::ECONNREFUSED)
    }

    fn confirm(&self, object: Object, identity: Identity) -> Option<Object> {
        Some(Object { own: self.link.confirm(object.handle.as_fd(), identity)?, ..object })
    }
}

fn follow(path: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags(libc::O_PATH).open(path)
}

impl Mount {
    fn parse(line: &[u8]) -> Option<Self> {
        let [_, _, device, root, point, ..] = line.split(|&byte| byte == b' ').collect::<Vec<&[u8]>>()[..] else {
            return None;
        };
        let (major, minor): (&str, &str) = str::from_utf8(device).ok()?.split_once(':')?;
        let device: u32 = major.parse::<u32>().ok()? << 20 | minor.parse::<u32>().ok()?;
        Some(Self { device, root: unescape(root)?.into(), point: unescape(point)?.into() })
    }
}

/// The kernel writes blanks and backslashes as `\040`.
fn unescape(field: &[u8]) -> Option<OsString> {
    let mut pieces = field.split(|&byte| byte == b'\\');
    let mut bytes: Vec<u8> = pieces.next()?.to_vec();
    for piece in pieces {
        let (octal, rest): (&[u8], &[u8]) = piece.split_at_checked(3)?;
        bytes.push(u8::from_str_radix(str::from_utf8(octal).ok()?, 8).ok()?);
        bytes.extend_from_slice(rest);
    }
    Some(OsString::from_vec(bytes))
}

/// A hook writes a path from its last component to its first.
pub fn path_from_reversed(components: &[u8]) -> PathBuf {
    let names = components.rsplit(|&byte| byte == b'/').filter(|name| !name.is_empty());
    std::iter::once(OsStr::new("/")).chain(names.map(OsStr::from_bytes)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_are_turned_round() {
        assert_eq!(path_from_reversed(b"c\n\xff/b/a/").as_os_str().as_bytes(), b"/a/b/c\n\xff");
        assert_eq!(path_from_reversed(b""), Path::new("/"));
    }

    #[test]
    fn a_mount_keeps_its_odd_characters() {
        let mount = Mount::parse(br"36 35 8:1 /sub\134x /mnt/a\040b rw - ext4 /dev/sda1 rw");
        assert_eq!(mount, Some(Mount { device: 8 << 20 | 1, root: r"/sub\x".into(), point: "/mnt/a b".into() }));
    }
}
