//! The facts of files and names, as they are for one caller at one moment.

use std::{
    cell::{Cell, OnceCell, RefCell},
    fs,
    os::{
        fd::AsFd,
        unix::fs::{FileExt, MetadataExt},
    },
    path::{Path, PathBuf},
    rc::Rc,
};

use super::{IsOwn, bulk::Bulk, install, is_git, sites::Sites};
use crate::{
    action::{Action, Facts, Lineage, Ruling},
    call::{Marks, Object, Place, Shape},
    policy::Policy,
    undo,
    workspace::{Blob, Config, RepositoryView},
};

/// What is about to get a name.
#[derive(Clone, Copy)]
pub enum Content<'a> {
    New(Shape),
    /// A file that arrives whole, so it can be inspected.
    Moved(&'a Object),
}

impl Content<'_> {
    fn shape(self) -> Shape {
        match self {
            Self::New(shape) => shape,
            Self::Moved(file) if file.metadata.is_dir() => Shape::Directory,
            Self::Moved(file) if file.metadata.is_symlink() => Shape::Symlink,
            Self::Moved(_) => Shape::File,
        }
    }
}

pub struct Inspector<'a> {
    pub policy: &'a Policy,
    pub sites: &'a Sites,
    pub lineage: &'a Lineage,
    /// The facts that come from what the sandbox has done before.
    pub history: Facts,
    /// A copy, so that a walk can count ahead.
    pub bulk: Cell<Bulk>,
    is_own: IsOwn<'a>,
    /// The caller is a package manager that may run install scripts, or descends from one.
    installs: bool,
    /// The dependency whose install script the caller belongs to.
    package: OnceCell<Option<PathBuf>>,
    /// The repository of the directory that was last asked about.
    home: RefCell<Option<Rc<RepositoryView>>>,
}

impl<'a> Inspector<'a> {
    pub fn new(
        policy: &'a Policy,
        sites: &'a Sites,
        lineage: &'a Lineage,
        history: Facts,
        bulk: Bulk,
        is_own: IsOwn<'a>,
    ) -> Self {
        let installs = lineage.programs().any(install::is_installer);
        let (package, home) = Default::default();
        Self { policy, sites, lineage, history, bulk: Cell::new(bulk), is_own, installs, package, home }
    }

    pub fn repository_view(&self, path: &Path) -> Rc<RepositoryView> {
        let mut last = self.home.borrow_mut();
        last.take_if(|home| !home.is_for(path));
        Rc::clone(last.get_or_insert_with(|| Rc::new(self.sites.workspace().repository_view(path))))
    }

    /// Hashes a file as its repository would, and keeps nobody else waiting meanwhile.
    pub fn blob(&self, file: &Object) -> Blob {
        self.repository_view(&file.path).blob(file)
    }

    pub fn is_git(&self) -> bool {
        is_git(self.lineage)
    }

    pub fn is_own(&self, file: &impl AsFd) -> bool {
        (self.is_own)(file.as_fd())
    }

    pub fn decide(&self, action: &Action) -> Ruling {
        self.policy.decide(action, self.lineage)
    }

    /// Whether a rule would hold one of these, now or once a secret has been read.
    pub fn holds_any(&self, actions: &[Action]) -> bool {
        actions.iter().any(|action| self.policy.may_hold(action, None, self.lineage))
    }

    /// The facts of an existing file, short of those that need its content.
    pub fn describe(&self, file: &Object) -> Facts {
        let is_dir: bool = file.metadata.is_dir();
        let mut facts: Facts = self.locate(&file.path, is_dir);
        facts.set(Facts::OWN, file.own);
        if !file.own && (facts.contains(Facts::GIT_DIR) || file.path.ends_with(".gitignore")) {
            self.sites.workspace().will_change(&file.path);
        }
        if self.sites.aliases().is_shared(&file.metadata) {
            facts = (facts - Facts::DISPOSABLE) | Facts::ALIAS;
        }
        if is_working_file(facts) {
            let home = self.repository_view(&file.path);
            facts |= self.sites.workspace().status_in(&home, &file.path, is_dir);
        }
        facts
    }

    /// The facts of a name that `content` is about to get, where nothing is replaced.
    pub fn arrival(&self, path: &Path, content: Content<'_>) -> Facts {
        let shape: Shape = content.shape();
        let mut facts: Facts = self.locate(path, shape == Shape::Directory);
        if shape == Shape::Symlink && !facts.contains(Facts::DISPOSABLE) && self.sites.aliases().leads_to_one(path) {
            facts |= Facts::ALIAS;
        }
        if path.ends_with(".git") && facts.contains(Facts::WORKSPACE) && self.adopts_hooks(path, content) {
            facts |= Facts::ALIAS;
        }
        if shape != Shape::Directory && self.is_git_config(path, facts) && self.adds_programs(path, content) {
            facts |= Facts::RUNS_PROGRAMS;
        }
        facts
    }

    /// The facts that need no look at a file.
    pub fn locate(&self, path: &Path, is_dir: bool) -> Facts {
        let mut facts: Facts = self.sites.of(path, is_dir) | self.history;
        facts.set(Facts::DIRECTORY, is_dir);
        let package = self.package.get_or_init(|| self.installs.then(|| install::package(self.lineage)).flatten());
        facts.set(Facts::OUTSIDE_PACKAGE, package.as_ref().is_some_and(|package| !path.starts_with(package)));
        if !facts.contains(Facts::DISPOSABLE) && !is_dir {
            // A `.git` file hands git the hooks and the configuration of any directory.
            let redirects_git: bool = is_git_pointer(path, facts) && !self.is_git();
            let is_covered = self.sites.aliases_in(path.parent().unwrap_or(path), facts).covers(path);
            facts.set(Facts::ALIAS, redirects_git || is_covered);
        }
        facts
    }

