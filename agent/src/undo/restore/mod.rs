//! Carries out a plan, and journals each change before it is made.
//!
//! Files are mended where they are. Then, from the bottom up, what is unwanted is removed and what is misplaced is set
//! aside, so that no rename is in the way of another. Then, from the top down, everything is put in its place.

mod files;

use std::{
    collections::{HashMap, HashSet},
    path::{Path, PathBuf},
    process,
    time::SystemTime,
};

use anyhow::{Context, Result, ensure};

use super::{
    Progress, Step, disk,
    journal::{Line, Manner, Rename, Writer},
    state::{Inode, Stamp, State},
    store::{self, Store},
    tree::{Node, Slot, Tree},
};
use crate::{call::Object, text::Escaped};

/// What an undo leaves is hashed again up to this size. Of a larger file the saved hash is believed.
const REHASH_LIMIT: u64 = 16 << 20;
/// A disk with less room than this is full.
const NEARLY_FULL: u64 = 1 << 20;
const CHANGED: &str = "it has changed since the plan was made";

/// Lines are safe to print.
#[derive(Debug, Default)]
pub struct Report {
    pub done: usize,
    /// Directories that the run made, and that stay because of what else is in them.
    pub occupied: Vec<PathBuf>,
    pub failures: Vec<String>,
}

pub(super) struct Restorer<'a> {
    store: &'a Store,
    /// None if the disk is too full for one.
    journal: Option<Writer>,
    /// Go on if the disk is too full to save what is replaced.
    force: bool,
    /// The names as they are at each moment.
    tree: Tree,
    /// Nodes whose spans are open.
    prepared: HashSet<Node>,
    failures: HashMap<Node, String>,
    renames: u64,
    /// How many files were replaced or removed without a copy.
    pub unsaved: usize,
}

impl<'a> Restorer<'a> {
    pub fn new(store: &'a Store, journal: Option<Writer>, force: bool) -> Self {
        let (tree, prepared, failures) = Default::default();
        Self { store, journal, force, tree, prepared, failures, renames: 0, unsaved: 0 }
    }

    /// `steps` are in the order of their paths. One that fails is reported, and the others go on.
    pub fn apply(&mut self, steps: &[&Step], progress: &Progress) -> Report {
        self.tree = steps.first().map(|step| Tree::clone(&step.tree)).unwrap_or_default();
        // These are saved first: a change by one name of a file would show under its others.
        let shared = steps.iter().filter(|step| step.fate.now.file().is_some_and(|file| file.shared.is_some()));
        shared
            .filter(|step| !is_unchanged(step))
            .for_each(|step| self.attempt(step, |this| this.prepare(step).map(drop)));

        let mut mended: Vec<&Step> =
            steps.iter().copied().filter(|step| !is_unchanged(step) && is_mended(step)).collect();
        // Copies are taken before their originals are rewritten, and room is made before it is needed.
        mended.sort_by_key(|step| files::order(&step.fate));
        for step in progress.over("reverting", mended.into_iter()) {
            self.attempt(step, |this| {
                this.change(step, |this, path| files::put_back(&step.fate, path, this.store, this.force))
            });
        }

        let doomed: HashSet<Node> = steps.iter().filter(|step| is_removed(step)).map(|step| step.node).collect();
        let mut upwards = steps.to_vec();
        upwards.sort_by_cached_key(|step| std::cmp::Reverse(self.tree.path(step.node)));
        for step in progress.over("clearing", upwards.into_iter()) {
            self.attempt(step, |this| this.clear(step, &doomed));
        }
        for step in progress.over("restoring", steps.iter()).filter(|step| step.fate.goal.state.exists()) {
            self.attempt(step, |this| this.place(step));
        }

        let failures: Vec<String> = steps.iter().filter_map(|step| self.failures.remove(&step.node)).collect();
        let _ = self.write(&[Line::End]);
        Report { done: steps.len() - failures.len(), occupied: Vec::new(), failures }
    }

    fn attempt(&mut self, step: &Step, act: impl FnOnce(&mut Self) -> Result<()>) {
        if !self.failures.contains_key(&step.node)
            && let Err(error) = act(self)
        {
            let hint =
                if store::is_disk_full(&error) && !self.force { "; --force goes on without saving it" } else { "" };
            self.failures
                .insert(step.node, format!("cannot {} {}: {error:#}{hint}", step.verb(), Escaped::new(&step.path)));
        }
    }

    fn clear(&mut self, step: &Step, doomed: &HashSet<Node>) -> Result<()> {
        if is_removed(step) {
            self.change(step, |_, path| Ok(files::remove(path, step.fate.now.is_directory())?))?;
        }
        if step.fate.goal.state.exists() && step.fate.slot != *self.tree.slot(step.node) {
            // The nearest directory that lasts is on the same file system.
            let lasting = self.tree.ancestors(step.node).skip(1).find(|up| !doomed.contains(up));
            let since = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros();
            let name = format!(".syshold-undo-{}-{since}-{}", process::id(), self.renames).into();
            self.rename(
                step.node,
                Slot { parent: lasting.filter(|_| is_mended(step)).unwrap_or_default(), name },
                is_mended(step),
            )?;
        }
        Ok(())
    }

