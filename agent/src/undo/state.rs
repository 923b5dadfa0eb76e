//! What is at a path, in as much detail as undo puts back.

use std::{
    collections::BTreeMap,
    ffi::{CString, OsString},
    fs::Metadata,
    io::{self, BufRead, BufReader, Read},
    os::unix::fs::{self, FileTypeExt, MetadataExt},
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use nix::{
    fcntl,
    sys::{
        stat,
        statfs::{OVERLAYFS_SUPER_MAGIC, fstatfs},
    },
};
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};
use syshold_sys::files;

use super::disk;
use crate::{action::Digest, call::Object, text};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum State {
    Absent,
    File(Regular),
    Directory(Attributes),
    Symlink {
        #[serde(with = "text::field")]
        target: OsString,
    },
    Fifo(Attributes),
    /// A socket or a device, which cannot be made again.
    Special,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Regular {
    #[serde(flatten)]
    pub attributes: Attributes,
    pub size: u64,
    /// Seconds and nanoseconds.
    pub modified: (i64, i64),
    /// None if the file was not read.
    pub sha256: Option<Digest>,
    /// The inode's number, if it has other names.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shared: Option<u64>,
    /// Version 1 of the journal has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) inode: Option<Inode>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) backing: Option<Backing>,
}

/// Where the content of a file that is no longer there can be had.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Backing {
    /// In the store, under its hash.
    Copy,
    /// The inode itself has a name in the store.
    Link,
    /// The file was only appended to, so this is how its next version begins.
    Prefix,
}

/// A number is soon used again, so it comes with the time of birth, or with the device where there is none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Inode(pub u64, pub u64);

impl Inode {
    pub fn of(object: &Object) -> Self {
        // On overlayfs, whose devices have no major number, a file is born again at its first change.
        let is_overlaid = stat::major(object.metadata.dev()) == 0
            && fstatfs(&object.handle).is_ok_and(|found| found.filesystem_type() == OVERLAYFS_SUPER_MAGIC);
        let birth = object.metadata.created().ok().filter(|_| !is_overlaid);
        let birth = birth.and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok());
        Self(object.metadata.ino(), birth.map_or(object.metadata.dev(), |time| time.as_nanos() as u64))
    }

    pub fn at(path: &Path) -> io::Result<Option<Self>> {
        Ok(disk::find(path)?.as_ref().map(Self::of))
    }
}

/// Enough of a file's metadata to tell that it has been changed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Stamp {
    pub inode: Inode,
    pub size: u64,
    modified: (i64, i64),
    changed: (i64, i64),
    mode: u32,
}

impl Stamp {
    pub fn of(object: Option<&Object>) -> io::Result<Option<Self>> {
        let Some(object) = object else { return Ok(None) };
        let now = object.handle.metadata()?;
        let (modified, changed) = ((now.mtime(), now.mtime_nsec()), (now.ctime(), now.ctime_nsec()));
        Ok(Some(Self { inode: Inode::of(object), size: now.len(), modified, changed, mode: now.mode() }))
    }

    /// Whether any change from now on will show. Files are dated by a clock that ticks, on some disks only in seconds.
    pub fn is_settled(self) -> bool {
        let (seconds, nanoseconds) = self.changed;
        let tick = Duration::from_millis(if nanoseconds == 0 { 2000 } else { 20 });
        let changed = Duration::new(seconds.try_into().unwrap_or(0), nanoseconds as u32);
        SystemTime::UNIX_EPOCH.elapsed().is_ok_and(|now| now > changed + tick)
    }

    /// A new name changes nothing of this.
    pub fn has_content_of(self, other: Self) -> bool {
        (self.inode, self.size, self.modified) == (other.inode, other.size, other.modified)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attributes {
    pub mode: u32,
    pub group: u32,
    /// Access control lists and `user.*` attributes, with values in hexadecimal.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub extended: BTreeMap<String, String>,
}

impl State {
    /// Reads no content.
    pub fn of(object: &Object) -> io::Result<Self> {
        let metadata: Metadata = object.handle.metadata()?;
        Ok(if metadata.is_file() {
            Self::File(Regular {
                attributes: Attributes::of(object, &metadata),
                size: metadata.len(),
                modified: (metadata.mtime(), metadata.mtime_nsec()),
                sha256: None,
                shared: (metadata.nlink() > 1).then(|| metadata.ino()),
                inode: Some(Inode::of(object)),
                backing: None,
            })
        } else if metadata.is_dir() {
            Self::Directory(Attributes::of(object, &metadata))
        } else if metadata.is_symlink() {
            Self::Symlink { target: fcntl::readlinkat(object.handle.as_ref(), "")? }
        } else if metadata.file_type().is_fifo() {
            Self::Fifo(Attributes::of(object, &metadata))
        } else {
            Self::Special
        })
    }

    /// Hashes a file if it can be read and `is_worth_reading` says so of its size.
    pub fn read(object: Option<&Object>, is_worth_reading: impl FnOnce(u64) -> bool) -> io::Result<Self> {
        let Some(object) = object else { return Ok(Self::Absent) };
        let mut state: Self = Self::of(object)?;
        if let Self::File(file) = &mut state
            && is_worth_reading(file.size)
        {
            file.sha256 = disk::read(object).and_then(|content| digest(content.take(file.size))).ok();
        }
        Ok(state)
    }

    /// Whether there is nothing to undo between the two. Times alone are no change.
    pub fn matches(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::File(one), Self::File(other)) => one.attributes == other.attributes && one.has_content_of(other),
            _ => self == other,
        }
    }

