//! The work on a case that looks at files: what a call means, what it would lose, and saving that for undo. Any thread
//! may do it.

use std::{
    net::SocketAddr,
    os::{fd::BorrowedFd, unix::fs::MetadataExt},
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

use anyhow::Result;

use super::{
    case::{Case, Ruled},
    outside,
};
use crate::{
    action::{Action, Facts, Lineage, Target, Tier},
    assess::{Assessor, Contents, Loss, Plan, Versions},
    call::{Call, Marks, Object, Permit, Request, Shape, Verdict},
    gate::Tracker,
    net::Lookup,
    policy::Policy,
    script::{Code, Inspection},
    state::{Dirs, SandboxId},
    undo::{self, Observer, Recorder, Summary},
};

/// Hashing or copying a larger file takes longer than handing it to a worker.
const SMALL_FILE: u64 = 256 * 1024;

pub struct Triage {
    policy: Arc<Policy>,
    observer: Arc<UndoObserver>,
    recorder: Recorder,
    /// Whether a person could open a place outside.
    can_ask: bool,
}

/// What undo asks about files.
struct UndoObserver {
    assessor: Assessor,
    /// Set when the gate has started.
    tracker: OnceLock<Arc<dyn Tracker>>,
}

impl Observer for UndoObserver {
    fn is_own(&self, file: BorrowedFd<'_>) -> bool {
        self.tracker.get().is_some_and(|tracker| tracker.is_own(file))
    }

    fn is_undisturbed(&self, file: BorrowedFd<'_>) -> bool {
        self.tracker.get().is_some_and(|tracker| tracker.is_undisturbed(file))
    }

    fn is_disposable(&self, directory: &Path) -> bool {
        self.assessor.is_disposable(directory)
    }
}

/// Whether a call may take a walk, or the hash or the copy of a large file.
pub fn is_slow(call: &Call) -> bool {
    let is_large = |file: &Object| file.metadata.is_file() && file.metadata.len() > SMALL_FILE;
    match call {
        Call::Write { file } | Call::Append { file } | Call::Delete { file, .. } | Call::Link { source: file, .. } => {
            is_large(file)
        }
        Call::Rename { source, victim, .. } => {
            victim.iter().chain([source]).any(|it| it.metadata.is_dir() || is_large(it))
        }
        _ => false,
    }
}

impl Triage {
    pub fn new(policy: Arc<Policy>, assessor: Assessor, dirs: &Dirs, id: &SandboxId, can_ask: bool) -> Result<Self> {
        let limits = undo::Limits { size: policy.settings().undo_size, age: policy.settings().undo_age };
        let observer = Arc::new(UndoObserver { assessor, tracker: OnceLock::new() });
        let recorder = Recorder::start(dirs, id, limits, policy.agent_state().to_vec(), observer.clone())?;
        Ok(Self { policy, observer, recorder, can_ask })
    }

    /// Call it before the first case.
    pub fn attach(&self, tracker: Arc<dyn Tracker>) {
        let tracker = Arc::clone(self.observer.tracker.get_or_init(|| tracker));
        if tracker.sees_listens() {
            self.observer.assessor.note_that_gate_sees_listens();
        }
        self.observer.assessor.know_own_files(move |file| tracker.is_own(file));
    }

    /// The error is the verdict on a call that needs no decision and leaves no record.
    pub fn open_case(
        &self,
        request: Request,
        lineage: Lineage,
        inspect: impl FnOnce(&Request, &Lineage) -> Inspection,
    ) -> Result<Case, Verdict> {
        let is_own = |file: BorrowedFd<'_>| self.observer.is_own(file);
        let crossings = self.observer.assessor.crossings(&request.call).map_err(Verdict::Refuse)?;
        if crossings.is_empty() && matches!(request.call, Call::Outside(_)) {
            // It has been opened meanwhile.
            return Err(Verdict::Again);
        }
        let ruled =
            crossings.iter().map(|crossing| outside::rule(&self.policy, crossing.clone(), &lineage, self.can_ask));
        if let Some((ruled, blocked)) =
            ruled.filter(|(ruled, _)| ruled.is_held()).max_by_key(|(ruled, _)| ruled.ruling.tier)
        {
            let case = Case::new(request, lineage, vec![ruled], Vec::new(), Permit::default());
            return Ok(Case { blocked: Some(blocked), ..case });
        }
        let Plan { mut actions, changes, mut permit } = self.observer.assessor.plan(&request, &lineage, &is_own)?;
        if !crossings.is_empty() {
            // A rule lets this call out, and may not let the next.
            permit = Permit { forget: permit.forget, ..Permit::default() };
        }
        let is_outside = !crossings.is_empty();
        let code: Option<Code> = match inspect(&request, &lineage) {
            Inspection::Code(code) => Some(code),
            Inspection::NotCode => None,
            Inspection::Refuse(errno) => return Err(Verdict::Refuse(errno)),
        };
        actions.extend(code.iter().map(|code| code.action.clone()));
        let rule = |action: Action| Ruled { ruling: self.policy.decide(&action, &lineage), action };
        let actions: Vec<Ruled> =
            actions.into_iter().chain(crossings.into_iter().map(|it| it.action)).map(rule).collect();
        let mut case: Case = Case::new(request, lineage, actions, changes, permit);
        if let Some(code) = code {
            // A secret that is loaded must be seen each time if its reading could be held.
            let reads_freely: bool = case.actions.len() == 1 || case.permit.marks.contains(Marks::READ);
            case.permit.repeat = code.repeat && !is_outside && reads_freely && case.tier() < Tier::Judge;
            case.add_code(code);
        }
        // Whoever is asked should know at once that a yes could not be taken back, and it must not be a model.
        if case.tier() == Tier::Judge
            && let Err(error) = self.recorder.foresee(&case.changes)
        {
            case.mark_unsaveable(format!("{error:#}"));
        }
        Ok(case)
    }

    pub fn open(&self, unit: &Path, writes: bool) {
        self.observer.assessor.open(unit, writes);
    }

    /// It may walk a tree. `last` is what the same process asked to delete a moment ago.
    pub fn loss(&self, case: &Case, last: Option<&Path>) -> Option<Loss> {
        self.observer.assessor.loss(&case.main().action, &case.lineage, last, &|file| self.observer.is_own(file))
    }

    pub fn is_only_tried(&self, case: &Case) -> bool {
        case.tier() == Tier::Deny && case.held().all(|ruled| self.policy.is_only_tried(&ruled.action, &case.lineage))
    }

    /// How a held open would be ruled were its bytes known, if it would then pass.
    pub fn if_known(&self, case: &Case) -> Option<Vec<Ruled>> {
        let can_be_staged = match &case.request.call {
            Call::Create { shape, .. } => *shape == Shape::File,
            Call::Write { file } => file.metadata.nlink() == 1,
            _ => false,
        };
        let rule = |Ruled { action, .. }: &Ruled| {
            let action = Action { facts: action.facts | Facts::KNOWN, ..action.clone() };
            Some(Ruled { ruling: self.policy.decide(&action, &case.lineage), action }).filter(|it| !it.is_held())
        };
        (can_be_staged && case.blocked.is_none() && case.unsaveable.is_none())
            .then(|| case.actions.iter().map(rule).collect())?
    }

    /// What the user already has at the path of a case. It may be slow.
    pub fn versions(&self, case: &Case) -> Result<Versions> {
        case.main().action.target.path().map_or(Ok(Versions::default()), |path| self.observer.assessor.versions(path))
    }

    pub fn is_among(&self, file: &Object, contents: &Contents, versions: &Versions) -> bool {
        self.observer.assessor.is_among(file, contents, versions)
    }

    pub fn displaced(&self, path: &Path) -> Option<Contents> {
        self.observer.assessor.displaced(path)
    }

    /// Has undo count a staged file as the sandbox's work, once it has this name.
    pub fn expect(&self, path: &Path, file: &Object) {
        self.recorder.expect(path, file);
    }

    /// Readies an allowed call for its release. The saving is done now and not when the call stopped, since the file may
    /// have changed while it waited.
    pub fn commit(&self, case: &Case) -> Result<()> {
        match (case.changes.as_slice(), &case.unsaveable) {
            ([], _) => {}
            (changes, None) => self.recorder.record(changes)?,
            (changes, Some(_)) => self.recorder.record_partly(changes),
        }
        let actions: Vec<Action> = case.actions.iter().map(|ruled| ruled.action.clone()).collect();
        self.observer.assessor.allowed(&case.request, &case.lineage, &actions);
        Ok(())
    }

    /// A call with no action, such as libc's probe of a placeholder, has had no verdict on the name.
    pub fn lookup(&self, case: &Case) -> Option<Lookup> {
        let lookup = self.observer.assessor.lookup(&case.request, &case.lineage);
        lookup.filter(|_| !case.is_resolved && !case.actions.is_empty())
    }

    pub fn names_of(&self, given: SocketAddr) -> Vec<Target> {
        self.observer.assessor.names_of(given)
    }

    pub fn opened(&self, given: SocketAddr) -> Option<syshold_proxy::Names> {
        self.observer.assessor.opened(given)
    }

    pub fn history(&self) -> Facts {
        self.observer.assessor.history()
    }

    pub fn begin_step(&self, command: String) {
        self.observer.assessor.begin_step();
        self.recorder.begin_step(command);
    }

    /// Saves what the sandbox has made of the files that it changed. It may be slow.
    pub fn checkpoint(&self) -> Result<()> {
        self.recorder.checkpoint()
    }

    /// The same in the middle of a step, for the edits that are finished. Says whether there may be more.
    pub fn note_versions(&self) -> Result<bool> {
        self.recorder.note_versions()
    }

    /// Returns the paths that were put back.
    pub fn after_undo(&self) -> Result<Vec<PathBuf>> {
        self.observer.assessor.look_again();
        self.recorder.after_undo()
    }

    pub fn take_notes(&self) -> Vec<String> {
        self.observer.assessor.take_notes()
    }

    pub fn finish(&self) -> Result<Summary> {
        self.recorder.end()
    }
}
