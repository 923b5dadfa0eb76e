//! Gets each case its finding: from a precedent, a model or a person. A case that waits has one deadline and one answer.

use std::{
    collections::{BTreeMap, VecDeque},
    path::PathBuf,
    sync::Arc,
};

use anyhow::Result;

use super::{
    case::{Case, Finding},
    judging::Judging,
    offer::Offer,
    precedents::Precedents,
    reporter::{Question, Reporter},
};
use crate::{
    action::{Decider, Judgement},
    audit::Claim,
    call::CallId,
    person::{Answer, HoldId, Scope},
    policy::Policy,
    script::Scripts,
    state::Dirs,
    text::Escaped,
};

/// Each keeps descriptors open. Past this many, a call that would wait is denied.
const MOST_WAITING: usize = 1024;

pub struct Arbiter {
    precedents: Precedents,
    judging: Judging,
    policy: Arc<Policy>,
    dirs: Dirs,
    /// How many more holds a person has approved in advance.
    approved_ahead: u32,
    waiting: BTreeMap<CallId, Waiting>,
    /// For the event loop to carry out, oldest first.
    decided: VecDeque<(Case, Finding)>,
}

struct Waiting {
    case: Case,
    /// With none, it waits for the model.
    question: Option<Question>,
}

impl Arbiter {
    pub fn new(precedents: Precedents, judging: Judging, policy: Arc<Policy>, dirs: Dirs) -> Self {
        Self {
            precedents,
            judging,
            policy,
            dirs,
            approved_ahead: 0,
            waiting: BTreeMap::new(),
            decided: VecDeque::new(),
        }
    }

    /// The finding, if it takes neither a model nor a person.
    pub fn settle(&mut self, case: &Case, reporter: &mut Reporter) -> Result<Option<Finding>> {
        self.precedents.settle(case, reporter)
    }

    /// What this caller was last asked about deleting. One with other calls waiting is not going from file to file.
    pub fn last_deletion(&self, case: &Case) -> Option<PathBuf> {
        let is_alone = self.waiting.values().all(|other| other.case.request.actor.pid != case.request.actor.pid);
        self.precedents.last_deletion(case).filter(|_| is_alone).map(PathBuf::from)
    }

    pub fn hold(&mut self, case: Case, reporter: &Reporter) {
        if self.waiting.len() >= MOST_WAITING {
            let finding = Finding::denied(Decider::Unattended).saying(format!("{MOST_WAITING} calls already wait"));
            self.decided.push_back((case, finding));
        } else if self.judging.covers(&case) {
            self.waiting.insert(case.id(), Waiting { case, question: None });
        } else {
            self.ask(case, reporter);
        }
    }

    pub fn begin_step(&mut self) {
        self.precedents.begin_step();
    }

    pub fn next_decided(&mut self) -> Option<(Case, Finding)> {
        self.decided.pop_front()
    }

    /// Takes note of a finding that has been carried out.
    pub fn remember(&mut self, case: &Case, finding: &Finding) {
        case.decisions(finding).take(1).for_each(|decision| self.judging.remember(decision));
    }

    /// Sends the oldest case that waits for the model, if the model is free.
    pub fn consult_judge(&mut self, scripts: &Scripts, claims: impl FnOnce() -> Vec<Claim>) -> Result<()> {
        match self.waiting.values().find(|waiting| waiting.question.is_none()) {
            Some(Waiting { case, .. }) if !self.judging.is_busy() => self.judging.consult(case, scripts, claims()),
            _ => Ok(()),
        }
    }

    pub fn on_judgement(&mut self, call: CallId, judgement: Judgement, reporter: &mut Reporter) -> Result<()> {
        self.judging.release();
        let Some(case) = self.take(call, reporter) else { return Ok(()) };
        let is_allowed: bool = judgement.allow;
        let case: Case = Case { judgement: Some(judgement), ..case };
        if is_allowed {
            self.answer(case, Finding::allowed(Decider::Judge))
        } else {
            self.ask(case, reporter)
        }
        self.review(reporter)
    }

