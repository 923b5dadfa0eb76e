//! Carries out a finding: saves what would be lost, answers the gate, and writes the record.

use std::thread;

use anyhow::Result;
use nix::errno::Errno;

use super::{
    Message, Supervisor,
    budgets::Resource,
    case::{Case, Finding, Ruled},
    limits, report,
    stderr::Captured,
    waiting::Wait,
};
use crate::{
    action::{Action, Outcome, Tier},
    audit::Record,
    call::{Call, CallId, Verdict},
    net::{Lookup, Resolved},
    undo::Witness,
};

impl Supervisor {
    pub(super) fn conclude(&mut self, case: Case, finding: Finding) -> Result<()> {
        match finding.outcome {
            Outcome::Allowed => self.allow(case, finding),
            Outcome::Denied => self.deny(&case, &finding),
        }
    }

    fn allow(&mut self, mut case: Case, finding: Finding) -> Result<()> {
        if let Err(error) = self.save(&case) {
            case.mark_unsaveable(format!("{error:#}"));
            return self.decide(case);
        }
        let actions: Vec<Action> = case.actions.iter().map(|ruled| ruled.action.clone()).collect();
        self.assessor.allowed(&case.request, &case.lineage, &actions);
        // A call with no action, such as libc's probe of a placeholder, has had no verdict on the name.
        let may_resolve: bool = !case.is_resolved && !actions.is_empty();
        match self.assessor.lookup(&case.request, &case.lineage).filter(|_| may_resolve) {
            Some(lookup) => self.resolve(case, finding, lookup),
            None => self.release(case, &finding),
        }
    }

    /// Done now and not when the call stopped, since the file may have changed while it waited.
    fn save(&mut self, case: &Case) -> Result<()> {
        let mut witness: Witness<'_> = Witness {
            is_own: &|file| self.gate.is_own(file),
            is_disposable: &mut |directory| self.assessor.is_disposable(directory),
        };
        match (case.changes.as_slice(), &case.unsaveable) {
            ([], _) => {}
            (changes, None) => self.recorder.save(changes, &mut witness)?,
            (changes, Some(_)) => self.recorder.save_partly(changes, &mut witness),
        }
        Ok(())
    }

    fn release(&mut self, mut case: Case, finding: &Finding) -> Result<()> {
        let verdict: Verdict = Verdict::Allow(case.permit.clone());
        if case.tier() >= Tier::Judge && !finding.is_echo {
            // Who allowed a held call must be on record, even if we are killed the moment after.
            self.record(&case, finding).and_then(|()| self.log.flush())?;
            self.gate.answer(case.id(), verdict);
        } else {
            self.gate.answer(case.id(), verdict);
            self.record(&case, finding)?;
        }
        let is_step: bool = limits::step(&case.request, &case.lineage).is_some();
        // While a lineage is shared, adding a script to it would copy all the others.
        case.lineage.0.clear();
        if let Some(code) = case.code.take() {
            self.scripts.allowed(&case.request, &code);
            if let Call::Load(_) = case.request.call {
                self.add_code(case.request.actor.image, &code)?;
            }
            if case.permit.repeat {
                self.loads.insert(case.id(), code);
            }
        }
        if is_step && !self.hooks.take_paid_step() { self.spend(Resource::Steps, 1.0) } else { Ok(()) }
    }

    fn deny(&mut self, case: &Case, finding: &Finding) -> Result<()> {
        if !finding.is_echo {
            let line: String = format!("syshold: {}", report::refusal(case, finding));
            self.desk.say(&line);
            // While the call waits, the pid is still its caller's.
            if let Some(stderr) = Captured::of(case.request.actor.pid).filter(|_| self.gate.is_waiting(case.id())) {
                stderr.say(&line);
            }
            self.spend(Resource::Denials, 1.0)?;
        }
        self.refuse(case);
        self.record(case, finding)
    }

    pub(super) fn record(&mut self, case: &Case, finding: &Finding) -> Result<()> {
        self.tally.count(case, finding);
        if finding.outcome == Outcome::Denied && !finding.is_echo {
            self.hooks.pass_on(|| report::refusal(case, finding));
        }
        if case.tier() >= Tier::Judge && !finding.is_echo {
            case.decisions(finding).take(1).for_each(|decision| self.judging.remember(decision));
            self.desk.update(|status| status.note(report::outcome(case, finding)));
        }
        case.decisions(finding).try_for_each(|decision| self.log.append(Record::Decision(decision)))
    }

    /// Only now that the connection is allowed does its name leave this host.
    fn resolve(&mut self, case: Case, finding: Finding, lookup: Lookup) -> Result<()> {
        let (call, outbox) = (case.id(), self.outbox.clone());
        self.gate.park(call);
        self.wait(case, Wait::Lookup(finding));
        thread::Builder::new()
            .name("lookup".into())
            .spawn(move || outbox.send(Message::Resolved(call, lookup.run())).ok())?;
        Ok(())
    }

    pub(super) fn on_resolved(&mut self, call: CallId, resolved: Resolved) -> Result<()> {
        let Some((mut case, Wait::Lookup(finding))) = self.take(call) else { return Ok(()) };
        case.is_resolved = true;
        match resolved {
            Resolved::Reached(permit) => self.release(Case { permit, ..case }, &finding),
            Resolved::Failed { errno, note } => {
                self.gate.answer(call, Verdict::Refuse(errno));
                self.record(&case, &finding)?;
                self.note(note)
            }
            Resolved::Held { action, ruling, permit } => {
                if case.tier() >= Tier::Judge {
                    self.record(&case, &finding)?;
                }
                case.set_actions(vec![Ruled { action, ruling }]);
                self.decide(Case { permit, judgement: None, ..case })
            }
        }
    }
}

/// A denied call fails with this.
pub const REFUSAL: Errno = Errno::EACCES;
