//! What git knows about the workspace. Git is never run, since it would obey the workspace's configuration.
//!
//! Every file read here is untrusted, and doubt falls on the safe side: no copy, not ignored, not disposable.
//! Nothing is read before a question needs it.

mod home;
mod ignores;
mod index;
mod layout;
mod objects;
#[cfg(test)]
pub(crate) mod tests;
mod triggers;

use std::{
    collections::HashMap,
    env, fs,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result};

pub use objects::Blob;
pub(crate) use objects::pack_index_lists;
pub use syshold_core::git_config::{Config, Setting};
use syshold_core::{
    paths::{self, below, is_within, tidy},
    repository,
    untrusted::{self, Cached},
};

use crate::{action::Facts, call::Object, text::Escaped};
pub(crate) use home::RepositoryView;
use home::{Checkout, Found};
use ignores::{Epoch, Ignores};
use index::{FirstIndex, Index};
use layout::Layout;
pub(crate) use layout::{is_git_dir, objects_home};
pub(crate) use objects::Format;
use objects::Packs;
pub use triggers::Triggers;

/// How many repositories keep their index in memory.
const REPOSITORY_LIMIT: usize = 64;
/// How many keep their first index, each of which holds a descriptor.
const FIRST_INDEX_LIMIT: usize = 256;

pub struct Workspace {
    root: PathBuf,
    top: PathBuf,
    annexes: Vec<PathBuf>,
    /// The repository that held the workspace at start.
    layout: Option<Layout>,
    distant: Option<PathBuf>,
    /// By git directory.
    repositories: HashMap<PathBuf, Repository>,
    /// By the top of the working tree.
    first_indexes: HashMap<PathBuf, FirstIndex>,
    ignores: Ignores,
    notes: Vec<String>,
}

#[derive(Default)]
struct Repository {
    format: Cached<Format>,
    /// None if it is corrupt.
    index: Cached<Option<Arc<Index>>>,
    packs: Arc<Packs>,
}

impl Workspace {
    pub fn discover(root: &Path) -> Result<Self> {
        let root: PathBuf =
            fs::canonicalize(root).with_context(|| format!("cannot open the workspace {}", Escaped::new(root)))?;
        let home = env::home_dir().and_then(|home| fs::canonicalize(home).ok()).unwrap_or_default();
        let (top, owner) = (repository::top(&root, &home), fs::metadata(&root)?.uid());
        let layout: Option<Layout> =
            top.and_then(Layout::at).filter(|found| found.top == root || found.belongs_to(owner));
        let distant = top.filter(|_| layout.is_none()).and_then(layout::claimed_git_dir).filter(|it| is_git_dir(it));
        let mut notes: Vec<String> = Vec::new();
        if layout.is_none() && distant.is_none() && top == Some(&root) {
            notes.push(format!(
                "{} leads to no repository, so files count as having no copy in git",
                Escaped::new(&root.join(".git"))
            ));
        }
        let top = top.filter(|_| layout.is_some() || distant.is_some()).unwrap_or(&root).to_owned();
        let ((repositories, first_indexes, annexes), ignores) = (Default::default(), Ignores::new());
        let mut workspace =
            Self { root, top, annexes, layout: layout.clone(), distant, repositories, first_indexes, ignores, notes };
        layout.inspect(|layout| workspace.keep_index(layout));
        Ok(workspace)
    }

    /// Has a place that was opened for writing count as part of the workspace.
    pub(crate) fn annex(&mut self, place: PathBuf) {
        self.annexes.push(place.clone());
        if self.distant.take_if(|git_dir| git_dir.starts_with(&place)).is_some() {
            self.layout = Layout::among(&self.top, &self.annexes);
        }
        for layout in self.layout.clone().into_iter().chain(Layout::at(&place)) {
            if !self.first_indexes.contains_key(&layout.top) {
                self.keep_index(&layout);
            }
        }
    }

    /// Whether a path is in the workspace, in the rest of its working tree, or in an annex.
    pub(crate) fn contains(&self, path: &Path) -> bool {
        self.root_of(path).is_some()
    }

