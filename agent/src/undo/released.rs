//! The interface as it was released, over the one that has steps.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    fmt,
    io::Write,
    os::fd::{AsFd, BorrowedFd},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, ensure};

use super::{
    Change, Comparison, Limits, Plan, Progress, Recorder, Report, Scope, Summary, Timeline, journal,
    recorder::{Recording, Sight},
    state::State,
    timeline::WHOLE_RUN,
};
use crate::{
    action::Digest,
    call::Object,
    state::{Dirs, SandboxId},
    text::Escaped,
};

/// What only others know about a file.
pub struct Witness<'a> {
    pub is_own: &'a dyn Fn(BorrowedFd<'_>) -> bool,
    /// Asked of directories.
    pub is_disposable: &'a mut dyn FnMut(&Path) -> bool,
}

impl Sight for RefCell<&mut Witness<'_>> {
    fn is_own(&self, file: &Object) -> bool {
        (self.borrow().is_own)(file.handle.as_fd())
    }

    fn is_undisturbed(&self, _: &Object) -> Option<bool> {
        None
    }

    fn is_disposable(&self, directory: &Path) -> bool {
        (self.borrow_mut().is_disposable)(directory)
    }
}

impl Recorder {
    pub fn open(dirs: &Dirs, id: &SandboxId, limits: Limits) -> Result<Self> {
        Self::unobserved(dirs, id, limits, Vec::new())
    }

    /// Makes the changes of one call undoable, or records nothing and says why not.
    pub fn save(&mut self, changes: &[Change], witness: &mut Witness<'_>) -> Result<()> {
        Recording { recorder: self, sight: &RefCell::new(witness) }.record(changes)
    }

    /// For a call that goes ahead although [`Self::save`] failed. Undo will name what is missing.
    pub fn save_partly(&mut self, changes: &[Change], witness: &mut Witness<'_>) {
        Recording { recorder: self, sight: &RefCell::new(witness) }.record_partly(changes);
    }

    /// To be called once nothing in the sandbox is alive.
    pub fn finish(self, witness: &mut Witness<'_>) -> Result<Summary> {
        Recording { recorder: &self, sight: &RefCell::new(witness) }.end()
    }
}

/// What a journal says of one path.
#[derive(Clone)]
pub struct History {
    pub before: State,
    pub interim: Vec<(Digest, u64)>,
    /// None if the run did not get to record it.
    pub after: Option<State>,
    pub foreign: bool,
    /// All that the journal says. It is here because a [`Journal`] can have no private field.
    timeline: Arc<Timeline>,
}

impl fmt::Debug for History {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = formatter.debug_struct("History");
        fields.field("before", &self.before).field("after", &self.after).finish_non_exhaustive()
    }
}

#[derive(Debug, Default)]
pub struct Journal {
    /// A directory sorts before what is in it. What was only renamed is absent on both sides, as it was never read.
    pub paths: BTreeMap<PathBuf, History>,
    pub repositories: BTreeMap<PathBuf, Digest>,
    pub is_running: bool,
    pub has_ended: bool,
    /// The numbers of the lines that cannot be read.
    pub damaged: Vec<usize>,
}

impl Journal {
    pub fn exists(dirs: &Dirs, id: &SandboxId) -> bool {
        journal::path(dirs, id).exists()
    }

    pub fn read(dirs: &Dirs, id: &SandboxId) -> Result<Self> {
        let timeline = Arc::new(Timeline::read(dirs, id)?);
        let paths = timeline.differences(WHOLE_RUN).map(|difference| {
            let history = History {
                before: difference.spans.map_or(State::Absent, |(first, _)| first.before.clone()),
                interim: timeline.histories[&difference.node].interim.clone(),
                after: difference.spans.map_or(Some(State::Absent), |(_, last)| last.after.clone()),
                foreign: difference.spans.is_some_and(|(_, last)| last.foreign),
                timeline: timeline.clone(),
            };
            (difference.path().to_owned(), history)
        });
        Ok(Self {
            paths: paths.collect(),
            repositories: timeline.repositories.clone(),
            is_running: timeline.is_running,
            has_ended: timeline.has_ended,
            damaged: timeline.damaged.clone(),
        })
    }

    /// The saved content that it needs, with sizes.
    pub fn contents(&self) -> impl Iterator<Item = (Digest, u64)> {
        let saved = self.paths.values().take(1).flat_map(|history| history.timeline.saved());
        let interim = self.paths.values().flat_map(|history| history.interim.iter().copied());
        saved.filter_map(|file| Some((file.sha256?, file.size))).chain(interim)
    }

    /// None if nothing changed, and then nothing may be selected.
    fn timeline(&self, only: &[PathBuf]) -> Result<Option<&Timeline>> {
        let timeline = self.paths.values().next().map(|history| &*history.timeline);
        ensure!(timeline.is_some() || only.is_empty(), "the sandbox changed nothing at {}", Escaped::new(&only[0]));
        Ok(timeline)
    }
}

impl Plan {
    /// Covers what is at or below the paths in `only`, or everything if there are none.
    pub fn new(journal: &Journal, only: &[PathBuf], force: bool) -> Result<Self> {
        let Some(timeline) = journal.timeline(only)? else {
            let problems = journal.damaged.iter().map(|line| format!("line {line} of the undo journal is damaged"));
            return Ok(Self { steps: Vec::new(), problems: problems.collect() });
        };
        Self::make(timeline, Scope { from: 0, only, force, with_agent_state: true }, &Progress::hidden())
    }

    /// Carries out this plan, which was made for the paths `only` of `run`. Returns the undo's own id.
    pub fn reverse(&self, dirs: &Dirs, run: &SandboxId, only: &[PathBuf]) -> Result<(SandboxId, Report)> {
        let scope = Scope { only, ..Scope::default() };
        let reversal = self.carry_out(&Timeline::read(dirs, run)?, scope, &Progress::hidden())?;
        Ok((reversal.id.context("the undo could not be recorded")?, reversal.report))
    }
}

pub struct Diff<'a> {
    pub journal: &'a Journal,
    /// Paths below it are shown relative to it.
    pub base: &'a Path,
    pub only: &'a [PathBuf],
    pub names_only: bool,
}

impl Diff<'_> {
    /// Says whether anything changed. Git's own files are counted, and shown only if they are asked for.
    pub fn write(&self, _dirs: &Dirs, out: &mut dyn Write) -> Result<bool> {
        let Self { journal, base, only, names_only } = *self;
        let Some(timeline) = journal.timeline(only)? else { return Ok(false) };
        Comparison { timeline, base, only, step: None, names_only }.write(out, &Progress::hidden())
    }
}