    fn place(&mut self, step: &Step) -> Result<()> {
        if step.fate.slot != *self.tree.slot(step.node) {
            self.rename(step.node, step.fate.slot.clone(), is_mended(step)).map_err(|error| {
                if is_mended(step) && self.rename(step.node, step.tree.slot(step.node).clone(), true).is_err() {
                    return error.context(format!("it is now at {}", Escaped::new(&self.tree.path(step.node))));
                }
                error
            })?;
        }
        if is_mended(step) {
            return Ok(());
        }
        let path = self.tree.path(step.node);
        ensure!(disk::find(&path)?.is_none(), CHANGED);
        step.fate.goal.verify(self.store)?;
        self.write(&[Line::Before { path: path.clone(), state: State::Absent }])?;
        let outcome = files::create(&step.fate.goal, &path, self.store);
        self.conclude(step, &path, outcome)
    }

    /// Checks that the file is as the plan found it, saves it, and opens its span.
    fn prepare(&mut self, step: &Step) -> Result<PathBuf> {
        let path = self.tree.path(step.node);
        if self.prepared.contains(&step.node) {
            return Ok(path);
        }
        let found = disk::find(&path)?.filter(|found| is_as_planned(step, found)).context(CHANGED)?;
        step.fate.goal.verify(self.store)?;
        let mut state = State::of(&found)?;
        if let State::File(file) = &mut state {
            // A full store must not stand between a user and their files.
            let goes = is_removed(step) || !files::is_in_place(&step.fate, &found);
            // A link would keep the disk as full as it is.
            let is_dropped = self.force && store::free_space(&path) < file.size.min(NEARLY_FULL);
            let saved = self.store.detach(&found).and_then(|()| match self.journal {
                None => Ok(false),
                Some(_) if is_dropped => Ok(false),
                Some(_) if goes && self.store.link(&found, file, u64::MAX)? => Ok(true),
                Some(_) => self.store.copy(&disk::read(&found)?, file, u64::MAX).map(|()| true),
            });
            match saved {
                Err(error) if !(self.force && store::is_disk_full(&error)) => return Err(error),
                saved => self.unsaved += usize::from(!saved.unwrap_or(false)),
            }
            file.sha256 = file.sha256.or(step.fate.now.file().and_then(|now| now.sha256));
        }
        self.write(&[Line::Before { path: path.clone(), state: state.clone() }])
            .inspect_err(|_| self.store.unlink(&state))?;
        self.prepared.insert(step.node);
        Ok(path)
    }

    fn change(&mut self, step: &Step, act: impl FnOnce(&Self, &Path) -> Result<()>) -> Result<()> {
        let path = self.prepare(step)?;
        let outcome = act(self, &path);
        self.prepared.remove(&step.node);
        self.conclude(step, &path, outcome)
    }

    /// Closes a span. After a failure it stays open, since the file may be half written.
    fn conclude(&mut self, step: &Step, path: &Path, outcome: Result<()>) -> Result<()> {
        let found = disk::find(path)?;
        if let Some(found) = found.as_ref().filter(|_| outcome.is_err()) {
            let _ = self.store.detach(found);
            if !is_as_planned(step, found) {
                return outcome;
            }
        }
        let mut state = State::read(found.as_ref(), |size| size <= REHASH_LIMIT)?;
        if let (State::File(file), Ok(())) = (&mut state, &outcome) {
            file.sha256 = file.sha256.or(step.fate.goal.state.file().and_then(|goal| goal.sha256));
        }
        outcome.and(self.write(&[Line::after(path.to_owned(), state)]))
    }

    /// Swaps a node with the empty one in `slot`. Unless it `is_real`, there is nothing at either.
    fn rename(&mut self, node: Node, slot: Slot, is_real: bool) -> Result<()> {
        let other = self.tree.node_in(slot);
        let (from, to) = (self.tree.path(node), self.tree.path(other));
        ensure!(!self.tree.are_nested(node, other), "its directory could not be put back");
        let source = Inode::at(&from)?;
        ensure!(source.is_some() == is_real && disk::find(&to)?.is_none(), CHANGED);
        self.renames += 1;
        let number = self.renames;
        let rename = Rename { number, from: from.clone(), to: to.clone(), source, victim: None, manner: Manner::Plain };
        self.write(&[Line::Rename(rename)])?;
        let outcome = if is_real { files::rename(&from, &to) } else { Ok(()) };
        let happened = outcome.is_ok() && self.tree.swap(node, other);
        // Without this line the outcome is read from the disk.
        let _ = self.write(&[Line::Renamed { number, happened }]);
        Ok(outcome?)
    }

    fn write(&mut self, lines: &[Line]) -> Result<()> {
        match self.journal.as_mut().map_or(Ok(()), |journal| journal.append(lines)) {
            Err(error) if self.force && store::is_disk_full(&error) => {
                self.journal = None;
                Ok(())
            }
            outcome => outcome,
        }
    }
}

/// Removes a file that the run created, without a copy, to make room.
pub(super) fn sacrifice(step: &Step) -> Result<()> {
    let path = step.tree.path(step.node);
    disk::find(&path)?.filter(|found| is_as_planned(step, found)).context(CHANGED)?;
    Ok(files::remove(&path, false)?)
}

fn is_as_planned(step: &Step, found: &Object) -> bool {
    let stamps = Stamp::of(Some(found)).ok().flatten().zip(step.fate.stamp);
    stamps.is_some_and(
        |(now, then)| if found.metadata.is_dir() { now.inode == then.inode } else { now.has_content_of(then) },
    )
}

fn is_unchanged(step: &Step) -> bool {
    step.fate.goal.state.matches(&step.fate.now)
}

/// Whether there is something now that can be turned into the goal in one move.
fn is_mended(step: &Step) -> bool {
    let (now, goal) = (&step.fate.now, &step.fate.goal.state);
    now.exists() && goal.exists() && now.is_directory() == goal.is_directory()
}

fn is_removed(step: &Step) -> bool {
    step.fate.now.exists() && !is_mended(step)
}
