//! The working tree that a workspace is part of.

use std::{os::unix::fs::MetadataExt, path::Path};

/// The nearest directory with a `.git`, from the workspace up. Both paths are free of symlinks.
///
/// Two above it do not count: the home, since a repository of dotfiles is not the project of all that is below it, and
/// another user's, such as one planted in `/tmp`.
pub fn top<'a>(workspace: &'a Path, home: &Path) -> Option<&'a Path> {
    let candidates = workspace.ancestors().take_while(|top| *top == workspace || !home.starts_with(top));
    let (top, dot_git) = candidates.filter_map(|top| Some((top, top.join(".git").symlink_metadata().ok()?))).next()?;
    (top == workspace || workspace.metadata().is_ok_and(|own| own.uid() == dot_git.uid())).then_some(top)
}
