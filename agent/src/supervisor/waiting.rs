//! Cases that wait: for a model, for a person, or for a name to be looked up. Each has one deadline and gets one reply.

use std::time::{Instant, SystemTime};

use anyhow::Result;

use super::{
    Ending, Supervisor,
    case::{Case, Finding, Ruled},
    conclude::REFUSAL,
    options::OnHold,
};
use crate::{
    action::{Decider, Lineage},
    call::{CallId, Verdict},
    person::{Answer, Hold, HoldId, Scope},
    text::Escaped,
};

/// Each keeps descriptors open. Past this many, a call that would wait is denied.
const MOST_WAITING: usize = 1024;

pub struct Waiting {
    pub case: Case,
    pub wait: Wait,
}

pub enum Wait {
    Judge,
    Person(Question),
    /// It is allowed, as far as its name goes.
    Lookup(Finding),
}

/// A hold that is on the desk.
pub struct Question {
    pub id: HoldId,
    deadline: Option<Instant>,
}

impl Question {
    pub fn is_overdue(&self) -> bool {
        self.deadline.is_some_and(|deadline| deadline <= Instant::now())
    }
}

impl Supervisor {
    pub(super) fn hold(&mut self, case: Case) -> Result<()> {
        if self.waiting.len() >= MOST_WAITING {
            self.conclude(
                case,
                Finding::denied(Decider::Unattended).saying(format!("{MOST_WAITING} calls already wait")),
            )
        } else if self.is_for_judge(&case) {
            self.wait(case, Wait::Judge);
            Ok(())
        } else {
            self.ask(case)
        }
    }

    pub(super) fn wait(&mut self, case: Case, wait: Wait) {
        self.waiting.insert(case.id(), Waiting { case, wait });
    }

    pub(super) fn take(&mut self, call: CallId) -> Option<(Case, Wait)> {
        let Waiting { case, wait } = self.waiting.remove(&call)?;
        if let Wait::Person(question) = &wait {
            self.desk.withdraw(question.id);
        }
        Some((case, wait))
    }

    /// The calls that `is_wanted` picks, oldest first.
    pub(super) fn calls(&self, is_wanted: impl Fn(&Waiting) -> bool) -> Vec<CallId> {
        self.waiting.iter().filter(|(_, waiting)| is_wanted(waiting)).map(|(call, _)| *call).collect()
    }

    pub(super) fn ask(&mut self, case: Case) -> Result<()> {
        if self.on_hold == OnHold::Deny {
            return self.answer(case, Finding::denied(Decider::Unattended));
        }
        if self.approved_ahead > 0 {
            self.approved_ahead -= 1;
            return self.answer(case, Finding::allowed(Decider::Person).saying("approved in advance"));
        }
        let question: Question = self.post(case.main(), &case.lineage, self.details(&case));
        self.wait(case, Wait::Person(question));
        Ok(())
    }

    pub(super) fn post(&self, Ruled { action, ruling }: &Ruled, lineage: &Lineage, details: Vec<String>) -> Question {
        let id: HoldId = HoldId::random();
        self.desk.post(Hold {
            id,
            sandbox: self.id.clone(),
            action: action.kind,
            target: action.target.clone(),
            tier: ruling.tier,
            rule: ruling.rule.clone(),
            reason: ruling.reason.clone(),
            lineage: lineage.clone(),
            facts: action.facts,
            since: SystemTime::now(),
            details,
        });
        if self.on_hold == OnHold::Wait {
            let (kind, target) = (action.kind, &action.target);
            self.desk.say(&format!("syshold: holding {kind} {target}; `syshold approve {id}` or `syshold deny {id}`"));
        }
        Question { id, deadline: self.policy.settings().hold_timeout.and_then(|time| Instant::now().checked_add(time)) }
    }

    /// What a person should see besides the action and the lineage.
    pub(super) fn details(&self, case: &Case) -> Vec<String> {
        let others = case.held().skip(1).map(|Ruled { action, ruling }| {
            format!("also {} {}: {}", action.kind, action.target, Escaped::new(&ruling.reason))
        });
        let mut lines: Vec<String> = others.chain(case.unsaveable.clone()).collect();
        lines.extend(case.judgement.iter().map(|judgement| format!("the judge: {}", judgement.reason)));
        lines.extend(case.loss.iter().flat_map(|loss| loss.lines()));
        lines.extend(case.code.iter().flat_map(|code| code.details.clone()));
        lines.extend(self.scripts.excerpts(&case.main().action, &case.lineage));
        lines
    }

