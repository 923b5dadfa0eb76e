//! An undo is a run of its own, with a log and a journal, so that it can be undone in turn.

use std::{cmp::Reverse, collections::HashSet, ffi::OsString, iter};

use anyhow::{Result, bail};

use super::{
    Plan, Progress, Report, Scope, Step, Timeline,
    journal::{self, Writer},
    restore::{self, Restorer},
    store::{self, Store},
    undos::{self, Undo},
};
use crate::{
    audit::{self, End, Log, Record, Start},
    state::SandboxId,
};

/// What an undo needs on a disk besides the content that it writes.
const HEADROOM: u64 = 64 * 1024;

/// An undo that has been carried out.
pub(crate) struct Reversal {
    /// None if the disk was too full to record it.
    pub id: Option<SandboxId>,
    pub report: Report,
    /// How many files it removed or replaced without a copy, for lack of room.
    pub unsaved: usize,
}

impl Plan {
    /// This plan was made from `timeline` and `scope`. If the run goes on, its sandbox has been paused since.
    pub(crate) fn carry_out(&self, timeline: &Timeline, scope: Scope<'_>, progress: &Progress) -> Result<Reversal> {
        if let Some(other) = &timeline.running_undo {
            bail!("undo {other} of the same run is under way");
        }
        let mut steps: Vec<&Step> = self.steps.iter().filter(|step| step.is_active()).collect();
        let sacrificed = make_room(&mut steps);
        let store = Store::open(&timeline.dirs)?;
        let _no_collection = store.lock_shared()?;
        let (record, journal) = match begin(timeline, scope) {
            Ok((id, log, journal)) => (Some((id, log)), Some(journal)),
            Err(error) if scope.force && store::is_disk_full(&error) => (None, None),
            Err(error) if store::is_disk_full(&error) => {
                return Err(error.context("--force would go on without a record"));
            }
            Err(error) => return Err(error),
        };
        let mut restorer = Restorer::new(&store, journal, scope.force);
        let mut report = restorer.apply(&steps, progress);
        report.done += sacrificed;
        let occupied = self.steps.iter().filter(|step| step.is_occupied() && step.git_dir().is_none());
        report.occupied = occupied.map(|step| step.path.clone()).collect();

        let Some((id, mut log)) = record else {
            return Ok(Reversal { id: None, report, unsaved: sacrificed + restorer.unsaved });
        };
        let status = u8::from(!(self.is_whole() && report.failures.is_empty()));
        let notes = report.failures.iter().cloned().map(|message| Record::Note { message });
        let logged = notes.chain([Record::End(End { status })]).try_for_each(|record| log.append(record));
        report.failures.extend(logged.and_then(|()| log.flush()).err().map(|error| format!("{error:#}")));
        Ok(Reversal { id: Some(id), report, unsaved: sacrificed + restorer.unsaved })
    }
}

/// On a full disk, removes files that the run created, the largest first, until the rest can be done. Says how many.
fn make_room(steps: &mut Vec<&Step>) -> usize {
    let size = |step: &Step| step.fate.now.file().map_or(0, |file| file.size);
    let is_creation = |step: &Step| !step.fate.goal.state.exists() && step.caveat.is_none() && size(step) > 0;
    let written = steps.iter().filter(|step| !is_creation(step) && !step.fate.goal.state.matches(&step.fate.now));
    let needed =
        written.map(|step| step.fate.goal.state.file().map_or(0, |goal| goal.size)).fold(HEADROOM, u64::saturating_add);
    let mut creations: Vec<&Step> = steps.iter().copied().filter(|step| is_creation(step)).collect();
    creations.sort_by_key(|step| Reverse(size(step)));
    let mut removed = HashSet::new();
    for step in creations {
        // Only the disk that a file is on gains by its removal.
        if step.fate.now.file().is_some_and(|file| file.shared.is_none())
            && store::free_space(&step.path) < needed
            && restore::sacrifice(step).is_ok()
        {
            removed.insert(step.node);
        }
    }
    steps.retain(|step| !removed.contains(&step.node));
    removed.len()
}

/// Makes the undo's own run, and enters it with each run whose files it changes.
fn begin(timeline: &Timeline, scope: Scope<'_>) -> Result<(SandboxId, Log, Writer)> {
    let Timeline { dirs, id: run, .. } = timeline;
    // Once this undo has moved things, the disk no longer shows what came of those renames.
    for (id, line) in &timeline.findings {
        journal::add_line(&journal::path(dirs, id), line)?;
    }
    let step = (scope.from > 0).then(|| format!("--to={}", scope.from));
    let words = ["syshold", "undo", run.as_str()].into_iter().map(str::to_owned).chain(step).map(OsString::from);
    let argv = words.chain(scope.only.iter().map(OsString::from)).collect();
    let workspace = audit::start(dirs, run).unwrap_or_default().workspace;
    let undoes: Vec<SandboxId> = iter::once(run).chain(&timeline.undoes).cloned().collect();

    let id = dirs.create_sandbox()?;
    let record = || -> Result<(Log, Writer)> {
        let mut log = Log::create(dirs, &id)?;
        log.append(Record::Start(Start { argv, workspace, ..Start::default() }))?;
        log.flush()?;
        let writer = Writer::create(dirs, &id, Vec::new(), undoes.clone())?;
        for (run, path) in undoes.iter().map(|run| (run, journal::path(dirs, run))).filter(|(_, path)| path.exists()) {
            let undo = Undo { id: id.clone(), offset: path.metadata()?.len(), live: audit::is_being_written(&path)? };
            journal::add_line(&undos::path(dirs, run), &undo)?;
        }
        Ok((log, writer))
    };
    let (log, writer) = record().inspect_err(|_| dirs.discard_sandbox(&id))?;
    Ok((id, log, writer))
}
