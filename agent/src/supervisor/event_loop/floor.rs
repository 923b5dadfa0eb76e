//! Carries out what is decided at the edge of the floor: opens a place, or names a refusal.

use std::time::Instant;

use anyhow::Result;

use super::Supervisor;
use crate::{
    action::Decider,
    audit::{Record, Refusal},
    call::{Forbidden, Verdict},
    gate::{Captured, Gate},
    supervisor::{
        REFUSAL,
        case::{Case, Finding},
        outside::Blocked,
        report,
    },
    text::Escaped,
};

impl Supervisor {
    pub(super) fn open(&mut self, case: &Case, Blocked { crossing, .. }: &Blocked, finding: &Finding) -> Result<()> {
        // Who opened a place must be on record, even if we are killed the moment after.
        self.record(case, finding).and_then(|()| self.reporter.flush())?;
        self.triage.open(&crossing.unit, crossing.writes);
        self.gate.answer(case.id(), Verdict::Again);
        Ok(())
    }

    /// The floor's refusals do not count against `limits.denials`: nobody chose to try most of them.
    pub(super) fn refuse(&mut self, case: &Case, blocked: &Blocked, finding: &Finding) -> Result<()> {
        if blocked.is_quiet {
            return self.refuse_quietly(case);
        }
        let what = report::headline(case);
        let notice = self.refusals.admit(&what, false, Instant::now());
        let is_answer = matches!(finding.by, Decider::Person | Decider::Timeout);
        let stderr = Captured::of_caller(&self.gate, &case.request);
        self.tell(&what, report::refusal(case, finding), notice.is_printed || is_answer, stderr);
        self.gate.answer(case.id(), Verdict::Refuse(REFUSAL));
        if notice.is_recorded || is_answer { self.record(case, finding) } else { Ok(()) }
    }

    /// For what a tool only tries.
    pub(super) fn refuse_quietly(&mut self, case: &Case) -> Result<()> {
        let (what, reason) = (report::headline(case), Escaped::new(&case.main().ruling.reason).to_string());
        self.gate.answer(case.id(), Verdict::Refuse(REFUSAL));
        if !self.refusals.admit(&what, true, Instant::now()).is_recorded {
            return Ok(());
        }
        self.reporter.log(Record::Refusal(Refusal { pid: case.request.actor.pid, what, reason }))
    }

    pub(super) fn on_forbidden(&mut self, call: &Forbidden) -> Result<()> {
        let notice = self.refusals.admit(call.what, false, Instant::now());
        self.tell(call.what, report::forbidden(call), notice.is_printed, Captured::of(&self.gate, call.pid));
        let refusal = Refusal { pid: call.pid, what: call.what.into(), reason: call.reason.into() };
        if notice.is_recorded { self.reporter.record_refusal(refusal) } else { Ok(()) }
    }

    /// Tells the user, the refused process and its agent.
    fn tell(&mut self, what: &str, refusal: String, is_printed: bool, stderr: Option<Captured>) {
        let line = format!("syshold: {refusal}");
        if is_printed {
            self.reporter.say(&line);
        }
        if let Some(stderr) = stderr.filter(|stderr| self.refusals.is_news_to(stderr.inode(), what)) {
            stderr.say(&line);
        }
        self.hooks.pass_on(|| refusal);
    }
}
