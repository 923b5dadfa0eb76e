//! Where a path lies, and what follows from that alone: refusals, guards, and the place that a gate may remember.

use std::{
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard},
};

use nix::{
    errno::Errno,
    fcntl::{self, OFlag, OpenHow, ResolveFlag},
};
use syshold_core::paths::is_within;

use super::{
    aliases::{Aliases, holds_creation},
    disposable::{self, Proofs},
    inspector::{has_other_names, is_working_file},
};
use crate::{
    action::{Action, Facts, Kind},
    call::{Call, Object, Place, Shape},
    floor::Floor,
    policy::{Policy, resolve_existing},
    state::Dirs,
    sync::lock,
    workspace::Workspace,
};

pub struct Sites {
    root: PathBuf,
    workspace: Mutex<Workspace>,
    policy: Arc<Policy>,
    floor: Arc<Floor>,
    home: PathBuf,
    /// Our own directories. Landlock cannot leave them out of a writable root that holds them.
    private: Vec<PathBuf>,
    /// Locked before `workspace`, where both are.
    aliases: Mutex<Aliases>,
    /// Locked after it.
    proofs: Mutex<Proofs>,
}

impl Sites {
    pub fn new(policy: Arc<Policy>, workspace: Workspace, floor: Arc<Floor>, dirs: &Dirs) -> Self {
        let named: [&PathBuf; 3] = [&dirs.config, &dirs.state, &dirs.runtime];
        // Each step of the way counts, or a symlink on it could be replaced.
        let as_reached = |path: &PathBuf| -> Vec<PathBuf> {
            let steps =
                path.ancestors().filter_map(|step| Some((resolve_existing(step)?, path.strip_prefix(step).ok()?)));
            steps.map(|(step, rest)| step.iter().chain(rest).collect()).collect()
        };
        let mut private: Vec<PathBuf> = named.into_iter().flat_map(as_reached).collect();
        private.dedup();
        let (root, home) = (workspace.root().to_owned(), resolve_existing(&dirs.home).unwrap_or(dirs.home.clone()));
        if workspace.top() != root {
            policy.annex(workspace.top());
        }
        Self {
            root,
            workspace: Mutex::new(workspace),
            policy,
            floor,
            home,
            private,
            aliases: Mutex::default(),
            proofs: Mutex::new(Proofs::new(Box::new(|_| false))),
        }
    }

    pub fn know_own_files(&self, is_own: disposable::IsOwn) {
        *lock(&self.proofs) = Proofs::new(is_own);
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn workspace(&self) -> MutexGuard<'_, Workspace> {
        lock(&self.workspace)
    }

    /// The facts that depend only on where something is.
    pub fn of(&self, path: &Path, is_dir: bool) -> Facts {
        let mut facts: Facts = Facts::empty();
        facts.set(Facts::WORKSPACE, self.workspace().contains(path));
        facts.set(Facts::GIT_DIR, self.workspace().is_in_git_dir(path));
        if facts.is_empty() && self.policy.temporary_roots().iter().any(|root| is_within(path, root)) {
            facts |= Facts::TEMPORARY;
        }
        if self.is_disposable(if is_dir { path } else { path.parent().unwrap_or(path) }) {
            // The git directory of a checkout in `.venv` holds nobody's history.
            facts = (facts - Facts::GIT_DIR) | Facts::DISPOSABLE;
        }
        facts
    }

    fn is_disposable(&self, directory: &Path) -> bool {
        let mut workspace = self.workspace();
        self.policy.disposable_ancestors(directory).any(|ancestor| {
            let is_in_workspace: bool = workspace.contains(ancestor);
            // A cache that holds the workspace's repository does not make it disposable.
            let is_history: bool = !is_in_workspace && workspace.is_in_git_dir(directory);
            let is_work: bool = !is_in_workspace && workspace.contains(directory);
            let is_tracked: bool = is_in_workspace && workspace.may_track_within(ancestor);
            !(is_history || is_work || is_tracked || crosses_a_mount(ancestor, directory))
                && (self.policy.vouches_for(ancestor) || lock(&self.proofs).cover(ancestor, &mut workspace))
        })
    }

    /// A package manager makes something in this directory.
    pub fn note_install(&self, directory: &Path) {
        if let Some(top) = directory.ancestors().filter(|it| it.ends_with("node_modules")).last() {
            lock(&self.proofs).expect_mark(top);
        }
    }

    /// Whether no rule applies at this path: it is disposable, and the user's rules do not single it out.
    pub fn is_exempt(&self, path: &Path, facts: Facts) -> bool {
        facts.contains(Facts::DISPOSABLE) && !self.policy.protects(path)
    }

    /// Whether even the sandbox's own file is judged at this path.
    pub fn is_guarded(&self, path: &Path, facts: Facts) -> bool {
        !self.is_exempt(path, facts) && (self.policy.guards(path) || self.aliases().leads_to_one(path))
    }