    pub fn file(&self) -> Option<&Regular> {
        if let Self::File(file) = self { Some(file) } else { None }
    }

    pub fn attributes(&self) -> Option<&Attributes> {
        match self {
            Self::File(Regular { attributes, .. }) | Self::Directory(attributes) | Self::Fifo(attributes) => {
                Some(attributes)
            }
            Self::Absent | Self::Symlink { .. } | Self::Special => None,
        }
    }

    pub fn is_directory(&self) -> bool {
        matches!(self, Self::Directory(_))
    }

    pub(super) fn exists(&self) -> bool {
        !matches!(self, Self::Absent)
    }

    pub(super) fn inode(&self) -> Option<Inode> {
        self.file()?.inode
    }

    /// Whether both are regular files with the same bytes.
    pub(super) fn has_content_of(&self, other: &Self) -> bool {
        self.file().zip(other.file()).is_some_and(|(one, other)| one.has_content_of(other))
    }

    /// A regular file whose content is not known.
    pub fn is_unread(&self) -> bool {
        self.file().is_some_and(|file| file.sha256.is_none())
    }
}

impl Regular {
    /// The time is believed only of a file that was not read.
    pub fn has_content_of(&self, other: &Self) -> bool {
        let digests: Option<(Digest, Digest)> = self.sha256.zip(other.sha256);
        let is_untouched = self.modified == other.modified && self.inode.zip(other.inode).is_none_or(|(a, b)| a == b);
        self.size == other.size && digests.map_or(is_untouched, |(one, other)| one == other)
    }

    pub(super) fn is_stored(&self) -> bool {
        matches!(self.backing, Some(Backing::Copy | Backing::Link))
    }
}

impl Attributes {
    fn of(object: &Object, metadata: &Metadata) -> Self {
        let path: PathBuf = object.pinned_path();
        let pair = |name: CString| {
            let value: Vec<u8> = disk::insist(object, || files::get_attribute(&path, &name)).ok()?;
            Some((name.into_string().ok()?, hex::encode(value)))
        };
        let extended: BTreeMap<String, String> = settable_names(&path).filter_map(pair).collect();
        Self { mode: metadata.mode() & 0o7777, group: metadata.gid(), extended }
    }

    /// The mode comes last, since a change of group or of an access list alters it.
    pub fn apply(&self, object: &Object) -> io::Result<()> {
        let path: PathBuf = object.pinned_path();
        if object.metadata.gid() != self.group {
            // A user may delete a file of a group that is not theirs. Having it back matters more than its group.
            let _ = fs::chown(&path, None, Some(self.group));
        }
        for name in settable_names(&path).filter(|name| !self.extended.contains_key(&*name.to_string_lossy())) {
            disk::insist(object, || files::remove_attribute(&path, &name))?;
        }
        for (name, value) in &self.extended {
            let (name, value) = (CString::new(name.as_str())?, hex::decode(value).map_err(io::Error::other)?);
            disk::insist(object, || files::set_attribute(&path, &name, &value))?;
        }
        disk::set_mode(object, self.mode)
    }
}

/// The extended attributes that an owner may set. A file system without any has none.
fn settable_names(path: &Path) -> impl Iterator<Item = CString> {
    let is_settable = |name: &str| name.starts_with("user.") || name.starts_with("system.posix_acl_");
    files::list_attributes(path).into_iter().flatten().filter(move |name| name.to_str().is_ok_and(is_settable))
}

pub fn digest(content: impl Read) -> io::Result<Digest> {
    // Its buffer is not cleared first, which for a small file would cost more than the hash.
    let (mut content, mut hasher) = (BufReader::with_capacity(64 * 1024, content), Sha256::new());
    loop {
        let bytes: &[u8] = content.fill_buf()?;
        if bytes.is_empty() {
            return Ok(Digest(hasher.finalize().into()));
        }
        hasher.update(bytes);
        content.consume(content.buffer().len());
    }
}
