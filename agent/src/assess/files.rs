//! Calls about one name: create, write, change of attributes, delete.

use std::{os::unix::fs::MetadataExt, path::Path};

use nix::{errno::Errno, fcntl::AtFlags, sys::stat};

use super::{Assessor, Caller, Plan, action};
use crate::{
    action::{Action, Facts, Kind},
    call::{Entry, Marks, Object, Place, Shape},
    undo::Change,
    workspace::Config,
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

pub fn exists(entry: &Entry) -> bool {
    stat::fstatat(entry.directory.handle.as_ref(), entry.name.as_os_str(), AtFlags::AT_SYMLINK_NOFOLLOW).is_ok()
}

impl Assessor {
    pub(super) fn create(&mut self, entry: &Entry, shape: Shape, caller: &Caller<'_>) -> Result<Plan, Errno> {
        let path = entry.path();
        match shape {
            Shape::Directory => self.sites.check_name(&path)?,
            Shape::File | Shape::Symlink => self.sites.check_replaceable(&path)?,
        }
        let facts: Facts = self.arrival(&path, Content::New(shape), caller);
        let mut plan: Plan = Plan::default();
        self.open_directory(entry, caller, &mut plan);
        if !self.sites.is_exempt(&path, facts) {
            plan.actions.push(action(Kind::Create, &path, facts));
        }
        if !facts.intersects(Facts::DISPOSABLE | Facts::TEMPORARY) {
            plan.changes.push(Change::Create(entry.clone()));
        }
        plan.permit.created = self.own_marks(&path, facts);
        plan.permit.forget = shape == Shape::Symlink && self.holds_any(&plan.actions, caller.lineage);
        if shape == Shape::Directory {
            plan.permit.created_place = self.place(&path, facts, caller);
        }
        Ok(plan)
    }

    /// A write or a change of attributes, according to `mark`.
    pub(super) fn modify(&mut self, file: &Object, mark: Marks, caller: &Caller<'_>) -> Result<Plan, Errno> {
        let mut plan: Plan = Plan::default();
        if file.metadata.nlink() == 0 || !file.path.is_absolute() {
            return Ok(plan);
        }
        self.sites.check_writable(&file.path)?;
        let (kind, change): (Kind, fn(Object) -> Change) =
            if mark == Marks::WRITE { (Kind::Overwrite, Change::Write) } else { (Kind::Chmod, Change::Attributes) };
        let mut facts: Facts = self.describe(file, caller);
        plan.permit.source_place = self.source_place(file);
        if has_other_names(file) && !file.own {
            facts -= Facts::DISPOSABLE;
        }
        if kind == Kind::Overwrite && self.is_git_config(&file.path, facts) {
            facts |= Facts::RUNS_PROGRAMS;
        }
        if self.is_judged(file, facts) {
            plan.actions.push(action(kind, &file.path, facts));
        }
        if !facts.contains(Facts::DISPOSABLE) {
            plan.changes.push(change(file.clone()));
        }
        // An own file's marks hold for every program, and undo must see each name by which an older file is changed.
        let may_repeat: bool = if file.own {
            self.own_marks(&file.path, facts).contains(mark)
        } else {
            !has_other_names(file) && !self.holds_any(&plan.actions, caller.lineage)
        };
        plan.permit.marks.set(mark, may_repeat);
        Ok(plan)
    }

    pub(super) fn delete(&mut self, file: &Object, directory: &Object, caller: &Caller<'_>) -> Result<Plan, Errno> {
        self.sites.check_name(&directory.path.join(file.path.file_name().unwrap_or_default()))?;
        if !file.metadata.is_dir() {
            self.sites.check_replaceable(&file.path)?;
        }
        let mut facts: Facts = self.describe(file, caller);
        let mut plan: Plan = Plan::default();
        plan.permit.source_place = self.source_place(file);
        if let Some(successor) = self.successor(file, caller) {
            facts |= Facts::REPLACED;
            plan.actions.push(action(Kind::Overwrite, &successor.path, self.describe(&successor, caller)));
        }
        plan.actions.extend(self.deletion(file, facts, caller));
        if !facts.contains(Facts::DISPOSABLE) {
            plan.changes.push(Change::Delete(file.clone()));
        }
        Ok(plan)
    }

    /// The facts of an existing file, short of those that need its content.
    pub(super) fn describe(&mut self, file: &Object, caller: &Caller<'_>) -> Facts {
        let is_dir: bool = file.metadata.is_dir();
        let mut facts: Facts = self.locate(&file.path, is_dir, caller);
        facts.set(Facts::OWN, file.own);
        if facts & (Facts::GIT_DIR | Facts::OWN) == Facts::GIT_DIR {
            self.sites.workspace.will_change(&file.path);
        }
        if self.sites.aliases().is_shared(&file.metadata) {
            facts = (facts - Facts::DISPOSABLE) | Facts::ALIAS;
        }
        if is_working_file(facts) {
            facts |= self.sites.workspace.status(&file.path, is_dir);
        }
        facts
    }

    /// The facts of a name that `content` is about to get, where nothing is replaced.
    pub(super) fn arrival(&mut self, path: &Path, content: Content<'_>, caller: &Caller<'_>) -> Facts {
        let shape: Shape = content.shape();
        let mut facts: Facts = self.locate(path, shape == Shape::Directory, caller);
        if shape == Shape::Symlink && !facts.contains(Facts::DISPOSABLE) && self.sites.aliases().leads_to_one(path) {
            facts |= Facts::ALIAS;
        }
        if shape != Shape::Directory && self.is_git_config(path, facts) && self.adds_programs(path, content) {
            facts |= Facts::RUNS_PROGRAMS;
        }
        facts
    }

    /// The facts that need no look at a file.
    pub(super) fn locate(&mut self, path: &Path, is_dir: bool, caller: &Caller<'_>) -> Facts {
        let mut facts: Facts = self.sites.of(path, is_dir) | self.history();
        facts.set(Facts::DIRECTORY, is_dir);
        facts.set(Facts::OUTSIDE_PACKAGE, caller.package.as_ref().is_some_and(|package| !path.starts_with(package)));
        if !facts.contains(Facts::DISPOSABLE) && !is_dir {
            // A `.git` file hands git the hooks and the configuration of any directory.
            let redirects_git: bool = is_git_pointer(path, facts) && !caller.is_git();
            facts.set(Facts::ALIAS, redirects_git || self.sites.aliases().covers(path));
        }
        facts
    }

    /// Whether changing this file is an action at all.
    pub(super) fn is_judged(&mut self, file: &Object, facts: Facts) -> bool {
        if file.own {
            !self.own_marks(&file.path, facts).contains(Marks::WRITE)
        } else {
            !self.sites.is_exempt(&file.path, facts)
        }
    }

    /// What is routine for a file of the sandbox's own at this path.
    pub(super) fn own_marks(&mut self, path: &Path, facts: Facts) -> Marks {
        let is_guarded: bool = facts.contains(Facts::ALIAS)
            || is_git_pointer(path, facts)
            || self.is_git_config(path, facts)
            || self.sites.is_guarded(path, facts);
        if is_guarded { Marks::DELETE } else { Marks::all() }
    }

    /// Lets later creations beside `entry` pass, where that is safe.
    pub(super) fn open_directory(&mut self, entry: &Entry, caller: &Caller<'_>, plan: &mut Plan) {
        let facts: Facts = self.sites.of(&entry.directory.path, true);
        plan.permit.entry_place = self.place(&entry.directory.path, facts, caller);
        if plan.permit.entry_place == Place::OPEN && !facts.intersects(Facts::DISPOSABLE | Facts::TEMPORARY) {
            plan.changes.push(Change::Opened(entry.directory.clone()));
        }
    }

    /// Only a creation opens a directory, since undo has to list each open one.
    pub(super) fn source_place(&mut self, file: &Object) -> Place {
        let directory: &Path = file.path.parent().unwrap_or(&file.path);
        let facts: Facts = self.sites.of(directory, true);
        if self.sites.is_exempt(directory, facts) { self.sites.place(directory, facts) } else { Place::empty() }
    }

    fn place(&mut self, directory: &Path, facts: Facts, caller: &Caller<'_>) -> Place {
        if caller.installs && !facts.intersects(Facts::DISPOSABLE | Facts::TEMPORARY) {
            return Place::empty();
        }
        self.sites.place(directory, facts)
    }

    fn is_git_config(&mut self, path: &Path, facts: Facts) -> bool {
        let is_named_so: bool = path.ends_with("config") || path.ends_with("config.worktree");
        // A branch can be called `config` too.
        let is_branch = || {
            path.ancestors().any(|up| ["refs/heads", "refs/tags", "refs/remotes"].iter().any(|refs| up.ends_with(refs)))
        };
        (facts.contains(Facts::GIT_DIR) && is_named_so && !is_branch()) || self.sites.aliases().is_git_config(path)
    }

    /// What will be written in place cannot be inspected beforehand, and what cannot be parsed is assumed to.
    fn adds_programs(&self, path: &Path, content: Content<'_>) -> bool {
        let Content::Moved(file) = content else { return true };
        let Ok(after) = file.read().and_then(Config::from_file) else { return true };
        let before: Config = Config::read(path).unwrap_or_default();
        has_other_names(file) || after.gains(&before, |setting| self.policy.runs_programs(&setting.key, &setting.value))
    }
}

/// Whether git could track it.
pub fn is_working_file(facts: Facts) -> bool {
    facts & (Facts::WORKSPACE | Facts::GIT_DIR | Facts::DISPOSABLE) == Facts::WORKSPACE
}

pub fn has_other_names(file: &Object) -> bool {
    !file.metadata.is_dir() && file.metadata.nlink() > 1
}

fn is_git_pointer(path: &Path, facts: Facts) -> bool {
    facts & (Facts::GIT_DIR | Facts::DIRECTORY) == Facts::GIT_DIR && path.ends_with(".git")
}

/// The facts of the action of this kind, if there is one.
pub fn facts_of(actions: &[Action], kind: Kind, path: &Path) -> Option<Facts> {
    actions.iter().find(|action| action.kind == kind && action.target.path() == Some(path)).map(|action| action.facts)
}
