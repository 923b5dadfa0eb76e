//! The references of a repository and its linked worktrees, as files.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsStr,
    fs::Metadata,
    io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use syshold_core::untrusted;

use super::{INDEX_LIMIT, Kind};
use crate::{
    undo::disk::{self, ENTRY_LIMIT},
    workspace::Config,
};

const PACKED: &str = "packed-refs";

/// By path in the git directory.
#[derive(Clone, Default)]
pub struct References(BTreeMap<PathBuf, Vec<u8>>);

impl References {
    pub fn read(git_dir: &Path) -> io::Result<Self> {
        Self::read_where(git_dir, |_| true)
    }

    pub fn read_where(git_dir: &Path, is_wanted: impl Fn(&Metadata) -> bool) -> io::Result<Self> {
        let mut pending = ["HEAD", PACKED, "refs", "worktrees"].map(PathBuf::from).to_vec();
        let mut references = Self::default();
        for _ in 0..ENTRY_LIMIT {
            let Some(name) = pending.pop() else { return Ok(references) };
            let Some(found) = disk::find(&git_dir.join(&name))? else { continue };
            let is_reference = matches!(Kind::of(&name), Kind::Reference | Kind::Head);
            if found.metadata.is_dir() && (is_reference || name.iter().count() <= 2) {
                pending.extend(disk::list(&found)?.into_iter().map(|child| name.join(child)));
            } else if found.metadata.is_file() && is_reference && is_wanted(&found.metadata) {
                references.insert(name, untrusted::read_all(disk::read(&found)?, INDEX_LIMIT)?);
            }
        }
        Err(io::Error::other(format!("it has more than {ENTRY_LIMIT} references")))
    }

    pub fn insert(&mut self, name: PathBuf, content: Vec<u8>) {
        self.0.insert(name, content);
    }

    pub fn remove(&mut self, name: &Path) {
        self.0.remove(name);
    }

    /// Each `HEAD` with the branch that it has checked out, or with itself if it is detached.
    pub fn heads(&self) -> Vec<(PathBuf, PathBuf)> {
        let heads = self.0.iter().filter(|(name, _)| Kind::of(name) == Kind::Head);
        let branch = |content: &[u8]| Some(OsStr::from_bytes(content.strip_prefix(b"ref: ")?.trim_ascii()).into());
        heads.map(|(name, content)| (name.clone(), branch(content).unwrap_or_else(|| name.clone()))).collect()
    }

    /// The ids that they name. A loose reference hides a packed one.
    pub fn tips(&self) -> BTreeSet<String> {
        self.tips_where(|_| true)
    }

    /// Those of the local branches, their upstreams, and each detached `HEAD`.
    pub fn branch_tips(&self, config: &Config) -> BTreeSet<String> {
        let upstreams = config.upstreams();
        self.tips_where(|name| {
            name.starts_with("refs/heads") || Kind::of(name) == Kind::Head || upstreams.contains(name)
        })
    }

    fn tips_where(&self, is_wanted: impl Fn(&Path) -> bool) -> BTreeSet<String> {
        let loose = self.0.iter().filter(|(name, _)| *name != Path::new(PACKED) && is_wanted(name));
        let loose = loose.map(|(_, id)| id.trim_ascii());
        let packed = self.0.get(Path::new(PACKED)).into_iter().flat_map(|lines| untrusted::lines(lines));
        let packed = packed.filter_map(|line| {
            let (id, name) = line.split_at(line.iter().position(|byte| *byte == b' ')?);
            let name = Path::new(OsStr::from_bytes(&name[1..]));
            (!self.0.contains_key(name) && is_wanted(name)).then_some(id)
        });
        let is_id = |id: &&[u8]| matches!(id.len(), 40 | 64) && id.iter().all(u8::is_ascii_hexdigit);
        loose.chain(packed).filter(is_id).map(|id| String::from_utf8_lossy(id).into_owned()).collect()
    }
}
