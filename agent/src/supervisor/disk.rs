//! Hands walks, hashes and copies to workers, and knows when none is under way.

use std::{
    collections::HashMap,
    mem,
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;

use super::{
    Message,
    case::{Case, Finding},
    triage::Triage,
    workers::Workers,
};
use crate::{
    action::Lineage,
    assess::Versions,
    call::{CallId, Request, Verdict},
    script::Inspection,
};

/// A merge needs the sandbox's own version of a file, from before anybody else edits it. It is taken this soon.
const VERSION_DELAY: Duration = Duration::from_millis(100);
/// Looking for such versions takes at most this share of the time.
const VERSION_SHARE: u32 = 20;

pub enum Done {
    Opened(CallId, Result<Case, Verdict>),
    /// The case now knows what else its caller is about to delete.
    Surveyed(Case),
    /// With what the user already has at its path.
    Searched(Case, Result<Versions>),
    Committed(Case, Finding, Result<()>),
    Checkpoint(Result<()>),
    /// With the time after which to look again, if edits may still be going on.
    Versions(Result<Option<Instant>>),
}

pub struct Disk {
    triage: Arc<Triage>,
    workers: Workers,
    jobs: usize,
    /// The processes for which a loss is being surveyed, with their later cases. One answer may settle those too.
    surveys: HashMap<u32, Vec<Case>>,
    checkpoint: Checkpoint,
    versions_due: Option<Instant>,
}

/// One runs at a time, and serves all the steps that ended before it began.
#[derive(Clone, Copy, PartialEq)]
enum Checkpoint {
    Idle,
    Running,
    RunningAndDue,
}

impl Disk {
    pub fn new(triage: Arc<Triage>, workers: Workers) -> Self {
        Self { triage, workers, jobs: 0, surveys: HashMap::new(), checkpoint: Checkpoint::Idle, versions_due: None }
    }

    pub fn is_idle(&self) -> bool {
        self.jobs == 0
    }

    /// A checkpoint lists directories under the recorder's lock, so that even a small save may have to wait.
    pub fn is_checkpointing(&self) -> bool {
        self.checkpoint != Checkpoint::Idle
    }

    pub fn note_change(&mut self) {
        self.versions_due.get_or_insert(Instant::now() + VERSION_DELAY);
    }

    pub fn tick(&mut self) {
        if !self.is_idle() || self.versions_due.take_if(|due| *due <= Instant::now()).is_none() {
            return;
        }
        self.run(|triage| {
            let start = Instant::now();
            let again = || Instant::now() + VERSION_DELAY.max(start.elapsed() * VERSION_SHARE);
            Done::Versions(triage.note_versions().map(|has_more| has_more.then(again)))
        })
    }

    /// For a call that loads no code.
    pub fn open_case(&mut self, request: Request, lineage: Lineage) {
        self.run(move |triage| Done::Opened(request.id, triage.open_case(request, lineage, |_, _| Inspection::NotCode)))
    }

    pub fn survey(&mut self, mut case: Case, last: Option<PathBuf>) {
        if let Some(later) = self.surveys.get_mut(&case.request.actor.pid) {
            later.push(case);
            return;
        }
        self.surveys.insert(case.request.actor.pid, Vec::new());
        self.run(move |triage| {
            case.loss = triage.loss(&case, last.as_deref());
            Done::Surveyed(case)
        })
    }

    /// The cases that have waited for this one's survey.
    pub fn behind(&mut self, case: &Case) -> Vec<Case> {
        self.surveys.remove(&case.request.actor.pid).unwrap_or_default()
    }

    pub fn search_versions(&mut self, case: Case) {
        self.run(move |triage| {
            let versions = triage.versions(&case);
            Done::Searched(case, versions)
        })
    }

    pub fn commit(&mut self, case: Case, finding: Finding) {
        self.run(move |triage| {
            let saved = triage.commit(&case);
            Done::Committed(case, finding, saved)
        })
    }

    pub fn checkpoint(&mut self) {
        if mem::replace(&mut self.checkpoint, Checkpoint::RunningAndDue) != Checkpoint::Idle {
            return;
        }
        self.checkpoint = Checkpoint::Running;
        self.run(|triage| Done::Checkpoint(triage.checkpoint()))
    }

    /// Call it for each [`Done`] that arrives.
    pub fn settle(&mut self, done: &Done) {
        self.jobs -= 1;
        if let Done::Versions(Ok(Some(again))) = done {
            self.versions_due = Some(*again);
        }
        let is_due = matches!(done, Done::Checkpoint(_))
            && mem::replace(&mut self.checkpoint, Checkpoint::Idle) == Checkpoint::RunningAndDue;
        if is_due {
            self.checkpoint();
        }
    }

    fn run(&mut self, job: impl FnOnce(&Triage) -> Done + Send + 'static) {
        let triage = Arc::clone(&self.triage);
        self.jobs += 1;
        self.workers.run_somehow("disk", move || Message::Done(Box::new(job(&triage))));
    }
}
