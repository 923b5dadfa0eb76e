//! Takes each message to the part that it concerns, and carries out what the parts decide.

use std::{
    collections::BTreeMap,
    mem,
    sync::{Arc, mpsc::Receiver},
    time::Instant,
};

use anyhow::Result;

use super::{
    Ending, Message, REFUSAL, TICK,
    agent::Hooks,
    arbiter::Arbiter,
    budgets::Resource,
    case::{Case, Finding, Ruled},
    finish::Remains,
    limits::{Backlog, Limits},
    lineages::Lineages,
    report,
    reporter::{Question, Reporter},
    signals,
    triage::Triage,
    workers::Workers,
};
use crate::{
    action::{Decider, Judgement, Outcome, Tier},
    call::{CallId, Event, Permit, Request, Verdict},
    floor::Running,
    gate::{self, Gate},
    hook::{Moment, Visit},
    net::Resolution,
    person::{Answer, HoldId},
};

/// The gate comes first, so that the sandbox is dead before the rest is dropped.
pub struct Supervisor {
    pub gate: Box<dyn Gate>,
    pub command: Arc<Running>,
    pub triage: Triage,
    pub lineages: Lineages,
    pub arbiter: Arbiter,
    pub limits: Limits,
    pub hooks: Hooks,
    pub reporter: Reporter,
    pub workers: Workers,
    /// Allowed calls for which a worker has something left to do.
    pub in_flight: BTreeMap<CallId, (Case, Finding)>,
}

impl Supervisor {
    pub fn supervise(&mut self, inbox: &Receiver<Message>) -> Result<Ending> {
        let mut last_tick: Instant = Instant::now();
        loop {
            let message: Option<Message> = match inbox.try_recv() {
                Ok(message) => Some(message),
                Err(_) => {
                    self.reporter.flush_if_pressing()?;
                    inbox.recv_timeout(TICK).ok()
                }
            };
            if let Some(ending) = message.map_or(Ok(None), |message| self.handle(message))? {
                return Ok(ending);
            }
            self.carry_out()?;
            if last_tick.elapsed() >= TICK {
                self.limits.count_time(mem::replace(&mut last_tick, Instant::now()).elapsed(), &mut self.reporter)?;
                self.expire()?;
                if self.reporter.notifies() {
                    self.command.reap_strays();
                }
                self.lineages.flush();
                self.reporter.flush()?;
            }
            self.arbiter.consult_judge(self.lineages.scripts(), || self.hooks.claims())?;
            self.pass_on_notes()?;
            if let Some(limit) = self.limits.final_limit() {
                return Ok(Ending::Limit(limit.to_owned()));
            }
        }
    }

    /// Kills what is left of the sandbox, and logs what happened just before and the calls that will never be answered.
    pub fn stop(mut self, mut ending: Result<Ending>, inbox: &Receiver<Message>) -> Remains {
        self.gate.kill();
        let mut drained = Ok(());
        for message in inbox.try_iter() {
            match message {
                // A gate that fails kills the command, and the news of that can come first.
                Message::Gate(Event::Failed(error)) => ending = ending.and(Err(error)),
                Message::Gate(event) => {
                    drained = drained.and_then(|()| self.lineages.observe(event, &mut self.reporter))
                }
                _ => {}
            }
        }
        let drained = drained.and_then(|()| {
            self.abandon(|_, _| true)?;
            mem::take(&mut self.in_flight).values().try_for_each(|(case, finding)| self.record(case, finding))?;
            self.lineages.flush();
            self.pass_on_notes()
        });
        let (log, tally) = self.reporter.close();
        let changed = self.triage.finish(&|file| self.gate.is_own(file));
        Remains { ending, ran_out_of_memory: self.gate.ran_out_of_memory(), drained, changed, log, tally }
    }

