//! What the review page and the report show, read from the logs and the undo store, and what their buttons do.

mod changes;
mod events;
mod holds;
mod revert;
mod run;

use std::sync::Mutex;

use anyhow::Result;
use syshold_review::{
    Source,
    model::{Choice, Diff, Found, Hold, Page, Reverted, Run, Timeline, Tree, Undo},
};

use self::{changes::Extent, run::Recorded};
use crate::{
    audit::{self, Index},
    policy::{Policy, Sources},
    state::{Dirs, SandboxId},
    sync::lock,
};

const RUNS_ON_A_PAGE: usize = 50;

pub struct Records {
    dirs: Dirs,
    /// Of the run that was looked at last.
    index: Mutex<Option<(SandboxId, Index)>>,
}

impl Records {
    pub fn new(dirs: Dirs) -> Self {
        Self { dirs, index: Mutex::default() }
    }

    /// Indexes the latest run's log, which is the one that people open.
    pub fn prepare(&self) -> Result<()> {
        self.with_index(&Recorded::open(&self.dirs, audit::find(&self.dirs, None)?), |_| ())
    }

    /// One run as a page that loads nothing, without the content of secret files.
    pub fn report(&self, id: &SandboxId) -> Result<String> {
        let run = Recorded::open(&self.dirs, id.clone());
        // The workspace may be gone, and the user's policy counts all the same.
        let place = Some(&run.start.workspace).filter(|place| place.is_dir()).unwrap_or(&self.dirs.home);
        let policy = Policy::load(&Sources::default(), &self.dirs, place)?;
        let diff = run.undo.as_ref().ok().map(|_| changes::diff(&run, None, Extent::Report(&policy))).transpose()?;
        let timeline = self.with_index(&run, |index| run.timeline(index, None))?;
        syshold_review::report(run::describe(&self.dirs, id), timeline, diff.unwrap_or_default(), run.tree(None)?)
    }

    fn open(&self, name: &str) -> Result<Recorded<'_>> {
        Ok(Recorded::open(&self.dirs, self.dirs.find_sandbox(Some(name))?))
    }

    fn with_index<T>(&self, run: &Recorded<'_>, read: impl FnOnce(&Index) -> T) -> Result<T> {
        let (mut latest, path) = (lock(&self.index), audit::path(&self.dirs, &run.id));
        let known = latest.take().filter(|(id, _)| *id == run.id).map(|(_, index)| index);
        let (_, index) = latest.insert((run.id.clone(), known.map_or_else(|| Index::open(&path), Ok)?));
        index.update(&path)?;
        Ok(read(index))
    }
}

impl Source for Records {
    fn runs(&self, page: usize) -> Result<Page<Run>> {
        let ids = Vec::from_iter(self.dirs.sandboxes()?.into_iter().rev());
        Ok(Page::of(&ids, page, RUNS_ON_A_PAGE, |id| run::describe(&self.dirs, id)))
    }

    fn run(&self, run: &str) -> Result<Run> {
        Ok(run::describe(&self.dirs, &self.dirs.find_sandbox(Some(run))?))
    }

    fn timeline(&self, run: &str, page: Option<usize>) -> Result<Timeline> {
        let run = self.open(run)?;
        self.with_index(&run, |index| run.timeline(index, page))
    }

    fn diff(&self, run: &str, step: Option<u32>, page: usize) -> Result<Diff> {
        changes::diff(&self.open(run)?, step, Extent::Page(page))
    }

    fn tree(&self, run: &str, step: Option<u32>) -> Result<Tree> {
        self.open(run)?.tree(step)
    }

    fn search(&self, run: &str, text: &str) -> Result<Found> {
        self.open(run)?.search(text)
    }

    fn plan(&self, run: &str, undo: &Undo) -> Result<String> {
        revert::plan(&self.dirs.find_sandbox(Some(run))?, undo)
    }

    fn undo(&self, run: &str, undo: &Undo) -> Result<Reverted> {
        revert::carry_out(&self.dirs, &self.dirs.find_sandbox(Some(run))?, undo)
    }

    fn holds(&self) -> Result<Vec<Hold>> {
        holds::list(&self.dirs)
    }

    fn answer(&self, hold: &str, choice: Choice) -> Result<()> {
        holds::answer(&self.dirs, hold, choice)
    }
}

/// A line of a page is at most so many bytes.
fn cut(mut line: String) -> String {
    const LIMIT: usize = 1000;
    if line.len() > LIMIT {
        line.truncate(line.floor_char_boundary(LIMIT));
        line.push('…');
    }
    line
}
