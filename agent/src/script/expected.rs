//! Bytes that should be found at a path: a pin, or a login file as it was when the sandbox began.

use std::{
    fs,
    io::Read,
    path::{Path, PathBuf},
    sync::Arc,
};

use syshold_core::paths::is_same_file;

use super::diff;
use crate::{
    action::{Digest, Facts, Target},
    call::{Load, Object, Unreadable},
    policy::resolve_existing,
    text::Escaped,
};

pub struct Expected {
    /// Absolute, with its symlinks left in.
    pub named: PathBuf,
    /// Where that led at the start.
    pub resolved: PathBuf,
    /// What other bytes are.
    pub fact: Facts,
    sha256: Digest,
    /// Unknown for a pin whose digest the file did not have at the start.
    bytes: Option<Arc<[u8]>>,
}

impl Expected {
    /// One that is missing or unreadable counts as empty, so whatever it comes to hold is a change.
    pub fn login(path: &Path) -> Self {
        let bytes: Arc<[u8]> = read_through_links(path).unwrap_or_default();
        Self::new(path, Facts::LOGIN_CHANGED, Digest::of(&bytes), Some(bytes))
    }

    pub fn pin(path: &Path, sha256: Option<Digest>) -> Result<Self, Unreadable> {
        let (sha256, bytes): (Digest, Option<Arc<[u8]>>) = match (sha256, read_through_links(path)) {
            (Some(sha256), bytes) => (sha256, bytes.ok().filter(|bytes| Digest::of(bytes) == sha256)),
            (None, bytes) => bytes.map(|bytes| (Digest::of(&bytes), Some(bytes)))?,
        };
        Ok(Self::new(path, Facts::PIN_CHANGED, sha256, bytes))
    }

    fn new(path: &Path, fact: Facts, sha256: Digest, bytes: Option<Arc<[u8]>>) -> Self {
        let named: PathBuf = path.components().collect();
        Self { resolved: resolve_existing(&named).unwrap_or_else(|| named.clone()), named, fact, sha256, bytes }
    }

    pub fn paths(&self) -> [&Path; 2] {
        [&self.named, &self.resolved]
    }

    pub fn target(&self) -> Target {
        Target::Path(self.resolved.clone())
    }

    pub fn is_met_by(&self, sha256: Option<Digest>) -> bool {
        sha256 == Some(self.sha256)
    }

    /// A test that costs no system call.
    pub fn shares_name(&self, load: &Load) -> bool {
        [&load.named, &load.file.path].iter().any(|path| path.file_name() == self.named.file_name())
    }

    /// Whether a load is from this path: by the name that was asked for, by where the file is, or by where the path
    /// leads now.
    pub fn is_source_of(&self, load: &Load) -> bool {
        self.is_named_by(&load.named)
            || self.is_named_by(&load.file.path)
            || fs::metadata(&self.named).is_ok_and(|now| is_same_file(&now, &load.file.metadata))
    }

    /// Whether an absolute path is a spelling of this one, or lies below it: Python and node can run a directory.
    pub fn is_named_by(&self, path: &Path) -> bool {
        let is_within = |path: &Path| self.paths().iter().any(|own| path.starts_with(own));
        // Each leading part is resolved in turn, since a later one may be the symlink that was swapped in.
        let respelled = |head: &Path| Some(head.canonicalize().ok()?.join(path.strip_prefix(head).ok()?));
        let has_name: bool = self.paths().iter().any(|own| path.iter().any(|part| own.file_name() == Some(part)));
        has_name && (is_within(path) || path.ancestors().skip(1).filter_map(respelled).any(|path| is_within(&path)))
    }

    /// How the file at `path` differs. Without `bytes`, only by its digest. Safe to print.
    pub fn explain(&self, path: &Path, sha256: Option<Digest>, bytes: Option<&Arc<[u8]>>) -> Vec<String> {
        let was: &str = if self.fact == Facts::PIN_CHANGED { "pinned" } else { "at the start" };
        let mut lines: Vec<String> = Vec::new();
        if path != self.resolved {
            lines.push(format!("in its place is {}", Escaped::new(path)));
        }
        lines.extend(sha256.map(|now| format!("sha256 {:.12} {was}, {now:.12} now", self.sha256)));
        if let Some(bytes) = bytes {
            if self.bytes.is_none() {
                lines.push("the pinned bytes were not there at the start, so all of it is shown as new".into());
            }
            lines.extend(diff::lines(self.bytes.as_deref().unwrap_or_default(), bytes));
        }
        lines
    }
}

fn read_through_links(path: &Path) -> Result<Arc<[u8]>, Unreadable> {
    read(&Object::at(&path.canonicalize()?, false)?)
}

/// Never blocks, and never reads more than a gate would.
pub fn read(file: &Object) -> Result<Arc<[u8]>, Unreadable> {
    if !file.metadata.is_file() {
        return Err(Unreadable::NotRegular);
    }
    let mut bytes: Vec<u8> = Vec::new();
    if file.metadata.len() > Load::SIZE_LIMIT
        || file.read()?.take(Load::SIZE_LIMIT + 1).read_to_end(&mut bytes)? as u64 > Load::SIZE_LIMIT
    {
        return Err(Unreadable::TooLarge);
    }
    Ok(bytes.into())
}
