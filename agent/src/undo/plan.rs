//! Compares a journal with the disk, and works out what an undo would do.

use std::{
    collections::BTreeSet,
    fmt, io,
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};

use super::{
    disk,
    journal::{History, Journal},
    repository,
    state::State,
};
use crate::{call::Object, text::Escaped};

/// One path that is not as it was before the run.
#[derive(Debug)]
pub struct Step {
    pub path: PathBuf,
    pub(super) before: State,
    pub(super) now: State,
    pub caveat: Option<Caveat>,
    /// It is left as it is.
    pub is_skipped: bool,
}

/// Why a step is not simply the reverse of what the run did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caveat {
    ChangedSince,
    ChangedOutside,
    RepositoryMovedOn,
    /// Changed since too, but only in a way that is no work of anybody's.
    TouchedSince,
    DeletedSince,
    NotSaved,
}

#[derive(Debug, Default)]
pub struct Plan {
    /// A directory comes before what is in it.
    pub steps: Vec<Step>,
    /// What keeps the plan from being complete. Safe to print.
    pub problems: Vec<String>,
}

impl Plan {
    /// Covers what is at or below the paths in `only`, or everything if there are none.
    pub fn new(journal: &Journal, only: &[PathBuf], force: bool) -> Result<Self> {
        check_selection(journal, only)?;
        let mut plan: Self = Self::default();
        plan.problems.extend(journal.damaged.iter().map(|line| format!("line {line} of the undo journal is damaged")));
        for (path, history) in &journal.paths {
            match Step::new(path, history, journal.has_ended) {
                Ok(step) => plan.steps.extend(step),
                Err(error) if is_selected(path, only) => {
                    plan.problems.push(format!("cannot look at {}: {error}", Escaped::new(path)));
                }
                Err(_) => {}
            }
        }
        plan.protect_repositories(journal);
        // A file can only come back with the directories that it was in.
        let is_on_the_way = |step: &Step| {
            step.before.is_directory()
                && !step.now.is_directory()
                && only.iter().any(|path| path.starts_with(&step.path))
        };
        plan.steps.retain(|step| is_selected(&step.path, only) || is_on_the_way(step));
        for step in &mut plan.steps {
            step.is_skipped =
                step.caveat.is_some_and(|caveat| caveat == Caveat::NotSaved || (caveat.is_conflict() && !force));
        }
        Ok(plan)
    }

    /// Whether it would leave all that was asked for as it was before the run.
    pub fn is_whole(&self) -> bool {
        self.problems.is_empty() && !self.steps.iter().any(|step| step.is_skipped)
    }

    /// A git directory is taken back as a whole or not at all, except that a missing object can always return.
    fn protect_repositories(&mut self, journal: &Journal) {
        let conflicts = self.steps.iter().filter(|step| step.caveat.is_some_and(Caveat::is_conflict));
        let mut moved_on: BTreeSet<PathBuf> =
            conflicts.filter_map(|step| repository::enclosing(&step.path)).map(Path::to_owned).collect();
        for (git_dir, then) in &journal.repositories {
            if repository::references(git_dir, |path| journal.paths.contains_key(path)).ok() != Some(*then) {
                moved_on.insert(git_dir.clone());
            }
        }
        for step in &mut self.steps {
            let is_harmless: bool = repository::is_object(&step.path) && step.now == State::Absent;
            if !is_harmless
                && step.caveat != Some(Caveat::NotSaved)
                && repository::enclosing(&step.path).is_some_and(|git_dir| moved_on.contains(git_dir))
            {
                step.caveat = Some(Caveat::RepositoryMovedOn);
            }
        }
    }
}

pub(super) fn is_selected(path: &Path, only: &[PathBuf]) -> bool {
    only.is_empty() || only.iter().any(|selected| path.starts_with(selected))
}

pub(super) fn check_selection(journal: &Journal, only: &[PathBuf]) -> Result<()> {
    for selected in only {
        let is_known: bool = journal.paths.keys().any(|path| path.starts_with(selected));
        ensure!(is_known, "the sandbox changed nothing at {}", Escaped::new(selected));
    }
    Ok(())
}

/// What is at a path now. It is read only if its size does not already tell it from each of the `known` states.
pub(super) fn observe(path: &Path, known: &[&State]) -> io::Result<(Option<Object>, State)> {
    let found: Option<Object> = disk::find(path)?;
    let mut hashed = known.iter().filter_map(|state| state.file()).filter(|file| file.sha256.is_some());
    let state: State = State::read(found.as_ref(), |size| hashed.any(|file| file.size == size))?;
    Ok((found, state))
}

impl Step {
    fn new(path: &Path, history: &History, has_ended: bool) -> io::Result<Option<Self>> {
        let History { before, after, foreign, .. } = history;
        if after.as_ref().is_some_and(|after| before.matches(after)) {
            return Ok(None);
        }
        let (_, now) = observe(path, &[before, after.as_ref().unwrap_or(before)])?;
        // A socket is of no use without the program that listened on it.
        if before.matches(&now) || (*before == State::Special && now == State::Absent) {
            return Ok(None);
        }
        let has_content: bool = before.file().zip(now.file()).is_some_and(|(old, new)| old.has_content_of(new));
        let is_as_left: bool = after.as_ref().map_or(!has_ended, |after| after.matches(&now));
        let caveat: Option<Caveat> = if before.is_unread() && !has_content {
            Some(Caveat::NotSaved)
        } else if is_as_left && !foreign {
            None
        } else if now == State::Absent {
            Some(Caveat::DeletedSince)
        } else if repository::is_index(path) || (before.is_directory() && now.is_directory()) {
            Some(Caveat::TouchedSince)
        } else {
            Some(if is_as_left { Caveat::ChangedOutside } else { Caveat::ChangedSince })
        };
        Ok(Some(Self { path: path.to_owned(), before: before.clone(), now, caveat, is_skipped: false }))
    }

    /// What undo does to the path.
    pub fn verb(&self) -> &'static str {
        match (&self.before, &self.now) {
            _ if self.is_skipped => "leave",
            (State::Absent | State::Special, _) => "remove",
            (_, State::Absent) => "restore",
            _ => "revert",
        }
    }

    pub fn is_directory(&self) -> bool {
        self.before.is_directory() || (self.before == State::Absent && self.now.is_directory())
    }

    pub fn git_dir(&self) -> Option<&Path> {
        repository::enclosing(&self.path)
    }
}

impl Caveat {
    /// Whether going ahead would undo something that the sandbox did not do.
    pub fn is_conflict(self) -> bool {
        matches!(self, Self::ChangedSince | Self::ChangedOutside | Self::RepositoryMovedOn)
    }
}

impl fmt::Display for Caveat {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::ChangedSince | Self::TouchedSince => "changed after the run",
            Self::ChangedOutside => "changed from outside during the run",
            Self::RepositoryMovedOn => "the repository changed after the run",
            Self::DeletedSince => "deleted after the run",
            Self::NotSaved => "its old content could not be saved",
        })
    }
}