    /// A git directory that the workspace's `.git` names, and that does not name the workspace, as after
    /// `--separate-git-dir`. Anybody could have written that `.git`, so only the user can open it.
    pub(crate) fn distant_git_dir(&self) -> Option<&Path> {
        self.distant.as_deref()
    }

    fn root_of(&self, path: &Path) -> Option<&Path> {
        [&self.root, &self.top].into_iter().chain(&self.annexes).map(PathBuf::as_path).find(|it| is_within(path, it))
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The top of the working tree, which git must be able to read. It is the workspace or a directory above.
    pub fn top(&self) -> &Path {
        &self.top
    }

    /// What git must be able to write besides the workspace. A linked worktree's own directory is inside it.
    pub fn git_dirs(&self) -> Vec<PathBuf> {
        self.layout.iter().map(|layout| layout.common_dir.clone()).collect()
    }

    /// Whether `path` is a git directory or inside one.
    pub fn is_in_git_dir(&self, path: &Path) -> bool {
        let path = &*tidy(path);
        self.layout.as_ref().is_some_and(|layout| is_within(path, &layout.common_dir))
            || self.root_of(path).is_some_and(|root| {
                let is_bare = root != self.root && root != self.top && is_git_dir(root);
                is_bare || below(path, root).is_some_and(|rest| paths::names(rest).any(|name| name == ".git"))
            })
    }

    /// [`Facts::TRACKED`] and [`Facts::IGNORED`], for a path in the workspace.
    pub fn status(&mut self, path: &Path, is_dir: bool) -> Facts {
        let path = tidy(path);
        let home = self.repository_view(&path);
        self.status_in(&home, &path, is_dir)
    }

    pub(crate) fn status_in(&mut self, home: &RepositoryView, path: &Path, is_dir: bool) -> Facts {
        let (top, exclude): (PathBuf, Option<PathBuf>) = match &home.repository {
            Found::None => (self.root_of(path).unwrap_or(&self.root).to_owned(), None),
            Found::Doubtful | Found::In(Checkout { index: None, .. }) => return Facts::empty(),
            Found::In(checkout @ Checkout { index: Some(index), .. }) if index.lists(checkout.relative(path)) => {
                return Facts::TRACKED;
            }
            Found::In(Checkout { layout, .. }) => (layout.top.clone(), Some(layout.common_dir.join("info/exclude"))),
        };
        let is_ignored = self.ignores.matches(Epoch::Now, &top, exclude.as_deref(), path, is_dir);
        if is_ignored { Facts::IGNORED } else { Facts::empty() }
    }

    /// Whether git ignored this path when the run began.
    pub(crate) fn was_ignored(&mut self, path: &Path, is_dir: bool) -> bool {
        let (top, exclude) = match self.layout_of(directory_of(path)) {
            Found::None => (self.root_of(path).unwrap_or(&self.root).to_owned(), None),
            Found::Doubtful => return false,
            Found::In(layout) => (layout.top, Some(layout.common_dir.join("info/exclude"))),
        };
        self.ignores.matches(Epoch::Start, &top, exclude.as_deref(), path, is_dir)
    }

    /// Whether a file was last changed before the run began.
    pub(crate) fn predates(&self, file: &fs::Metadata) -> bool {
        self.ignores.predates(file)
    }

    pub fn is_outside_repositories(&self, path: &Path) -> bool {
        matches!(self.layout_of(directory_of(path)), Found::None)
    }

    /// Says that the sandbox is about to change an older file at this path, which may be part of a nested repository or
    /// say what git ignores.
    pub fn will_change(&mut self, path: &Path) {
        if path.ends_with(".gitignore") || path.ends_with("info/exclude") {
            self.ignores.first(path);
        }
        let top: Option<&Path> = path.ancestors().find(|step| step.ends_with(".git")).and_then(Path::parent);
        let is_new = |top: &&Path| self.contains(top) && !self.first_indexes.contains_key(*top);
        if let Some(layout) = top.filter(is_new).and_then(Layout::at) {
            self.keep_index(&layout);
        }
    }

    /// Whether git tracks something in a directory of the workspace, or might, or did before the sandbox changed that.
    /// So `rm -rf .git target` does not make a tracked `target` disposable on the way.
    pub fn may_track_within(&mut self, directory: &Path) -> bool {
        let did_track = |top: &Path| {
            let relative: &[u8] = directory.strip_prefix(top).unwrap_or(directory).as_os_str().as_bytes();
            self.first_indexes
                .get(top)
                .is_some_and(|first| first.get().is_none_or(|index| index.lists_within(relative)))
        };
        if directory.ancestors().any(did_track) {
            return true;
        }
        match self.checkout_of(directory) {
            Found::None => false,
            Found::Doubtful => true,
            Found::In(checkout) => {
                checkout.index.as_ref().is_none_or(|it| it.lists_within(checkout.relative(directory)))
            }
        }
    }

    /// Names the present content of a file, for [`Self::has_copy`] to look up now or after it has changed.
    pub fn blob(&mut self, file: &Object) -> Blob {
        self.repository_view(&file.path).blob(file)
    }

    pub fn has_copy(&mut self, path: &Path, blob: &Blob) -> bool {
        self.repository_view(path).has_copy(blob)
    }

    pub(crate) fn repository_view(&mut self, path: &Path) -> RepositoryView {
        RepositoryView { directory: directory_of(path).to_owned(), repository: self.checkout_of(directory_of(path)) }
    }

    /// The top of the working tree that holds a path, and the directory with its history.
    pub(crate) fn repository_of(&self, path: &Path) -> Option<(PathBuf, PathBuf)> {
        let Found::In(layout) = self.layout_of(directory_of(path)) else { return None };
        Some((layout.top, layout.common_dir))
    }

    /// What the user should hear of, since the last call.
    pub fn take_notes(&mut self) -> Vec<String> {
        std::mem::take(&mut self.notes)
    }

    /// Looked up each time, since a repository may be made or removed during the run.
    fn layout_of(&self, directory: &Path) -> Found<Layout> {
        let root = self.root_of(directory).unwrap_or(&self.root);
        match directory.ancestors().take_while(|top| is_within(top, root)).find(|top| has_dot_git(top)) {
            Some(top) => Layout::among(top, &self.annexes).map_or(Found::Doubtful, Found::In),
            None if root == self.root && self.top != root => self.layout.clone().map_or(Found::Doubtful, Found::In),
            None => Found::None,
        }
    }

    fn keep_index(&mut self, layout: &Layout) {
        if self.first_indexes.len() < FIRST_INDEX_LIMIT {
            let first: FirstIndex = FirstIndex::open(&layout.git_dir, self.format(layout));
            self.first_indexes.insert(layout.top.clone(), first);
        }
    }

    fn format(&mut self, layout: &Layout) -> Format {
        format_of(layout, &mut repository(&mut self.repositories, layout).format)
    }

    fn checkout_of(&mut self, directory: &Path) -> Found<Checkout> {
        let layout = match self.layout_of(directory) {
            Found::None => return Found::None,
            Found::Doubtful => return Found::Doubtful,
            Found::In(layout) => layout,
        };
        let Repository { format, index, packs } = repository(&mut self.repositories, &layout);
        let (path, format) = (layout.git_dir.join("index"), format_of(&layout, format));
        let read = || {
            let complain = |error: &anyhow::Error| {
                let path: Escaped<'_> = Escaped::new(&path);
                self.notes.push(format!("cannot read {path}: {error}; files count as having no copy in git"));
            };
            Index::read(&layout.git_dir, format).inspect_err(complain).ok().map(Arc::new)
        };
        Found::In(Checkout { index: index.get(&path, read).clone(), packs: Arc::clone(packs), layout, format })
    }
}

fn repository<'a>(known: &'a mut HashMap<PathBuf, Repository>, layout: &Layout) -> &'a mut Repository {
    if known.len() >= REPOSITORY_LIMIT {
        known.retain(|git_dir, _| *git_dir == layout.git_dir);
    }
    known.entry(layout.git_dir.clone()).or_default()
}

fn format_of(layout: &Layout, known: &mut Cached<Format>) -> Format {
    *known.get(&layout.common_dir.join("config"), || Format::of(&layout.common_dir))
}

fn directory_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

fn has_dot_git(directory: &Path) -> bool {
    directory.join(".git").symlink_metadata().is_ok()
}
