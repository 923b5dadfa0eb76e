//! Where a repository keeps its data. A `.git` file can point anywhere, so it counts only if the place points back.

use std::{
    ffi::OsStr,
    fs,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
};

use super::{Config, untrusted};

/// A file that holds one path.
const POINTER_LIMIT: u64 = 8 * 1024;

/// All three are free of symlinks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layout {
    /// The top of the working tree.
    pub top: PathBuf,
    /// Holds `HEAD` and the index.
    pub git_dir: PathBuf,
    /// Holds the objects, the hooks and the configuration. Differs from `git_dir` in a linked worktree.
    pub common_dir: PathBuf,
}

impl Layout {
    /// The repository whose `.git` is directly in `top`, which is free of symlinks.
    pub fn at(top: &Path) -> Option<Self> {
        Self::among(top, &[])
    }

    /// The same, where a git directory in one of the `opened` places need not point back: the user has vouched for it.
    pub fn among(top: &Path, opened: &[PathBuf]) -> Option<Self> {
        let (dot_git, git_dir) = (top.join(".git"), claimed_git_dir(top)?);
        let common_dir: PathBuf = match worktree_owner(&git_dir, &dot_git) {
            Some(owner) => owner,
            None if git_dir.starts_with(top) || names_as_worktree(&git_dir, top) => git_dir.clone(),
            None if opened.iter().any(|place| git_dir.starts_with(place)) => git_dir.clone(),
            None => return None,
        };
        is_git_dir(&common_dir).then(|| Self { top: top.to_owned(), git_dir, common_dir })
    }

    /// Git distrusts another user's repository, such as one planted in `/tmp`.
    pub fn belongs_to(&self, uid: u32) -> bool {
        fs::metadata(&self.common_dir).is_ok_and(|directory| directory.uid() == uid)
    }
}

/// Where the `.git` in `top` says that the repository is.
pub fn claimed_git_dir(top: &Path) -> Option<PathBuf> {
    let dot_git = top.join(".git");
    match dot_git.symlink_metadata().ok()? {
        found if found.is_dir() => Some(dot_git),
        _ if dot_git.is_dir() => fs::canonicalize(&dot_git).ok(),
        _ => follow_pointer(&dot_git, b"gitdir: "),
    }
}

/// The directory that has the objects for a git that runs in `directory`, perhaps with `GIT_DIR`. Nothing vouches for it.
pub fn objects_home(directory: &Path, git_dir: Option<&OsStr>) -> Option<PathBuf> {
    let at = |top: &Path| claimed_git_dir(top).or_else(|| is_git_dir(top).then(|| top.to_owned()));
    let named = git_dir.map(|named| directory.join(named)).map(|it| follow_pointer(&it, b"gitdir: ").unwrap_or(it));
    let git_dir = named.or_else(|| directory.ancestors().find_map(at))?;
    Some(follow_pointer(&git_dir.join("commondir"), b"").unwrap_or(git_dir))
}

pub fn is_git_dir(path: &Path) -> bool {
    path.join("objects").is_dir() && path.join("refs").is_dir() && path.join("HEAD").symlink_metadata().is_ok()
}

/// The linked worktree that this directory under `worktrees` is for.
pub fn worktree_top(git_dir: &Path) -> Option<PathBuf> {
    Some(follow_pointer(&git_dir.join("gitdir"), b"")?.parent()?.to_owned())
}

/// The repository that lists `dot_git` as a linked worktree. Its place follows from `git_dir`: `commondir` is not read.
fn worktree_owner(git_dir: &Path, dot_git: &Path) -> Option<PathBuf> {
    let list: &Path = git_dir.parent().filter(|list| list.ends_with("worktrees"))?;
    (follow_pointer(&git_dir.join("gitdir"), b"")? == dot_git).then_some(list.parent()?.to_owned())
}

/// A submodule's git directory names its working tree in `core.worktree`.
fn names_as_worktree(git_dir: &Path, top: &Path) -> bool {
    let config: Config = Config::read(&git_dir.join("config")).unwrap_or_default();
    config.values("core.worktree").any(|path| fs::canonicalize(git_dir.join(path)).is_ok_and(|path| path == top))
}

fn follow_pointer(file: &Path, prefix: &[u8]) -> Option<PathBuf> {
    let text: Vec<u8> = untrusted::read(file, POINTER_LIMIT).ok()?;
    let path: &[u8] = untrusted::lines(&text).next()?.strip_prefix(prefix)?;
    fs::canonicalize(file.parent()?.join(OsStr::from_bytes(path))).ok()
}
