//! From a call to the one who decides it.

use std::{ops::ControlFlow, path::Path, sync::Arc};

use anyhow::Result;

use super::{
    Supervisor,
    case::{Case, Finding, Ruled},
    images,
    options::Mode,
};
use crate::{
    action::{Action, Decider, Lineage, Outcome, Program, Tier},
    assess::Assessment,
    call::{Call, CallId, Marks, Permit, Request, Verdict},
    script::{Code, Inspection},
    undo::Change,
};

impl Supervisor {
    pub(super) fn on_call(&mut self, request: Request) -> Result<()> {
        let mut lineage: Lineage = self.images.lineage(request.actor.image);
        if let Call::Exec(exec) = &request.call {
            let program: Program = images::program(request.actor.pid, exec);
            lineage.0.push(Arc::new(Program { opaque: self.scripts.is_opaque(exec), ..program }));
        }
        if self.hooks.admit(&request.call, &lineage) {
            self.gate.answer(request.id, Verdict::Allow(Permit::default()));
            return Ok(());
        }
        let Some(request) = self.admit(request, &lineage) else { return Ok(()) };
        let call: CallId = request.id;
        match self.open_case(request, lineage) {
            ControlFlow::Continue(case) => self.decide(case),
            ControlFlow::Break(verdict) => {
                self.gate.answer(call, verdict);
                Ok(())
            }
        }
    }

    /// Breaks with the verdict if the call needs no decision and leaves no record.
    fn open_case(&mut self, request: Request, lineage: Lineage) -> ControlFlow<Verdict, Case> {
        let assessment: Assessment = self.assessor.assess(&request, &lineage, &|file| self.gate.is_own(file));
        let (mut actions, changes, permit): (Vec<Action>, Vec<Change>, Permit) = match assessment {
            Assessment::Actions { actions, changes, permit } => (actions, changes, permit),
            Assessment::Routine(permit) => (Vec::new(), Vec::new(), permit),
            Assessment::Refuse(errno) => return ControlFlow::Break(Verdict::Refuse(errno)),
            Assessment::Again => return ControlFlow::Break(Verdict::Again),
        };
        let code: Option<Code> = match self.scripts.inspect(&request, &lineage) {
            Inspection::Code(code) => Some(code),
            Inspection::NotCode => None,
            Inspection::Refuse(errno) => return ControlFlow::Break(Verdict::Refuse(errno)),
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
        ControlFlow::Continue(case)
    }

    pub(super) fn decide(&mut self, mut case: Case) -> Result<()> {
        if let Some(finding) = self.settle(&case)? {
            let is_new_denial: bool = finding.outcome == Outcome::Denied && !finding.is_echo;
            return if is_new_denial { self.answer(case, finding) } else { self.conclude(case, finding) };
        }
        self.gate.park(case.id());
        // A process with other calls waiting is not going from one file to the next.
        let is_alone = || self.calls(|other| other.case.request.actor.pid == case.request.actor.pid).is_empty();
        let last: Option<&Path> = self.intents.last_deletion(&case).filter(|_| is_alone());
        case.loss = self.assessor.loss(&case.main().action, &case.lineage, last, &|file| self.gate.is_own(file));
        self.hold(case)
    }

    /// The finding, if it takes neither a model nor a person.
    pub(super) fn settle(&mut self, case: &Case) -> Result<Option<Finding>> {
        let tier: Tier = case.tier();
        let earlier: Option<Finding> = self.intents.settle(case);
        Ok(if tier == Tier::Deny {
            earlier.filter(|finding| finding.by == Decider::Policy).or(Some(Finding::denied(Decider::Policy)))
        } else if earlier.is_some() {
            earlier
        } else if tier < Tier::Judge {
            Some(Finding::allowed(Decider::Policy))
        } else if self.options.mode == Mode::Unsupervised {
            Some(Finding::allowed(Decider::Mode))
        } else if self.is_granted(case)? {
            Some(Finding::allowed(Decider::Grant))
        } else {
            self.options.dry_run.then(|| Finding::allowed(Decider::Mode))
        })
    }

    fn is_granted(&mut self, case: &Case) -> Result<bool> {
        let Some(needed) = case.terms() else { return Ok(false) };
        for terms in needed {
            match self.grants.cover(&terms) {
                Ok(true) => {}
                Ok(false) => return Ok(false),
                Err(error) => return self.note(format!("{error:#}")).map(|()| false),
            }
        }
        Ok(true)
    }
}