    fn handle(&mut self, message: Message) -> Result<Option<Ending>> {
        match message {
            Message::Gate(Event::Call(request)) => self.on_call(*request)?,
            Message::Gate(Event::Failed(error)) => return Err(error),
            Message::Gate(event) => self.lineages.observe(event, &mut self.reporter)?,
            Message::Judged(call, judgement) => self.on_judgement(call, judgement)?,
            Message::Answered(hold, answer) => return self.on_answer(hold, answer),
            Message::Resolved(call, resolution) => self.on_resolved(call, resolution)?,
            Message::Hook(visit) => self.on_hook(visit)?,
            Message::Signal(signal) => {
                self.command.signal(signal);
                // A held process cannot run its handler.
                if signals::is_farewell(signal) {
                    self.arbiter.deny_all(&format!("syshold got {signal}"), &self.reporter);
                    self.carry_out().and_then(|()| self.end_pause(false))?;
                }
            }
            Message::Exited(exit) => return Ok(Some(Ending::Exited(exit?))),
        }
        Ok(None)
    }

    fn on_call(&mut self, request: Request) -> Result<()> {
        let (call, lineage) = (request.id, self.lineages.of(&request));
        if self.hooks.admit(&request.call, &lineage) {
            self.gate.answer(call, Verdict::Allow(Permit::default()));
        } else if let Some(request) = self.limits.admit(request, &lineage, &self.reporter) {
            let inspect = |request: &_, lineage: &_| self.lineages.inspect(request, lineage);
            match self.triage.open_case(request, lineage, &|file| self.gate.is_own(file), inspect) {
                Ok(case) => self.decide(case)?,
                Err(verdict) => self.gate.answer(call, verdict),
            }
        } else {
            self.gate.park(call);
        }
        Ok(())
    }

    fn decide(&mut self, mut case: Case) -> Result<()> {
        if let Some(finding) = self.arbiter.settle(&case, &mut self.reporter)? {
            return self.conclude(case, finding);
        }
        self.gate.park(case.id());
        let last = self.arbiter.last_deletion(&case);
        case.loss = self.triage.loss(&case, last.as_deref(), &|file| self.gate.is_own(file));
        case.excerpts = self.lineages.scripts().excerpts(&case.main().action, &case.lineage);
        self.arbiter.hold(case, &self.reporter);
        self.carry_out()
    }

    fn carry_out(&mut self) -> Result<()> {
        while let Some((case, finding)) = self.arbiter.next_decided() {
            self.conclude(case, finding)?;
        }
        Ok(())
    }

    fn conclude(&mut self, mut case: Case, finding: Finding) -> Result<()> {
        if finding.outcome == Outcome::Denied {
            return self.deny(&case, &finding);
        }
        if let Err(error) = self.triage.commit(&case, &|file| self.gate.is_own(file)) {
            case.mark_unsaveable(format!("{error:#}"));
            return self.decide(case);
        }
        let (call, Some(lookup)) = (case.id(), self.triage.lookup(&case)) else { return self.release(case, &finding) };
        // Only now that the connection is allowed does its name leave this host.
        self.gate.park(call);
        self.in_flight.insert(call, (case, finding));
        self.workers.run("lookup", move || Message::Resolved(call, lookup.resolve()))
    }

    fn release(&mut self, case: Case, finding: &Finding) -> Result<()> {
        let verdict: Verdict = Verdict::Allow(case.permit.clone());
        if case.is_news(finding) {
            // Who allowed a held call must be on record, even if we are killed the moment after.
            self.record(&case, finding).and_then(|()| self.reporter.flush())?;
            self.gate.answer(case.id(), verdict);
        } else {
            self.gate.answer(case.id(), verdict);
            self.record(&case, finding)?;
        }
        self.limits.count_step(&case, &mut self.reporter)?;
        self.lineages.allowed(case, &mut self.reporter)
    }

    fn deny(&mut self, case: &Case, finding: &Finding) -> Result<()> {
        if !finding.is_echo {
            let line: String = format!("syshold: {}", report::refusal(case, finding));
            self.reporter.say(&line);
            gate::tell_caller(&*self.gate, &case.request, &line);
            self.limits.spend(Resource::Denials, 1.0, &mut self.reporter)?;
        }
        if self.limits.admit_refusal(case, &self.reporter) {
            self.gate.answer(case.id(), Verdict::Refuse(REFUSAL));
        } else {
            self.gate.park(case.id());
        }
        self.record(case, finding)
    }