    /// Whether changing this file is an action at all.
    pub fn is_judged(&self, file: &Object, facts: Facts) -> bool {
        if file.own {
            !self.own_marks(&file.path, facts).contains(Marks::WRITE)
        } else {
            !self.sites.is_exempt(&file.path, facts)
        }
    }

    /// Whether a build makes such a file, were it at this path.
    pub fn is_build_product(&self, file: &Object, path: &Path) -> bool {
        path.file_name().is_some_and(|name| self.policy.is_build_product(name)) || is_elf(file)
    }

    /// Whether the sandbox's own file is free to destroy in every step, at this path. Any other is saved first.
    pub fn is_scratch(&self, file: &Object, path: &Path, facts: Facts) -> bool {
        facts.intersects(Facts::DISPOSABLE | Facts::TEMPORARY)
            || !file.metadata.is_dir() && self.is_build_product(file, path)
    }

    /// Whether undo must hear of a change to this file.
    pub fn is_recorded(&self, file: &Object, facts: Facts) -> bool {
        !(facts.contains(Facts::DISPOSABLE) || file.own && self.is_scratch(file, &file.path, facts))
    }

    /// What is routine for a file of the sandbox's own at this path.
    pub fn own_marks(&self, path: &Path, facts: Facts) -> Marks {
        let is_guarded: bool = facts.contains(Facts::ALIAS)
            || is_git_pointer(path, facts)
            || self.is_git_config(path, facts)
            || self.sites.is_guarded(path, facts);
        if is_guarded { Marks::DELETE } else { Marks::all() }
    }

    /// Only a creation opens a directory, since undo has to list each open one.
    pub fn source_place(&self, file: &Object) -> Place {
        let directory: &Path = file.path.parent().unwrap_or(&file.path);
        let facts: Facts = self.sites.of(directory, true);
        if self.sites.is_exempt(directory, facts) { self.sites.place(directory, facts) } else { Place::empty() }
    }

    pub fn place(&self, directory: &Path, facts: Facts) -> Place {
        if self.installs && !facts.intersects(Facts::DISPOSABLE | Facts::TEMPORARY) {
            return Place::empty();
        }
        self.sites.place(directory, facts)
    }

    pub fn is_git_config(&self, path: &Path, facts: Facts) -> bool {
        let is_named_so: bool = path.ends_with("config") || path.ends_with("config.worktree");
        // A branch can be called `config` too.
        let is_branch = || {
            path.ancestors().any(|up| ["refs/heads", "refs/tags", "refs/remotes"].iter().any(|refs| up.ends_with(refs)))
        };
        (facts.contains(Facts::GIT_DIR) && is_named_so && !is_branch()) || self.sites.aliases().is_git_config(path)
    }

    /// Whether a new `.git` would make hooks of files that the sandbox has put beside it.
    fn adopts_hooks(&self, dot_git: &Path, content: Content<'_>) -> bool {
        let origin = if let Content::Moved(file) = content { Some(file.path.as_path()) } else { None };
        [dot_git].into_iter().chain(origin).filter_map(Path::parent).any(|top| {
            let hook_dirs = self.sites.workspace().triggers_at(top, self.sites.home()).hook_dirs;
            let chosen =
                hook_dirs.iter().filter(|hooks| hooks.starts_with(top) && !hooks.starts_with(top.join(".git")));
            let mut hooks = chosen.filter_map(|hooks| fs::read_dir(hooks).ok()).flatten().flatten();
            hooks.any(|hook| Object::at(&hook.path(), false).is_ok_and(|hook| self.is_own(&hook.handle)))
        })
    }

    /// What will be written in place cannot be inspected beforehand, and what cannot be parsed is assumed to.
    fn adds_programs(&self, path: &Path, content: Content<'_>) -> bool {
        let Content::Moved(file) = content else { return true };
        let Ok(after) = file.read().and_then(Config::from_file) else { return true };
        let before: Config = Config::read(path).unwrap_or_default();
        has_other_names(file)
            || undo::has_writer(file) == Some(true)
            || after.gains(&before, |setting| self.policy.runs_programs(&setting.key, &setting.value))
    }
}

/// Whether git could track it.
pub fn is_working_file(facts: Facts) -> bool {
    facts & (Facts::WORKSPACE | Facts::GIT_DIR | Facts::DISPOSABLE) == Facts::WORKSPACE
}

pub fn has_other_names(file: &Object) -> bool {
    !file.metadata.is_dir() && file.metadata.nlink() > 1
}

fn is_elf(file: &Object) -> bool {
    let mut magic: [u8; 4] = [0; _];
    file.read().and_then(|content| content.read_exact_at(&mut magic, 0)).is_ok() && magic == *b"\x7fELF"
}

fn is_git_pointer(path: &Path, facts: Facts) -> bool {
    facts & (Facts::GIT_DIR | Facts::DIRECTORY) == Facts::GIT_DIR && path.ends_with(".git")
}