    /// Gives the case back if the person has stopped the sandbox. Its call is then to be left waiting, so that its caller
    /// dies before it can try something else.
    pub fn on_answer(&mut self, id: HoldId, answer: Answer, reporter: &mut Reporter) -> Result<Option<Case>> {
        let asked = self.calls(|waiting| waiting.question.as_ref().is_some_and(|question| question.id == id));
        let Some(case) = asked.first().and_then(|call| self.take(*call, reporter)) else { return Ok(None) };
        let finding: Finding = match answer {
            Answer::Approve(scope) => {
                self.precedents.grant(&case, scope, reporter)?;
                if let Some(Ok(draft)) =
                    (scope == Scope::Rule).then(|| Offer::new(&case, &self.policy, &self.dirs).rule)
                {
                    reporter.note(format!("added a rule to {}", Escaped::new(&draft.file)))?;
                    self.precedents.add_rule(draft);
                }
                Finding::allowed(Decider::Person)
            }
            Answer::Next(count) => {
                self.approved_ahead = count;
                Finding::allowed(Decider::Person)
            }
            Answer::Deny { message } => Finding {
                message: message.map(|text| Escaped::new(&text).to_string()),
                ..Finding::denied(Decider::Person)
            },
            Answer::Stop => return Ok(Some(case)),
        };
        self.answer(case, finding);
        self.review(reporter).map(|()| None)
    }

    /// Takes down the cases whose caller has gone, and returns them.
    pub fn abandon(&mut self, is_gone: impl Fn(CallId) -> bool, reporter: &Reporter) -> Vec<Case> {
        let gone = self.calls(|waiting| is_gone(waiting.case.id()));
        gone.into_iter().filter_map(|call| self.take(call, reporter)).collect()
    }

    pub fn deny_overdue(&mut self, reporter: &Reporter) {
        let is_overdue = |waiting: &Waiting| waiting.question.as_ref().is_some_and(Question::is_overdue);
        self.deny(self.calls(is_overdue), &Finding::denied(Decider::Timeout), reporter);
    }

    pub fn deny_all(&mut self, cause: &str, reporter: &Reporter) {
        self.deny(self.calls(|_| true), &Finding::denied(Decider::Unattended).saying(cause), reporter);
    }

    fn deny(&mut self, calls: Vec<CallId>, finding: &Finding, reporter: &Reporter) {
        for call in calls {
            self.take(call, reporter).into_iter().for_each(|case| self.answer(case, finding.clone()));
        }
    }

    fn ask(&mut self, case: Case, reporter: &Reporter) {
        if !reporter.is_attended() {
            self.answer(case, Finding::denied(Decider::Unattended));
        } else if self.is_approved_ahead(&case) {
            self.approved_ahead -= 1;
            self.answer(case, Finding::allowed(Decider::Person).saying("approved in advance"));
        } else {
            let offer = Offer::new(&case, &self.policy, &self.dirs);
            let details = case.details().into_iter().chain(offer.lines()).collect();
            let question = Some(reporter.post(case.main(), &case.lineage, details, Some(offer.commitment(&self.dirs))));
            self.waiting.insert(case.id(), Waiting { case, question });
        }
    }

    /// A place outside is opened only by a person who has seen which.
    fn is_approved_ahead(&self, case: &Case) -> bool {
        self.approved_ahead > 0 && case.blocked.is_none()
    }

    /// Ends a question, for this call and for those with the same intent.
    fn answer(&mut self, case: Case, finding: Finding) {
        self.precedents.learn(&case, &finding);
        self.decided.push_back((case, finding));
    }

    /// Clears the queued holds that the latest answer covers.
    fn review(&mut self, reporter: &mut Reporter) -> Result<()> {
        for call in self.calls(|_| true) {
            let Waiting { case, question } = &self.waiting[&call];
            let is_approved: bool = self.is_approved_ahead(case) && question.is_some();
            let finding: Option<Finding> = self.precedents.settle(case, reporter)?;
            match ((finding.is_some() || is_approved).then(|| self.take(call, reporter)).flatten(), finding) {
                (Some(case), Some(finding)) => self.decided.push_back((case, finding)),
                (Some(case), None) => self.ask(case, reporter),
                (None, _) => {}
            }
        }
        Ok(())
    }

    fn take(&mut self, call: CallId, reporter: &Reporter) -> Option<Case> {
        let Waiting { case, question } = self.waiting.remove(&call)?;
        question.inspect(|question| reporter.withdraw(question));
        Some(case)
    }

    /// The calls that `is_wanted` picks, oldest first.
    fn calls(&self, is_wanted: impl Fn(&Waiting) -> bool) -> Vec<CallId> {
        self.waiting.iter().filter(|(_, waiting)| is_wanted(waiting)).map(|(call, _)| *call).collect()
    }
}