    fn record(&mut self, case: &Case, finding: &Finding) -> Result<()> {
        if finding.outcome == Outcome::Denied && !finding.is_echo {
            self.hooks.pass_on(|| report::refusal(case, finding));
        }
        if case.is_news(finding) {
            self.arbiter.remember(case, finding);
        }
        self.reporter.record(case, finding)
    }

    fn on_resolved(&mut self, call: CallId, resolution: Resolution) -> Result<()> {
        let Some((mut case, finding)) = self.in_flight.remove(&call) else { return Ok(()) };
        case.is_resolved = true;
        match resolution {
            Resolution::Reached(permit) => self.release(Case { permit, ..case }, &finding),
            Resolution::Failed { errno, note } => {
                self.gate.answer(call, Verdict::Refuse(errno));
                self.record(&case, &finding)?;
                self.reporter.note(note)
            }
            Resolution::Held { action, ruling, permit } => {
                if case.tier() >= Tier::Judge {
                    self.record(&case, &finding)?;
                }
                case.set_actions(vec![Ruled { action, ruling }]);
                self.decide(Case { permit, judgement: None, ..case })
            }
        }
    }

    fn on_judgement(&mut self, call: CallId, judgement: Judgement) -> Result<()> {
        let tokens = judgement.input_tokens + judgement.output_tokens;
        self.limits.spend(Resource::JudgeTokens, tokens as f64, &mut self.reporter)?;
        self.limits.spend(Resource::JudgeUsd, judgement.usd, &mut self.reporter)?;
        self.arbiter.on_judgement(call, judgement, &mut self.reporter)
    }

    fn on_answer(&mut self, id: HoldId, answer: Answer) -> Result<Option<Ending>> {
        if self.limits.question().is_some_and(|question| question.id == id) {
            return self.end_pause(matches!(answer, Answer::Approve(_) | Answer::Next(_))).map(|()| None);
        }
        let Some(case) = self.arbiter.on_answer(id, answer, &mut self.reporter)? else { return Ok(None) };
        self.record(&case, &Finding::denied(Decider::Person)).map(|()| Some(Ending::StoppedByPerson))
    }

    fn on_hook(&mut self, Visit { claim, reply }: Visit) -> Result<()> {
        self.hooks.hear(&claim, &mut self.reporter)?;
        match claim.moment {
            Moment::BeforeTool => self.limits.count_tool_call(self.hooks.caller(), &mut self.reporter)?,
            Moment::AfterTool => {
                // The agent may have given up on a command that was held.
                self.expire()?;
                self.limits.end_tool_call();
            }
            Moment::Request | Moment::Unreadable => {}
        }
        self.hooks.reply(claim.moment, reply, self.limits.is_halted());
        Ok(())
    }

    fn end_pause(&mut self, may_go_on: bool) -> Result<()> {
        let Some(Backlog { queued, refused }) = self.limits.end_pause(may_go_on, &mut self.reporter)? else {
            return Ok(());
        };
        self.hooks.resume();
        refused.into_iter().for_each(|call| self.gate.answer(call, Verdict::Refuse(REFUSAL)));
        queued.into_iter().try_for_each(|request| self.on_call(request))
    }

    /// Takes down the holds whose caller has gone, and denies those that nobody answered in time.
    fn expire(&mut self) -> Result<()> {
        self.abandon(|gate, call| !gate.is_waiting(call))?;
        self.arbiter.deny_overdue(&self.reporter);
        self.carry_out()?;
        if self.limits.question().is_some_and(Question::is_overdue) { self.end_pause(false) } else { Ok(()) }
    }

    fn abandon(&mut self, is_gone: fn(&dyn Gate, CallId) -> bool) -> Result<()> {
        let finding = Finding::denied(Decider::Unattended).saying("the caller ended before there was an answer");
        for case in self.arbiter.abandon(|call| is_gone(&*self.gate, call), &self.reporter) {
            self.gate.answer(case.id(), Verdict::Refuse(REFUSAL));
            self.record(&case, &finding)?;
        }
        Ok(())
    }

    fn pass_on_notes(&mut self) -> Result<()> {
        let mut notes = self.triage.take_notes().into_iter().chain(self.lineages.take_notes());
        notes.try_for_each(|note| self.reporter.note(note))
    }
}
