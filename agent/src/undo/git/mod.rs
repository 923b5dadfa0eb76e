//! What undo has to know about the inside of a git directory.

mod graph;
mod history;
mod index;
mod references;

use std::{
    collections::HashMap,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

pub use graph::Graph;
pub use history::{History, Tips};
pub use index::{INDEX_LIMIT, entries, staged_ids};
pub use references::References;

/// What a path in a git directory is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Named by its content, so it is never in the way and anything may rest on it.
    Object,
    Reference,
    Head,
    Index,
    Log,
    /// The state of a merge, a rebase or the like.
    Work,
    /// Part of a reftable.
    Table,
    Lock,
    /// Configuration, hooks, and whatever is not git's.
    Other,
}

impl Kind {
    /// `name` is relative to the git directory.
    pub fn of(name: &Path) -> Self {
        Self::of_parts(&parts(name))
    }

    fn of_parts(name: &[&[u8]]) -> Self {
        let inner = if let [b"worktrees", _, _, ..] = name { &name[2..] } else { name };
        let is_shouted = |part: &[u8]| part.iter().all(|byte| byte.is_ascii_uppercase() || *byte == b'_');
        let kind = match inner[..] {
            [b"objects", b"pack" | [_, _], ..] | [b"lfs", b"objects", ..] => Self::Object,
            [only] if only.starts_with(b"sharedindex.") => Self::Object,
            [b"refs", ..] | [b"packed-refs" | b"packed-refs.lock"] => Self::Reference,
            [b"HEAD" | b"HEAD.lock"] => Self::Head,
            [b"index" | b"index.lock"] => Self::Index,
            [b"logs", b"HEAD" | b"refs", ..] => Self::Log,
            [b"reftable", ..] => Self::Table,
            [b"rebase-merge" | b"rebase-apply" | b"sequencer" | b"shallow", ..] => Self::Work,
            [only] if is_shouted(only) && only.contains(&b'_') => Self::Work,
            _ => return Self::Other,
        };
        if name.last().is_some_and(|last| last.ends_with(b".lock")) { Self::Lock } else { kind }
    }

    /// Whether it says where the repository stands.
    pub fn is_state(self) -> bool {
        !matches!(self, Self::Object | Self::Lock | Self::Other)
    }
}

/// The directory of the linked worktree that a name belongs to. For the main one it is empty.
pub fn worktree(name: &Path) -> &Path {
    let is_linked = name.starts_with("worktrees") && name.iter().count() > 2;
    name.ancestors().find(|up| up.iter().count() == if is_linked { 2 } else { 0 }).unwrap_or(Path::new(""))
}

/// The reference that a log is of.
pub fn logged(log: &Path) -> Option<PathBuf> {
    let worktree = worktree(log);
    Some(worktree.join(log.strip_prefix(worktree.join("logs")).ok()?))
}

/// By its content, or by the usual name. `had_head` stands in for a `HEAD` that the sandbox may have deleted.
pub fn is_git_dir(path: &Path, had_head: bool) -> bool {
    let has = |name: &str| path.join(name).symlink_metadata().is_ok();
    (path.ends_with(".git") && path.is_dir()) || (has("objects") && has("refs") && (had_head || has("HEAD")))
}

/// In bytes.
pub fn id_size(git_dir: &Path) -> usize {
    crate::workspace::Format::of(git_dir).id_size()
}

/// Tells git's own files from others, and looks at each directory once.
#[derive(Default)]
pub struct Finder(HashMap<PathBuf, bool>);

impl Finder {
    /// A directory can be dressed up as git's, so under any other name than `.git` only git's own names count.
    pub fn enclosing<'a>(&mut self, path: &'a Path) -> Option<&'a Path> {
        let parts = parts(path);
        let first = |count: usize| path.ancestors().nth(parts.len() - count);
        if let Some(index) = parts.iter().position(|part| *part == b".git") {
            return first(index + 1);
        }
        let splits = (1..parts.len()).rev().filter(|&count| Kind::of_parts(&parts[count..]) != Kind::Other);
        splits.filter_map(first).find(|up| *self.0.entry(up.to_path_buf()).or_insert_with(|| is_git_dir(up, false)))
    }
}

fn parts(path: &Path) -> Vec<&[u8]> {
    path.iter().map(OsStrExt::as_bytes).collect()
}
