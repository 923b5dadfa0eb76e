//! What deleting a file would lose.
//!
//! That is the content which the user left there, not what the sandbox has put in its place. So an edited file that git
//! has a copy of may go, and an only copy is not made cheap by renaming it, or by renaming something over it.

use std::{
    collections::BTreeMap,
    ops::Bound,
    os::{
        fd::AsFd,
        unix::fs::{FileExt, FileTypeExt},
    },
    path::{Path, PathBuf},
};

use super::{
    Assessor, Caller, action,
    aliases::holds_creation,
    files::{facts_of, is_working_file},
};
use crate::{
    action::{Action, Facts, Kind},
    call::{Call, Object, Shape},
    workspace::Blob,
};

const ELF_MAGIC: [u8; 4] = *b"\x7fELF";
/// The facts that make a deletion cheap by the file's name or kind.
const REMADE: Facts = Facts::IGNORED.union(Facts::BUILD_PRODUCT);

/// An older file as it was when the sandbox first changed, moved or replaced it.
#[derive(Clone)]
struct Original {
    path: PathBuf,
    blob: Blob,
    /// Of [`REMADE`].
    facts: Facts,
}

/// What the file at one path stands for.
#[derive(Default)]
struct Heir {
    originals: Vec<Original>,
    own: bool,
}

/// By present path. It grows only with the number of older files that the sandbox touches.
#[derive(Default)]
pub struct Originals(BTreeMap<PathBuf, Heir>);

impl Originals {
    pub fn has(&self, path: &Path) -> bool {
        self.0.contains_key(path)
    }

    /// Removes what is known at and below `from`, under the paths that it has once that is called `to`.
    fn take(&mut self, from: &Path, to: &Path) -> Vec<(PathBuf, Heir)> {
        let later = self.0.range::<Path, _>((Bound::Included(from), Bound::Unbounded)).map(|(path, _)| path);
        let within: Vec<PathBuf> = later.take_while(|path| path.starts_with(from)).cloned().collect();
        let moved =
            |path: PathBuf| Some((to.iter().chain(path.strip_prefix(from).ok()?).collect(), self.0.remove(&path)?));
        within.into_iter().filter_map(moved).collect()
    }

    fn put(&mut self, heirs: Vec<(PathBuf, Heir)>) {
        for (path, heir) in heirs {
            self.0.entry(path).or_default().originals.extend(heir.originals);
        }
    }
}

impl Assessor {
    /// The deletion of a file with these facts, unless nothing is at stake.
    pub(super) fn deletion(&mut self, file: &Object, facts: Facts, caller: &Caller<'_>) -> Option<Action> {
        let is_new: bool = file.own || self.links.is_spare(file);
        if self.sites.is_exempt(&file.path, facts) || (is_new && !self.originals.has(&file.path)) {
            return None;
        }
        let mut facts: Facts = facts - Facts::OWN;
        if is_working_file(facts) && !file.metadata.is_dir() {
            facts = (facts - REMADE) | self.worth(file, facts, caller);
        }
        let is_hollow: bool = file.metadata.file_type().is_fifo() || file.is_stale_socket();
        facts.set(Facts::NO_CONTENT, is_hollow && !self.originals.has(&file.path));
        let is_bulk: bool = self.deletions >= self.policy.bulk_threshold() && counts_as_bulk(facts) && !caller.is_git();
        facts.set(Facts::BULK, is_bulk);
        Some(action(Kind::Delete, &file.path, facts))
    }

    /// The file that has taken this one's name. Vim and `sed -i.bak` move a file aside, write a new one, and are then
    /// done with the old, which all adds up to an edit.
    pub(super) fn successor(&self, file: &Object, caller: &Caller<'_>) -> Option<Object> {
        let [original] = self.originals.0.get(&file.path)?.originals.as_slice() else { return None };
        let successor: Object = Object::at(&original.path, false).ok().filter(|_| original.path != file.path)?;
        (successor.metadata.is_file() && (caller.is_own)(successor.handle.as_fd())).then_some(successor)
    }

    /// [`Facts::IN_GIT`] and [`REMADE`], as far as they are true of everything that the file stands for.
    fn worth(&mut self, file: &Object, facts: Facts, caller: &Caller<'_>) -> Facts {
        let heir: Option<&Heir> = self.originals.0.get(&file.path);
        let mut originals: Vec<Original> = heir.map(|heir| heir.originals.clone()).unwrap_or_default();
        // An own file that is own no longer has been edited from outside.
        let is_present_at_stake: bool = heir.is_none_or(|heir| heir.own && !file.own);
        if is_present_at_stake {
            originals.push(self.original(file, facts));
        }
        let mut worth: Facts = originals.iter().fold(REMADE, |worth, original| worth & original.facts);
        let carriers = file.path.ancestors().skip(1).filter_map(|directory| self.originals.0.get(directory));
        if carriers.flat_map(|heir| &heir.originals).any(|directory| !directory.facts.contains(Facts::IGNORED)) {
            worth -= Facts::IGNORED;
        }
        let workspace = &mut self.sites.workspace;
        let mut is_copied: bool = originals.iter().all(|original| workspace.has_copy(&file.path, &original.blob));
        // Edits that were then committed or stashed have superseded the original.
        if !is_copied && !is_present_at_stake && (facts.contains(Facts::TRACKED) || caller.is_git()) {
            let present: Blob = workspace.blob(file);
            is_copied = file.metadata.len() > 0 && workspace.has_copy(&file.path, &present);
        }
        worth.set(Facts::IN_GIT, is_copied);
        worth
    }

