//! Whether a git repository has moved on since a run.
//!
//! A later commit or branch may rest on objects that the run made. Taking those away would corrupt the repository, even
//! though no path that the run touched has changed.

use std::{
    io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use sha2::{Digest as _, Sha256};

use super::{disk, state::State};
use crate::action::Digest;

/// A reference is one line, and `packed-refs` one for each.
const SIZE_LIMIT: u64 = 64 * 1024 * 1024;
const DEPTH_LIMIT: usize = 64;

/// The git directory that `path` is or lies in.
pub fn enclosing(path: &Path) -> Option<&Path> {
    path.ancestors().filter(|ancestor| ancestor.ends_with(".git")).last()
}

/// Even `git status` rewrites the index.
pub fn is_index(path: &Path) -> bool {
    path.ends_with("index") && enclosing(path).is_some() && !has_part(path, "refs")
}

pub fn is_object(path: &Path) -> bool {
    has_part(path, "objects") && !has_part(path, "refs")
}

fn has_part(path: &Path, name: &str) -> bool {
    path.iter().skip_while(|part| *part != ".git").any(|part| part == name)
}

/// A digest of the references of a repository, its worktrees and its submodules, but for those that `is_recorded`.
pub fn references(git_dir: &Path, is_recorded: impl Fn(&Path) -> bool) -> io::Result<Digest> {
    let mut hasher: Sha256 = Sha256::new();
    let mut pending: Vec<(PathBuf, usize)> = vec![(git_dir.to_owned(), 0)];
    while let Some((path, depth)) = pending.pop() {
        let Some(object) = disk::find(&path)?.filter(|_| depth < DEPTH_LIMIT && !is_object(&path)) else { continue };
        if object.metadata.is_dir() {
            let mut names = disk::list(&object)?;
            names.sort_unstable();
            pending.extend(names.into_iter().map(|name| (path.join(name), depth + 1)));
        } else if is_reference(&path) && !is_recorded(&path) {
            let state: State = State::read(Some(&object), |size| size <= SIZE_LIMIT)?;
            hasher.update(path.as_os_str().as_bytes());
            hasher.update(state.file().and_then(|file| file.sha256).unwrap_or_default().0);
        }
    }
    Ok(Digest(hasher.finalize().into()))
}

fn is_reference(path: &Path) -> bool {
    has_part(path, "refs") || ["HEAD", "packed-refs", "tables.list"].iter().any(|name| path.ends_with(name))
}