    pub fn aliases(&self) -> MutexGuard<'_, Aliases> {
        let mut aliases = lock(&self.aliases);
        aliases.refresh(&self.policy, &self.workspace(), &self.home);
        aliases
    }

    /// The same, with those of the repositories that this directory is part of. `facts` are of anything in it.
    pub fn aliases_in(&self, directory: &Path, facts: Facts) -> MutexGuard<'_, Aliases> {
        let mut aliases = self.aliases();
        if is_working_file(facts) {
            aliases.enter(directory, &self.policy, &self.workspace(), &self.home);
        }
        aliases
    }

    pub fn begin_step(&self) {
        lock(&self.aliases).begin_step();
    }

    /// Follows an allowed call, which may make an alias.
    pub fn note(&self, call: &Call, actions: &[Action]) {
        match call {
            Call::Create { entry, shape: Shape::Symlink } => self.note_symlink(entry.path()),
            Call::Rename { source, entry, .. } if source.metadata.is_symlink() => self.note_symlink(entry.path()),
            Call::Rename { source, entry, .. } if has_other_names(source) => self.note_link(source, &entry.path()),
            Call::Link { source, entry } => self.note_link(source, &entry.path()),
            _ => {}
        }
        if actions.iter().any(|action| action.facts.contains(Facts::RUNS_PROGRAMS) || founds_repository(action)) {
            lock(&self.aliases).outdate();
        }
    }

    fn note_symlink(&self, path: PathBuf) {
        if self.is_kept_from_sandbox(&path) {
            self.aliases().add_link(path);
        }
    }

    fn note_link(&self, source: &Object, name: &Path) {
        if self.is_kept_from_sandbox(&source.path) || self.is_kept_from_sandbox(name) {
            self.aliases().share(&source.metadata);
        }
    }

    fn is_kept_from_sandbox(&self, path: &Path) -> bool {
        let facts: Facts = self.of(path, false);
        !self.is_exempt(path, facts) && (holds_creation(&self.policy, path, facts) || self.aliases().covers(path))
    }

    /// What may be routine in a directory, and in those that are then made in it.
    pub fn place(&self, directory: &Path, facts: Facts) -> Place {
        let is_wholly_writable = self.floor.widest(directory, true).is_some();
        if !is_wholly_writable || self.private.iter().any(|private| is_within(private, directory)) {
            Place::empty()
        } else if self.is_exempt(directory, facts) {
            Place::all()
        } else if self.policy.is_open(directory) && !self.aliases_in(directory, facts).leads_to_one(directory) {
            Place::OPEN
        } else {
            Place::empty()
        }
    }

    /// Everything here is known by path, so the way to the workspace and to what is closed must stay as it is.
    pub fn is_fixed(&self, path: &Path) -> bool {
        let mut fixed = self.private.iter().map(PathBuf::as_path).chain([self.root()]);
        fixed.any(|fixed| is_within(fixed, path)) || self.floor.holds_closed(path)
    }

    /// The copies of settings files lie there, and are a root of their own.
    pub fn is_private(&self, path: &Path) -> bool {
        let is_copy = |private: &Path| {
            self.floor.read_only_root(path).is_some_and(|root| root != private && root.starts_with(private))
        };
        self.private.iter().any(|private| is_within(path, private) && (self.floor.may_write(path) || !is_copy(private)))
    }

    pub fn floor(&self) -> &Floor {
        &self.floor
    }

    pub fn home(&self) -> &Path {
        &self.home
    }

    /// What is opened for writing is guarded as the workspace is.
    pub fn open(&self, unit: &Path, writes: bool) {
        if writes {
            self.policy.annex(unit);
            self.workspace().annex(unit.to_owned());
            self.aliases().outdate();
        }
        self.floor.open(unit.to_owned(), writes);
    }
}

/// A relative `core.hooksPath` gives a new working tree hooks of its own.
pub fn founds_repository(action: &Action) -> bool {
    action.kind == Kind::Create
        && action.facts.contains(Facts::WORKSPACE)
        && action.target.path().is_some_and(|path| path.ends_with(".git"))
}

/// What is mounted inside a cache is somebody's directory from elsewhere.
pub fn crosses_a_mount(from: &Path, to: &Path) -> bool {
    let Some(way) = to.strip_prefix(from).ok().filter(|_| to != from) else { return false };
    let how: OpenHow = OpenHow::new().flags(OFlag::O_PATH | OFlag::O_CLOEXEC).resolve(ResolveFlag::RESOLVE_NO_XDEV);
    Object::at(from, false).is_ok_and(|top| fcntl::openat2(top.handle.as_ref(), way, how).err() == Some(Errno::EXDEV))
}
