//! What deleting a file would lose.
//!
//! That is the content which the user left there, not what the sandbox has put in its place. So an edited file that git
//! has a copy of may go, and an only copy is not made cheap by renaming it, or by renaming something over it.

use std::{
    collections::BTreeMap,
    os::unix::fs::FileTypeExt,
    path::{Path, PathBuf},
    sync::Mutex,
};

use syshold_core::paths::keys_below;

use super::{
    action,
    inspector::{Inspector, is_working_file},
    links::Links,
    litter::looks_like_litter,
};
use crate::{
    action::{Action, Facts, Kind},
    call::{Call, Object},
    sync::lock,
    workspace::Blob,
};

/// The facts that make a deletion cheap by the file's name or kind.
const REMADE: Facts = Facts::IGNORED.union(Facts::BUILD_PRODUCT);

/// An older file as it was when the sandbox first changed, moved or replaced it.
#[derive(Clone)]
struct Original {
    path: PathBuf,
    blob: Blob,
    /// Of [`REMADE`].
    facts: Facts,
    is_litter: bool,
}

/// What the file at one path stands for.
#[derive(Clone, Default)]
struct Heir {
    originals: Vec<Original>,
    own: bool,
}

/// By present path. It grows only with the number of older files that the sandbox touches.
#[derive(Default)]
struct Heirs(BTreeMap<PathBuf, Heir>);

