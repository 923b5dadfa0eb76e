//! What happens at a limit: the sandbox pauses for a person, or stops if there is none.

use std::time::Duration;

use anyhow::Result;

use super::{
    Ending, Supervisor,
    budgets::Resource,
    case::{Case, Ruled},
    conclude::REFUSAL,
    images,
    options::OnHold,
    waiting::Question,
};
use crate::{
    action::{Action, Facts, Kind, Lineage, Ruling, Target, Tier},
    call::{Call, CallId, Exec, Request, Verdict},
    hook,
};

/// While a person is asked for more, every call that reaches the supervisor waits.
pub struct Pause {
    pub question: Question,
    resource: Resource,
    /// Calls that have not been looked at.
    queued: Vec<Request>,
    /// Calls that will fail, once their callers may go on.
    refused: Vec<CallId>,
}

/// The exec, if the call counts as a step. That of a `#!` line's interpreter is the same step again.
pub fn step<'a>(request: &'a Request, lineage: &Lineage) -> Option<&'a Exec> {
    let Call::Exec(exec) = &request.call else { return None };
    (exec.interpreter.is_none() && images::is_step(lineage) && !hook::is_hook(&exec.argv)).then_some(exec)
}

impl Supervisor {
    pub(super) fn spend(&mut self, resource: Resource, amount: f64) -> Result<()> {
        if !self.budgets.is_limited(resource) {
            return Ok(());
        }
        let warning: Option<String> = self.budgets.spend(resource, amount);
        self.desk.update(|status| status.budgets = self.budgets.status());
        warning.map_or(Ok(()), |warning| self.note(warning))
    }

    /// Time never pauses: it is the limit that ends a run which nobody is watching.
    pub(super) fn count_time(&mut self, elapsed: Duration) -> Result<()> {
        self.spend(Resource::Time, elapsed.as_secs_f64())?;
        if self.budgets.is_spent(Resource::Time) {
            self.stop_at(Resource::Time);
        }
        Ok(())
    }

    /// Gives a call back unless it has to wait for more of a limit.
    pub(super) fn admit(&mut self, request: Request, lineage: &Lineage) -> Option<Request> {
        let is_spent: bool = self.budgets.is_spent(Resource::Steps) && !self.hooks.is_step_paid();
        if let Some(exec) = step(&request, lineage).filter(|_| is_spent) {
            let step: Action =
                Action { kind: Kind::Exec, target: Target::Path(exec.path.clone()), facts: Facts::empty() };
            self.reach(Resource::Steps, step, lineage);
        }
        if self.pause.is_none() && self.ending.is_none() {
            return Some(request);
        }
        self.gate.park(request.id);
        self.pause.as_mut()?.queued.push(request);
        None
    }

    /// Fails a denied call. The one that reaches the limit is kept waiting, so that its caller gets no further try.
    pub(super) fn refuse(&mut self, case: &Case) {
        if self.budgets.is_spent(Resource::Denials) {
            self.reach(Resource::Denials, case.main().action.clone(), &case.lineage);
            self.gate.park(case.id());
            self.pause.iter_mut().for_each(|pause| pause.refused.push(case.id()));
        } else {
            self.gate.answer(case.id(), Verdict::Refuse(REFUSAL));
        }
    }

    pub(super) fn reach(&mut self, resource: Resource, action: Action, lineage: &Lineage) {
        if self.on_hold == OnHold::Deny {
            self.stop_at(resource);
        } else if self.pause.is_none() {
            let reason: String = format!("the sandbox has reached {}", self.budgets.name(resource));
            let ruling: Ruling = Ruling { tier: Tier::Ask, rule: format!("limit-{resource}"), reason };
            let mut details: Vec<String> = vec!["yes lets it go on for as much again; no stops it".into()];
            details.extend((resource == Resource::Denials).then(|| "this call stays denied either way".into()));
            let question: Question = self.post(&Ruled { action, ruling }, lineage, details);
            self.pause = Some(Pause { question, resource, queued: Vec::new(), refused: Vec::new() });
        }
    }

    pub(super) fn end_pause(&mut self, may_go_on: bool) -> Result<()> {
        let Some(Pause { question, resource, queued, refused }) = self.pause.take() else { return Ok(()) };
        self.desk.withdraw(question.id);
        if !may_go_on {
            self.stop_at(resource);
            return Ok(());
        }
        self.budgets.extend(resource);
        self.desk.update(|status| status.budgets = self.budgets.status());
        self.note(format!("a person has raised {}", self.budgets.name(resource)))?;
        self.hooks.resume();
        refused.into_iter().for_each(|call| self.gate.answer(call, Verdict::Refuse(REFUSAL)));
        queued.into_iter().try_for_each(|request| self.on_call(request))
    }

    fn stop_at(&mut self, resource: Resource) {
        self.ending.get_or_insert(Ending::Limit(self.budgets.name(resource)));
    }
}
