//! The work on a case that looks at files: what a call means, what it would lose, and saving that for undo.

use std::{path::Path, sync::Arc};

use anyhow::Result;

use super::case::{Case, Ruled};
use crate::{
    action::{Action, Lineage, Tier},
    assess::{Assessor, IsOwn, Loss, Plan},
    call::{Marks, Request, Verdict},
    net::Lookup,
    policy::Policy,
    script::{Code, Inspection},
    undo::{Recorder, Summary, Witness},
};

pub struct Triage {
    policy: Arc<Policy>,
    assessor: Assessor,
    recorder: Recorder,
}

impl Triage {
    pub fn new(policy: Arc<Policy>, assessor: Assessor, recorder: Recorder) -> Self {
        Self { policy, assessor, recorder }
    }

    /// The error is the verdict on a call that needs no decision and leaves no record.
    pub fn open_case(
        &mut self,
        request: Request,
        lineage: Lineage,
        is_own: IsOwn<'_>,
        inspect: impl FnOnce(&Request, &Lineage) -> Inspection,
    ) -> Result<Case, Verdict> {
        let Plan { mut actions, changes, permit } = self.assessor.plan(&request, &lineage, is_own)?;
        let code: Option<Code> = match inspect(&request, &lineage) {
            Inspection::Code(code) => Some(code),
            Inspection::NotCode => None,
            Inspection::Refuse(errno) => return Err(Verdict::Refuse(errno)),
        };
        actions.extend(code.iter().map(|code| code.action.clone()));
        let rule = |action: Action| Ruled { ruling: self.policy.decide(&action, &lineage), action };
        let actions: Vec<Ruled> = actions.into_iter().map(rule).collect();
        let mut case: Case = Case::new(request, lineage, actions, changes, permit);
        if let Some(code) = code {
            // A secret that is loaded must be seen each time if its reading could be held.
            let reads_freely: bool = case.actions.len() == 1 || case.permit.marks.contains(Marks::READ);
            case.permit.repeat = code.repeat && reads_freely && case.tier() < Tier::Judge;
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

    /// `last` is what the same process asked to delete a moment ago.
    pub fn loss(&self, case: &Case, last: Option<&Path>, is_own: IsOwn<'_>) -> Option<Loss> {
        self.assessor.loss(&case.main().action, &case.lineage, last, is_own)
    }

    /// Readies an allowed call for its release. The saving is done now and not when the call stopped, since the file may
    /// have changed while it waited.
    pub fn commit(&mut self, case: &Case, is_own: IsOwn<'_>) -> Result<()> {
        let mut witness = Witness { is_own, is_disposable: &mut |directory| self.assessor.is_disposable(directory) };
        match (case.changes.as_slice(), &case.unsaveable) {
            ([], _) => {}
            (changes, None) => self.recorder.save(changes, &mut witness)?,
            (changes, Some(_)) => self.recorder.save_partly(changes, &mut witness),
        }
        let actions: Vec<Action> = case.actions.iter().map(|ruled| ruled.action.clone()).collect();
        self.assessor.allowed(&case.request, &case.lineage, &actions);
        Ok(())
    }

    /// A call with no action, such as libc's probe of a placeholder, has had no verdict on the name.
    pub fn lookup(&self, case: &Case) -> Option<Lookup> {
        self.assessor.lookup(&case.request, &case.lineage).filter(|_| !case.is_resolved && !case.actions.is_empty())
    }

    pub fn take_notes(&self) -> Vec<String> {
        self.assessor.take_notes()
    }

    pub fn finish(self, is_own: IsOwn<'_>) -> Result<Summary> {
        let is_disposable = &mut |directory: &Path| self.assessor.is_disposable(directory);
        self.recorder.finish(&mut Witness { is_own, is_disposable })
    }
}