    pub(super) fn on_answer(&mut self, id: HoldId, answer: Answer) -> Result<()> {
        if self.pause.as_ref().is_some_and(|pause| pause.question.id == id) {
            return self.end_pause(matches!(answer, Answer::Approve(_) | Answer::Next(_)));
        }
        let asked: Vec<CallId> = self.calls(|waiting| matches!(&waiting.wait, Wait::Person(asked) if asked.id == id));
        let Some((case, _)) = asked.first().and_then(|call| self.take(*call)) else { return Ok(()) };
        let finding: Finding = match answer {
            Answer::Approve(scope) => {
                self.remember(&case, scope)?;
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
            Answer::Stop => {
                // The call is left waiting, so that its caller dies before it can try something else.
                self.ending = Some(Ending::StoppedByPerson);
                return self.record(&case, &Finding::denied(Decider::Person));
            }
        };
        self.answer(case, finding)?;
        self.review()
    }

    fn remember(&mut self, case: &Case, scope: Scope) -> Result<()> {
        match (scope, case.terms()) {
            (Scope::Once, _) => Ok(()),
            (_, None) => self.note("allowed only once: an answer is remembered for code that was seen in full".into()),
            (Scope::Sandbox, Some(terms)) => {
                terms.into_iter().for_each(|terms| self.grants.add_for_this_run(terms));
                Ok(())
            }
            (Scope::Always, Some(terms)) => terms.into_iter().try_for_each(|terms| {
                let stored: Result<()> = self.grants.add_for_good(terms);
                stored.or_else(|error| self.note(format!("allowed for this sandbox only: {error:#}")))
            }),
        }
    }

    /// Ends a question, for this call and for those with the same intent.
    pub(super) fn answer(&mut self, case: Case, finding: Finding) -> Result<()> {
        self.intents.learn(&case, &finding);
        self.conclude(case, finding)
    }

    /// Clears the queued holds that the latest answer covers.
    pub(super) fn review(&mut self) -> Result<()> {
        for call in self.calls(|waiting| !matches!(waiting.wait, Wait::Lookup(_))) {
            let Some(waiting) = self.waiting.remove(&call) else { continue };
            let finding: Option<Finding> = self.settle(&waiting.case)?;
            let is_approved: bool = self.approved_ahead > 0 && matches!(waiting.wait, Wait::Person(_));
            self.waiting.insert(call, waiting);
            if let Some((case, _)) = (finding.is_some() || is_approved).then(|| self.take(call)).flatten() {
                match finding {
                    Some(finding) => self.conclude(case, finding)?,
                    None => self.ask(case)?,
                }
            }
        }
        Ok(())
    }

    /// Takes down the holds whose caller has gone, and denies those that nobody answered in time.
    pub(super) fn expire(&mut self) -> Result<()> {
        let gone: Vec<CallId> = self.calls(|waiting| !self.gate.is_waiting(waiting.case.id()));
        gone.into_iter().try_for_each(|call| self.abandon(call))?;
        for call in self.calls(|waiting| matches!(&waiting.wait, Wait::Person(question) if question.is_overdue())) {
            self.take(call).map_or(Ok(()), |(case, _)| self.answer(case, Finding::denied(Decider::Timeout)))?;
        }
        if self.pause.as_ref().is_some_and(|pause| pause.question.is_overdue()) {
            self.end_pause(false)
        } else {
            Ok(())
        }
    }

    pub(super) fn abandon(&mut self, call: CallId) -> Result<()> {
        let Some((case, wait)) = self.take(call) else { return Ok(()) };
        self.gate.answer(call, Verdict::Refuse(REFUSAL));
        let finding: Finding = match wait {
            Wait::Lookup(finding) => finding,
            _ => Finding::denied(Decider::Unattended).saying("the caller ended before there was an answer"),
        };
        self.record(&case, &finding)
    }

    pub(super) fn deny_all(&mut self, cause: &str) -> Result<()> {
        for call in self.calls(|waiting| !matches!(waiting.wait, Wait::Lookup(_))) {
            let finding: Finding = Finding::denied(Decider::Unattended).saying(cause);
            self.take(call).map_or(Ok(()), |(case, _)| self.answer(case, finding))?;
        }
        self.end_pause(false)
    }
}