impl Heirs {
    /// Removes what is known at and below `from`, under the paths that it has once that is called `to`.
    fn take(&mut self, from: &Path, to: &Path) -> Vec<(PathBuf, Heir)> {
        let within = keys_below(&self.0, from);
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

/// No lock is held while a file is hashed.
#[derive(Default)]
pub struct Originals {
    heirs: Mutex<Heirs>,
    links: Mutex<Links>,
}

impl Originals {
    pub fn has(&self, path: &Path) -> bool {
        lock(&self.heirs).0.contains_key(path)
    }

    fn heir(&self, path: &Path) -> Option<Heir> {
        lock(&self.heirs).0.get(path).cloned()
    }

    /// The deletion of a file with these facts, unless nothing is at stake.
    pub fn deletion(&self, inspector: &Inspector<'_>, file: &Object, facts: Facts) -> Option<Action> {
        let is_new: bool = file.own || lock(&self.links).is_spare(file);
        if inspector.sites.is_exempt(&file.path, facts) || (is_new && !self.has(&file.path)) {
            return None;
        }
        let mut facts: Facts = facts - Facts::OWN;
        if is_working_file(facts) && !file.metadata.is_dir() {
            facts = (facts - REMADE) | self.worth(inspector, file, facts);
        }
        let is_hollow: bool = file.metadata.file_type().is_fifo() || file.is_stale_socket();
        facts.set(Facts::NO_CONTENT, is_hollow && !self.has(&file.path));
        facts.set(Facts::BULK, inspector.bulk.get().is_reached_by(facts) && !inspector.is_git());
        Some(action(Kind::Delete, &file.path, facts))
    }

    /// Whether a file is litter, and so is all that it stands for. `facts` are those of its deletion.
    pub fn is_litter(&self, inspector: &Inspector<'_>, file: &Object, facts: Facts) -> bool {
        let heirs = file.path.ancestors().filter_map(|path| self.heir(path));
        facts.contains(Facts::IGNORED)
            && heirs.flat_map(|heir| heir.originals).all(|original| original.is_litter)
            && looks_like_litter(inspector, file)
    }

    /// The file that has taken this one's name. Vim and `sed -i.bak` move a file aside, write a new one, and are then
    /// done with the old, which all adds up to an edit.
    pub fn successor(&self, inspector: &Inspector<'_>, file: &Object) -> Option<Object> {
        let heir = self.heir(&file.path)?;
        let [original] = heir.originals.as_slice() else { return None };
        let successor: Object = Object::at(&original.path, false).ok().filter(|_| original.path != file.path)?;
        (successor.metadata.is_file() && inspector.is_own(&successor.handle)).then_some(successor)
    }

    /// [`Facts::IN_GIT`] and [`REMADE`], as far as they are true of everything that the file stands for.
    fn worth(&self, inspector: &Inspector<'_>, file: &Object, facts: Facts) -> Facts {
        let heir = self.heir(&file.path);
        // An own file that is own no longer has been edited from outside.
        let is_present_at_stake: bool = heir.as_ref().is_none_or(|heir| heir.own && !file.own);
        let mut originals: Vec<Original> = heir.unwrap_or_default().originals;
        if is_present_at_stake {
            originals.push(Original::of(inspector, file, facts));
        }
        let mut worth: Facts = originals.iter().fold(REMADE, |worth, original| worth & original.facts);
        let carriers = file.path.ancestors().skip(1).filter_map(|directory| self.heir(directory));
        if carriers.flat_map(|heir| heir.originals).any(|directory| !directory.facts.contains(Facts::IGNORED)) {
            worth -= Facts::IGNORED;
        }
        let has_copy = |blob: &Blob| inspector.repository_view(&file.path).has_copy(blob);
        let mut is_copied: bool = originals.iter().all(|original| has_copy(&original.blob));
        // Edits that were then committed or stashed have superseded the original.
        if !is_copied && !is_present_at_stake && (facts.contains(Facts::TRACKED) || inspector.is_git()) {
            is_copied = file.metadata.len() > 0 && has_copy(&inspector.blob(file));
        }
        worth.set(Facts::IN_GIT, is_copied);
        worth
    }

    /// Follows an allowed call.
    pub fn note(&self, inspector: &Inspector<'_>, call: &Call, actions: &[Action]) {
        lock(&self.links).note(call);
        match call {
            Call::Write { file } | Call::Append { file } => {
                self.remember(inspector, file, facts_of(actions, Kind::Overwrite, &file.path))
            }
            Call::Delete { file, .. } => drop(lock(&self.heirs).0.remove(&file.path)),
            Call::Rename { source, entry, victim, exchange, .. } => {
                self.note_rename(inspector, source, &entry.path(), victim.as_ref(), *exchange, actions);
            }
            _ => {}
        }
    }

    fn note_rename(
        &self,
        inspector: &Inspector<'_>,
        source: &Object,
        to: &Path,
        victim: Option<&Object>,
        exchange: bool,
        actions: &[Action],
    ) {
        let is_dir: bool = source.metadata.is_dir();
        let destination: Facts = inspector.sites.of(to, is_dir);
        // A directory matters only as a way to carry files to where they are ignored.
        if !is_dir || inspector.sites.workspace().status(to, true).contains(Facts::IGNORED) {
            self.remember(inspector, source, facts_of(actions, Kind::Rename, &source.path));
        }
        if let Some(victim) = victim.filter(|victim| !victim.metadata.is_dir()) {
            let kind = if exchange { Kind::Rename } else { Kind::Overwrite };
            self.remember(inspector, victim, facts_of(actions, kind, to));
        }
        let mut heirs = lock(&self.heirs);
        let moved: Vec<(PathBuf, Heir)> = heirs.take(&source.path, to);
        if exchange {
            let returned: Vec<(PathBuf, Heir)> = heirs.take(to, &source.path);
            heirs.put(returned);
        }
        if !destination.intersects(Facts::DISPOSABLE | Facts::TEMPORARY) {
            heirs.put(moved);
        }
        if let Some(heir) = heirs.0.get_mut(to) {
            heir.own = source.own;
        }
    }

    /// Records an older file at its first touch. With no facts, the touch was no action.
    fn remember(&self, inspector: &Inspector<'_>, file: &Object, facts: Option<Facts>) {
        let Some(facts) = facts.filter(|facts| !facts.intersects(Facts::OWN | Facts::DISPOSABLE | Facts::TEMPORARY))
        else {
            return;
        };
        if self.heir(&file.path).is_none_or(|heir| heir.own && !file.own) {
            let original: Original = Original::of(inspector, file, facts);
            let mut heirs = lock(&self.heirs);
            let heir: &mut Heir = heirs.0.entry(file.path.clone()).or_default();
            heir.originals.push(original);
            heir.own = false;
        }
    }
}

impl Original {
    fn of(inspector: &Inspector<'_>, file: &Object, facts: Facts) -> Self {
        let (path, mut remade): (PathBuf, Facts) = (file.path.clone(), facts & Facts::IGNORED);
        if !is_working_file(facts) || file.metadata.is_dir() {
            return Self { path, blob: Blob::default(), facts: remade, is_litter: false };
        }
        if file.metadata.is_symlink() || inspector.is_build_product(file, &path) {
            // Where there is no repository, nobody writes an ignore file, and not everybody lists `__pycache__` in one.
            let is_output = inspector.policy.is_disposable(&path).is_some() && !facts.contains(Facts::TRACKED)
                || inspector.repository_view(&file.path).is_outside_repositories();
            remade |= if is_output { REMADE } else { Facts::BUILD_PRODUCT };
        }
        let is_litter = remade == Facts::IGNORED && looks_like_litter(inspector, file);
        Self { path, blob: inspector.blob(file), facts: remade, is_litter }
    }
}

/// The facts of the action of this kind, if there is one.
fn facts_of(actions: &[Action], kind: Kind, path: &Path) -> Option<Facts> {
    actions.iter().find(|action| action.kind == kind && action.target.path() == Some(path)).map(|action| action.facts)
}
