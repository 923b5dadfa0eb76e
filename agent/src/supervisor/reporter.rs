//! All that the supervisor says while the sandbox runs: to the log, and to a person.

use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;

use super::{
    case::{Case, Finding, Ruled},
    options::OnHold,
    report::{self, Tally},
};
use crate::{
    action::Lineage,
    audit::{Log, Record, Refusal},
    person::{Answer, Budget, Commitment, Desk, Hold, HoldId},
    state::SandboxId,
    text::Escaped,
};

pub struct Reporter {
    id: SandboxId,
    log: Log,
    desk: Desk,
    tally: Tally,
    on_hold: OnHold,
    hold_timeout: Option<Duration>,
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

impl Reporter {
    pub fn new(id: SandboxId, log: Log, desk: Desk, on_hold: OnHold, hold_timeout: Option<Duration>) -> Self {
        Self { id, log, desk, tally: Tally::default(), on_hold, hold_timeout }
    }

    /// Whether there is anybody to ask.
    pub fn is_attended(&self) -> bool {
        self.on_hold != OnHold::Deny
    }

    /// Whether it runs a command for each hold.
    pub fn notifies(&self) -> bool {
        self.desk.notifies()
    }

    pub fn log(&mut self, record: Record) -> Result<()> {
        self.log.append(record)
    }

    pub fn flush(&mut self) -> Result<()> {
        self.log.flush()
    }

    pub fn flush_if_pressing(&mut self) -> Result<()> {
        self.log.flush_if_pressing()
    }

    /// `line` is safe to print.
    pub fn say(&self, line: &str) {
        self.desk.say(line);
    }

    /// Tells the user, and the log. `message` is safe to print.
    pub fn note(&mut self, message: String) -> Result<()> {
        self.say(&format!("syshold: {message}"));
        self.log(Record::Note { message })
    }

    pub fn record(&mut self, case: &Case, finding: &Finding) -> Result<()> {
        self.tally.count(case, finding);
        if case.is_news(finding) {
            self.desk.update(|status| status.note(report::outcome(case, finding)));
        }
        case.decisions(finding).try_for_each(|decision| self.log(Record::Decision(decision)))
    }

    /// For a system call that the floor refuses.
    pub fn record_refusal(&mut self, refusal: Refusal) -> Result<()> {
        self.tally.count_refusal(refusal.what.clone());
        self.log(Record::Refusal(refusal))
    }

    /// Records who gave an answer, if it came with a name.
    pub fn record_answer(&mut self, id: HoldId, answer: &Answer) -> Result<()> {
        let Some(name) = self.desk.take_answerer(id) else { return Ok(()) };
        self.log(Record::Answer {
            hold: id.to_string(),
            answer: answer.to_string(),
            by: Escaped::new(&name).to_string(),
        })
    }

    pub fn show_budgets(&self, budgets: Vec<Budget>) {
        self.desk.update(|status| status.budgets = budgets);
    }

    pub fn post(
        &self,
        Ruled { action, ruling }: &Ruled,
        lineage: &Lineage,
        details: Vec<String>,
        commitment: Option<Commitment>,
    ) -> Question {
        let id: HoldId = HoldId::random();
        let hold = Hold {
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
        };
        match commitment {
            Some(commitment) => self.desk.post_with(hold, commitment),
            None => self.desk.post(hold),
        }
        if self.on_hold == OnHold::Wait {
            let (kind, target) = (action.kind, &action.target);
            self.say(&format!("syshold: holding {kind} {target}; `syshold approve {id}` or `syshold deny {id}`"));
        }
        Question { id, deadline: self.hold_timeout.and_then(|time| Instant::now().checked_add(time)) }
    }

    pub fn withdraw(&self, question: &Question) {
        self.desk.withdraw(question.id);
    }

    /// Shows the sandbox's last output and gives the terminal back.
    pub fn close(self) -> (Log, Tally) {
        (self.log, self.tally)
    }
}
