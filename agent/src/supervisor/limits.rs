//! What happens at a limit: the sandbox pauses for a person, or stops if there is none.

use std::time::Duration;

use anyhow::Result;

use super::{
    budgets::{Budgets, Resource},
    case::{Case, Ruled},
    images,
    reporter::{Question, Reporter},
    spend::Spend,
};
use crate::{
    action::{Action, Facts, Kind, Lineage, Ruling, Target, Tier},
    call::{Call, CallId, Exec, Request, Usage},
    hook,
    policy::AgentBudget,
};

pub struct Limits {
    budgets: Budgets,
    pause: Option<Pause>,
    /// The limit that has ended the run.
    final_limit: Option<String>,
    /// A tool call has been counted as a step, so the command that carries it out is not.
    is_step_paid: bool,
    spend: Spend,
}

/// While a person is asked for more, every call that reaches the supervisor waits.
struct Pause {
    question: Question,
    resource: Resource,
    backlog: Backlog,
}

#[derive(Default)]
pub struct Backlog {
    /// Calls that have not been looked at.
    pub queued: Vec<Request>,
    /// Calls that will fail, once their callers may go on.
    pub refused: Vec<CallId>,
}

/// The exec, if the call counts as a step. That of a `#!` line's interpreter is the same step again.
fn step<'a>(request: &'a Request, lineage: &Lineage) -> Option<&'a Exec> {
    let Call::Exec(exec) = &request.call else { return None };
    (exec.interpreter.is_none() && images::is_step(lineage) && !hook::is_hook(&exec.argv)).then_some(exec)
}

impl Limits {
    pub fn new(budgets: Budgets, agent: AgentBudget) -> Self {
        Self { budgets, pause: None, final_limit: None, is_step_paid: false, spend: Spend::new(agent) }
    }

    pub fn final_limit(&self) -> Option<&str> {
        self.final_limit.as_deref()
    }

    /// Whether calls must wait.
    pub fn is_halted(&self) -> bool {
        self.pause.is_some() || self.final_limit.is_some()
    }

    pub fn question(&self) -> Option<&Question> {
        self.pause.as_ref().map(|pause| &pause.question)
    }

    pub fn spend(&mut self, resource: Resource, amount: f64, reporter: &mut Reporter) -> Result<()> {
        if !self.budgets.is_limited(resource) {
            return Ok(());
        }
        let warning: Option<String> = self.budgets.spend(resource, amount);
        reporter.show_budgets(self.budgets.status());
        warning.map_or(Ok(()), |warning| reporter.note(warning))
    }

    pub fn count_usage(&mut self, usage: &Usage, reporter: &mut Reporter) -> Result<()> {
        let (usd, note) = self.spend.add(usage);
        note.map_or(Ok(()), |note| reporter.note(note))?;
        self.spend(Resource::AgentTokens, usage.total() as f64, reporter)?;
        self.spend(Resource::AgentUsd, usd, reporter)
    }

    /// For the closing summary.
    pub fn spent(&self) -> Option<String> {
        self.spend.summary()
    }

    /// Time never pauses: it is the limit that ends a run which nobody is watching.
    pub fn count_time(&mut self, elapsed: Duration, reporter: &mut Reporter) -> Result<()> {
        self.spend(Resource::Time, elapsed.as_secs_f64(), reporter)?;
        if self.budgets.is_spent(Resource::Time) {
            self.stop_at(Resource::Time);
        }
        Ok(())
    }

    /// Follows a call that has been released.
    pub fn count_step(&mut self, case: &Case, reporter: &mut Reporter) -> Result<()> {
        let is_due = step(&case.request, &case.lineage).is_some() && !std::mem::take(&mut self.is_step_paid);
        if is_due { self.spend(Resource::Steps, 1.0, reporter) } else { Ok(()) }
    }

    /// An agent that keeps one shell open starts no command of its own, so its tool calls are its steps.
    pub fn count_tool_call(&mut self, lineage: &Lineage, reporter: &mut Reporter) -> Result<()> {
        if self.budgets.is_spent(Resource::Steps) {
            let agent = lineage.0.first().map(|first| first.exe.clone()).unwrap_or_default();
            self.reach(Resource::Steps, exec_of(Target::Path(agent)), lineage, reporter);
        }
        self.is_step_paid = true;
        self.spend(Resource::Steps, 1.0, reporter)
    }

    pub fn end_tool_call(&mut self) {
        self.is_step_paid = false;
    }

    /// Gives a call back unless it has to wait for more of a limit.
    pub fn admit(&mut self, request: Request, lineage: &Lineage, reporter: &Reporter) -> Option<Request> {
        let is_spent: bool = self.budgets.is_spent(Resource::Steps) && !self.is_step_paid;
        if let Some(exec) = step(&request, lineage).filter(|_| is_spent) {
            self.reach(Resource::Steps, exec_of(Target::Path(exec.path.clone())), lineage, reporter);
        }
        if let Call::Proxied(proxied) = &request.call
            && let Some(action) = proxied.actions.iter().find(|action| action.facts.contains(Facts::METERED))
            && let Some(spent) =
                [Resource::AgentTokens, Resource::AgentUsd].into_iter().find(|it| self.budgets.is_spent(*it))
        {
            self.reach(spent, action.clone(), lineage, reporter);
        }
        if !self.is_halted() {
            return Some(request);
        }
        self.pause.as_mut()?.backlog.queued.push(request);
        None
    }

    /// Whether a denied call may fail now. The one that reaches the limit waits, so that its caller gets no further try.
    pub fn admit_refusal(&mut self, case: &Case, reporter: &Reporter) -> bool {
        let is_spent = self.budgets.is_spent(Resource::Denials);
        if is_spent {
            self.reach(Resource::Denials, case.main().action.clone(), &case.lineage, reporter);
            self.pause.iter_mut().for_each(|pause| pause.backlog.refused.push(case.id()));
        }
        !is_spent
    }

    /// Returns what has waited, if the sandbox goes on.
    pub fn end_pause(&mut self, may_go_on: bool, reporter: &mut Reporter) -> Result<Option<Backlog>> {
        let Some(Pause { question, resource, backlog }) = self.pause.take() else { return Ok(None) };
        reporter.withdraw(&question);
        if !may_go_on {
            self.stop_at(resource);
            return Ok(None);
        }
        self.budgets.extend(resource);
        reporter.show_budgets(self.budgets.status());
        reporter.note(format!("a person has raised {}", self.budgets.name(resource)))?;
        Ok(Some(backlog))
    }

    fn reach(&mut self, resource: Resource, action: Action, lineage: &Lineage, reporter: &Reporter) {
        if !reporter.is_attended() {
            self.stop_at(resource);
        } else if self.pause.is_none() {
            let reason: String = format!("the sandbox has reached {}", self.budgets.name(resource));
            let ruling: Ruling = Ruling { tier: Tier::Ask, rule: format!("limit-{resource}"), reason };
            let mut details: Vec<String> = vec!["yes lets it go on for as much again; no stops it".into()];
            details.extend((resource == Resource::Denials).then(|| "this call stays denied either way".into()));
            let question: Question = reporter.post(&Ruled { action, ruling }, lineage, details, None);
            self.pause = Some(Pause { question, resource, backlog: Backlog::default() });
        }
    }

    fn stop_at(&mut self, resource: Resource) {
        self.final_limit.get_or_insert(self.budgets.name(resource));
    }
}

fn exec_of(target: Target) -> Action {
    Action { kind: Kind::Exec, target, facts: Facts::empty() }
}