    fn original(&mut self, file: &Object, facts: Facts) -> Original {
        let (path, mut remade): (PathBuf, Facts) = (file.path.clone(), facts & Facts::IGNORED);
        if !is_working_file(facts) || file.metadata.is_dir() {
            return Original { path, blob: Blob::default(), facts: remade };
        }
        let is_named_so: bool = path.file_name().is_some_and(|name| self.policy.is_build_product(name));
        if is_named_so || file.metadata.is_symlink() || is_elf(file) {
            // Where there is no repository, nobody writes an ignore file.
            remade |=
                if self.sites.workspace.is_outside_repositories(&file.path) { REMADE } else { Facts::BUILD_PRODUCT };
        }
        Original { path, blob: self.sites.workspace.blob(file), facts: remade }
    }

    pub(super) fn count(&mut self, action: &Action) {
        if action.kind == Kind::Delete && counts_as_bulk(action.facts) {
            // Whoever allowed a bulk deletion is not asked again at the very next file.
            self.deletions = if action.facts.contains(Facts::BULK) { 0 } else { self.deletions + 1 };
        }
    }

    /// Follows an allowed call.
    pub(super) fn note_change(&mut self, call: &Call, actions: &[Action], by_git: bool) {
        actions.iter().filter(|_| !by_git).for_each(|action| self.count(action));
        match call {
            Call::Write { file } => self.remember(file, facts_of(actions, Kind::Overwrite, &file.path)),
            Call::Delete { file, .. } => drop(self.originals.0.remove(&file.path)),
            Call::Create { entry, shape: Shape::Symlink } => self.note_symlink(entry.path()),
            Call::Link { source, entry } => self.note_link(source, &entry.path()),
            Call::Rename { source, entry, victim, exchange, .. } => {
                self.note_rename(source, entry.path(), victim.as_ref(), *exchange, actions);
            }
            _ => {}
        }
        if actions.iter().any(|action| action.facts.contains(Facts::RUNS_PROGRAMS)) {
            self.sites.aliases().outdate();
        }
    }

    fn note_rename(
        &mut self,
        source: &Object,
        to: PathBuf,
        victim: Option<&Object>,
        exchange: bool,
        actions: &[Action],
    ) {
        let is_dir: bool = source.metadata.is_dir();
        let destination: Facts = self.sites.of(&to, is_dir);
        // A directory matters only as a way to carry files to where they are ignored.
        if !is_dir || self.sites.workspace.status(&to, true).contains(Facts::IGNORED) {
            self.remember(source, facts_of(actions, Kind::Rename, &source.path));
        }
        if let Some(victim) = victim.filter(|victim| !victim.metadata.is_dir()) {
            self.remember(victim, facts_of(actions, if exchange { Kind::Rename } else { Kind::Overwrite }, &to));
        }
        let moved: Vec<(PathBuf, Heir)> = self.originals.take(&source.path, &to);
        if exchange {
            let returned: Vec<(PathBuf, Heir)> = self.originals.take(&to, &source.path);
            self.originals.put(returned);
        }
        if !destination.intersects(Facts::DISPOSABLE | Facts::TEMPORARY) {
            self.originals.put(moved);
        }
        if let Some(heir) = self.originals.0.get_mut(&to) {
            heir.own = source.own;
        }
        if source.metadata.is_symlink() {
            self.note_symlink(to);
        } else if super::files::has_other_names(source) {
            self.note_link(source, &to);
        }
    }

    /// Records an older file at its first touch. With no facts, the touch was no action.
    fn remember(&mut self, file: &Object, facts: Option<Facts>) {
        let Some(facts) = facts.filter(|facts| !facts.intersects(Facts::OWN | Facts::DISPOSABLE | Facts::TEMPORARY))
        else {
            return;
        };
        if self.originals.0.get(&file.path).is_none_or(|heir| heir.own && !file.own) {
            let original: Original = self.original(file, facts);
            let heir: &mut Heir = self.originals.0.entry(file.path.clone()).or_default();
            heir.originals.push(original);
            heir.own = false;
        }
    }

    fn note_symlink(&mut self, path: PathBuf) {
        if self.is_kept_from_sandbox(&path) {
            self.sites.aliases().add_link(path);
        }
    }

    fn note_link(&mut self, source: &Object, name: &Path) {
        if self.is_kept_from_sandbox(&source.path) || self.is_kept_from_sandbox(name) {
            self.sites.aliases().share(&source.metadata);
        }
    }

    fn is_kept_from_sandbox(&mut self, path: &Path) -> bool {
        let facts: Facts = self.sites.of(path, false);
        !self.sites.is_exempt(path, facts)
            && (holds_creation(&self.policy, path, facts) || self.sites.aliases().covers(path))
    }
}

fn counts_as_bulk(facts: Facts) -> bool {
    let elsewhere: Facts = Facts::DISPOSABLE | Facts::TEMPORARY | Facts::GIT_DIR;
    !facts.intersects(elsewhere | Facts::DIRECTORY | Facts::IGNORED | Facts::REPLACED)
}

fn is_elf(file: &Object) -> bool {
    let mut magic: [u8; 4] = [0; _];
    file.read().and_then(|content| content.read_exact_at(&mut magic, 0)).is_ok() && magic == ELF_MAGIC
}
