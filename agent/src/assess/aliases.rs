//! Ordinary paths that stand for guarded ones: where a guarded symlink leads, a hard link to a guarded file, the
//! directory that `core.hooksPath` names, and the files that git's configuration includes.
//!
//! The workspace is never walked, so the search starts only from guarded names at its top, from the hooks of each
//! repository that comes into view, and from the guarded links that the sandbox was allowed to make.

use std::{
    collections::{BTreeSet, HashSet},
    ffi::OsStr,
    fs::{self, Metadata},
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use crate::{
    action::{Facts, Kind, Lineage},
    call::Pattern,
    policy::{Policy, resolve_existing, resolve_parent},
    workspace::{Triggers, Workspace},
};

/// The most files that one search looks at.
const SEARCH_LIMIT: usize = 4096;
/// A step that begins later than this after a search has a new one.
const SEARCH_LIFE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Aliases {
    searched: Option<Instant>,
    /// The working trees whose hooks are among `paths`.
    tops: HashSet<PathBuf>,
    /// The directory that was last entered.
    entered: PathBuf,
    /// Guarded links that the sandbox made.
    links: BTreeSet<PathBuf>,
    /// Each stands for a guarded path, with all that is below it.
    paths: BTreeSet<PathBuf>,
    /// Guarded files that have other names, by device and inode.
    shared: HashSet<(u64, u64)>,
    git_configs: BTreeSet<PathBuf>,
}

impl Aliases {
    pub fn covers(&self, path: &Path) -> bool {
        !self.paths.is_empty() && path.ancestors().any(|ancestor| self.paths.contains(ancestor))
    }

    /// Whether `path` is an alias or a git configuration, or a directory on the way to one.
    pub fn leads_to_one(&self, path: &Path) -> bool {
        self.covers(path) || self.paths.iter().chain(&self.git_configs).any(|alias| alias.starts_with(path))
    }

    pub fn is_git_config(&self, path: &Path) -> bool {
        self.git_configs.contains(path)
    }

    pub fn is_shared(&self, file: &Metadata) -> bool {
        file.nlink() > 1 && self.shared.contains(&(file.dev(), file.ino()))
    }

    pub fn share(&mut self, file: &Metadata) {
        self.shared.insert((file.dev(), file.ino()));
    }

    /// Says that a guarded symlink is about to appear at this path.
    pub fn add_link(&mut self, path: PathBuf) {
        self.links.insert(path);
        self.outdate();
    }

    pub fn outdate(&mut self) {
        self.searched = None;
    }

    /// Somebody outside may have made a link or changed git's settings.
    pub fn begin_step(&mut self) {
        self.searched.take_if(|searched| searched.elapsed() > SEARCH_LIFE);
    }

    pub fn refresh(&mut self, policy: &Policy, workspace: &Workspace, home: &Path) {
        if self.searched.is_some() {
            return;
        }
        (self.searched, self.tops, self.entered) = (Some(Instant::now()), HashSet::new(), PathBuf::new());
        let root: &Path = workspace.root();
        let names: Vec<Pattern> = policy.guarded_names().0;
        let at_top = names.iter().filter_map(|name| match name {
            Pattern::Exact(name) if name != b".git" => Some(root.join(OsStr::from_bytes(name))),
            _ => None,
        });
        let guarded = at_top
            .chain(policy.login_files().iter().cloned())
            .filter(|path| path.symlink_metadata().is_ok() && holds_creation(policy, path, Facts::WORKSPACE));
        self.search(guarded.chain(self.links.iter().cloned()).collect(), policy, root);
        workspace.known_tops().iter().for_each(|top| self.add_repository(top, policy, workspace, home));
    }

    /// Takes in the repositories that a directory is part of.
    pub fn enter(&mut self, directory: &Path, policy: &Policy, workspace: &Workspace, home: &Path) {
        if self.entered != directory {
            workspace.tops_above(directory).iter().for_each(|top| self.add_repository(top, policy, workspace, home));
            self.entered = directory.to_owned();
        }
    }

    fn add_repository(&mut self, top: &Path, policy: &Policy, workspace: &Workspace, home: &Path) {
        if self.tops.contains(top) {
            return;
        }
        // One that is still being made is looked at again.
        self.tops.extend(workspace.repository_of(&top.join(".git")).map(|_| top.to_owned()));
        let Triggers { hook_dirs, configs } = workspace.triggers_at(top, home);
        self.search(hook_dirs, policy, workspace.root());
        let ways = configs.iter().flat_map(|config| [resolve_parent(config), resolve_existing(config)]);
        self.git_configs.extend(ways.flatten().filter(|config| !policy.guards(config)));
    }

    /// Breadth first, so that one large directory cannot use up the search.
    fn search(&mut self, seeds: Vec<PathBuf>, policy: &Policy, root: &Path) {
        let mut found: Vec<PathBuf> = seeds.iter().filter_map(|seed| resolve_parent(seed)).collect();
        for next in 0..SEARCH_LIMIT {
            let Some(path) = found.get(next).cloned() else { break };
            // A link to the workspace as a whole would turn every edit into a question.
            if root.starts_with(&path) {
                continue;
            }
            if !policy.guards(&path) && !self.covers(&path) {
                self.paths.insert(path.clone());
            }
            match path.symlink_metadata() {
                Ok(file) if file.is_symlink() => found.extend(link_target(&path)),
                Ok(file) if file.is_dir() => {
                    let entries = fs::read_dir(&path).into_iter().flatten().flatten().map(|entry| entry.path());
                    let entries = entries.take(SEARCH_LIMIT.saturating_sub(found.len()));
                    found.extend(entries.filter(|entry| self.covers(entry) || policy.guards(entry)));
                }
                Ok(file) if file.nlink() > 1 => self.share(&file),
                _ => {}
            }
        }
    }
}

/// Narrower than [`Policy::guards`], which also holds of any `config` because one in a git directory might be held.
pub fn holds_creation(policy: &Policy, path: &Path, facts: Facts) -> bool {
    policy.guards(path) && policy.may_hold(&super::action(Kind::Create, path, facts), None, &Lineage::default())
}

/// One step along a symlink, whether or not anything is there.
fn link_target(link: &Path) -> Option<PathBuf> {
    resolve_parent(&link.parent()?.join(fs::read_link(link).ok()?))
}
