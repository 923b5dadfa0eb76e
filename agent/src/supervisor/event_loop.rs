//! Takes each message to the part that it concerns, and carries out what the parts decide.

mod floor;
mod opened;
mod staging;
mod steps;

use std::{
    collections::BTreeMap,
    mem,
    sync::{Arc, mpsc::Receiver},
    time::{Duration, Instant},
};

use anyhow::Result;

pub use self::staging::Stages;
use super::{
    Ending, Message, REFUSAL, TICK,
    agent::Hooks,
    arbiter::Arbiter,
    budgets::Resource,
    case::{Case, Finding, Ruled},
    disk::{Disk, Done},
    finish::Remains,
    limits::{Backlog, Limits},
    lineages::Lineages,
    listeners::Listeners,
    pause::UndoPause,
    refusals::Refusals,
    report,
    reporter::{Question, Reporter},
    signals,
    steps::Steps,
    triage::{self, Triage},
    workers::Workers,
};
use crate::{
    action::{Decider, Judgement, Kind, Outcome, Tier},
    call::{CallId, Event, Permit, Request, Verdict},
    floor::{Copies, Running},
    gate::{Gate, Tracker},
    net::Resolution,
    opened::Gates,
    person::{Answer, HoldId},
    sync,
};

/// The gate comes first, so that the sandbox is dead before the rest is dropped.
pub struct Supervisor {
    pub gate: Gates,
    pub command: Arc<Running>,
    pub tracker: Arc<dyn Tracker>,
    pub triage: Arc<Triage>,
    pub disk: Disk,
    pub steps: Steps,
    pub undo_pause: Option<UndoPause>,
    pub lineages: Lineages,
    pub arbiter: Arbiter,
    pub limits: Limits,
    pub listeners: Listeners,
    pub stages: Stages,
    pub hooks: Hooks,
    pub reporter: Reporter,
    pub refusals: Refusals,
    pub copies: Copies,
    pub workers: Workers,
    /// Whether it stays awake for a moment after a call, since calls come in runs. Under eBPF a held call does, and the two
    /// would compete.
    pub polls: bool,
    /// Allowed connections whose name is being looked up.
    pub lookups: BTreeMap<CallId, (Case, Finding)>,
}

impl Supervisor {
    pub fn supervise(&mut self, inbox: &Receiver<Message>) -> Result<Ending> {
        let (mut last_tick, mut next_tick) = (Instant::now(), Instant::now() + TICK);
        let mut expects_call = false;
        loop {
            let message: Option<Message> = match inbox.try_recv() {
                Ok(message) => Some(message),
                Err(_) => {
                    self.reporter.flush_if_pressing()?;
                    let soon = expects_call.then(|| sync::receive_soon(inbox)).flatten();
                    soon.or_else(|| inbox.recv_timeout(TICK).ok())
                }
            };
            expects_call = self.polls && matches!(message, Some(Message::Gate(Event::Call(_))));
            self.follow_proxy()?;
            if let Some(ending) = message.map_or(Ok(None), |message| self.receive(message))? {
                return Ok(ending);
            }
            self.carry_out()?;
            if Instant::now() >= next_tick {
                self.tick(mem::replace(&mut last_tick, Instant::now()).elapsed())?;
                // Counted from its end, since with many holds a tick can take longer than the time between two.
                next_tick = Instant::now() + TICK;
            }
            self.undo_pause.iter_mut().filter(|_| self.disk.is_idle()).for_each(UndoPause::tell_quiet);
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
        self.undo_pause = None;
        let (mut drained, mut unfinished) = (Ok(()), Vec::new());
        // A worker that is still saving must be done before the journal ends.
        while let Some(message) = if self.disk.is_idle() { inbox.try_recv().ok() } else { inbox.recv().ok() } {
            match message {
                // A gate that fails kills the command, and the news of that can come first.
                Message::Gate(Event::Failed(error)) => ending = ending.and(Err(error)),
                Message::Gate(Event::Step(argv)) => self.on_command(&argv),
                Message::Gate(event) => {
                    drained = drained.and_then(|()| self.lineages.observe(event, &mut self.reporter))
                }
                Message::Done(done) => {
                    self.disk.settle(&done);
                    match *done {
                        Done::Committed(case, finding, _) => unfinished.push((case, finding)),
                        Done::Searched(case, _) => unfinished.push((case, Finding::abandoned())),
                        Done::Surveyed(case) => {
                            let later = self.disk.behind(&case);
                            unfinished.extend([case].into_iter().chain(later).map(|case| (case, Finding::abandoned())));
                        }
                        _ => {}
                    }
                }
                _ => {}
            }
        }
        let drained = drained.and_then(|()| {
            self.follow_proxy().and_then(|()| self.end_stages())?;
            self.abandon(true)?;
            unfinished.extend(mem::take(&mut self.lookups).into_values());
            unfinished.iter().try_for_each(|(case, finding)| self.record(case, finding))?;
            self.lineages.flush();
            self.refusals.take_count().map_or(Ok(()), |count| self.reporter.note(count))?;
            self.pass_on_notes()
        });
        let (log, tally) = self.reporter.close();
        let changed = self.triage.finish();
        Remains {
            ending,
            ran_out_of_memory: self.gate.ran_out_of_memory(),
            drained,
            changed,
            log,
            tally,
            spent: self.limits.spent(),
        }
    }

    fn tick(&mut self, elapsed: Duration) -> Result<()> {
        self.limits.count_time(elapsed, &mut self.reporter)?;
        self.expire()?;
        if self.undo_pause.is_none() {
            if let Some(step) = self.steps.on_tick(Instant::now()) {
                self.begin_step(step);
                self.tracker.begin_step();
            }
            self.close_stages(None)?;
            self.disk.tick();
        }
        self.copies.refresh().or_else(|error| self.reporter.note(format!("{error:#}")))?;
        if self.reporter.notifies() {
            self.command.reap_strays();
        }
        self.lineages.flush();
        self.reporter.flush()
    }

    fn receive(&mut self, message: Message) -> Result<Option<Ending>> {
        let Some(undo_pause) = &mut self.undo_pause else { return self.handle(message) };
        if let Message::Gate(Event::Call(request)) = &message {
            self.gate.park(request.id);
        }
        undo_pause.admit(message).map_or(Ok(None), |message| self.handle(message))
    }

    fn handle(&mut self, message: Message) -> Result<Option<Ending>> {
        match message {
            Message::Gate(Event::Step(argv)) => self.on_command(&argv),
            Message::Done(done) => self.on_done(*done)?,
            Message::Pause(quiet) => self.undo_pause = Some(UndoPause::new(quiet)),
            Message::Resume(news, _ready) => return self.resume(news),
            Message::Gate(Event::Call(request)) => self.on_call(*request)?,
            Message::Gate(Event::Forbidden(call)) => self.on_forbidden(&call)?,
            Message::Gate(Event::Failed(error)) => return Err(error),
            Message::Gate(event) => self.lineages.observe(event, &mut self.reporter)?,
            Message::Judged(call, judgement) => self.on_judgement(call, judgement)?,
            Message::Answered(hold, answer) => return self.on_answer(hold, answer),
            Message::Resolved(call, resolution) => self.on_resolved(call, resolution)?,
            Message::Due(call, verdict) => self.gate.answer(call, verdict),
            Message::Hook(visit) => self.on_hook(visit)?,
            Message::Signal(signal) => {
                self.command.signal(signal);
                // A held process cannot run its handler.
                if signals::is_terminating(signal) {
                    self.arbiter.deny_all(&format!("syshold got {signal}"), &self.reporter);
                    self.carry_out().and_then(|()| self.end_pause(false))?;
                }
            }
            Message::Exited(exit) => return Ok(Some(Ending::Exited(exit?))),
        }
        Ok(None)
    }

    fn on_call(&mut self, request: Request) -> Result<()> {
        let Some(request) = self.pass_stages(request)? else { return Ok(()) };
        let (call, lineage) = (request.id, self.lineages.of(&request));
        if self.hooks.admit(&request.call, &lineage) || self.gate.relays.admit(&request) {
            self.gate.answer(call, Verdict::Allow(Permit::default()));
        } else if let Some(request) = self.limits.admit(request, &lineage, &self.reporter) {
            if triage::is_slow(&request.call) {
                self.gate.park(call);
                self.disk.open_case(request, lineage);
                return Ok(());
            }
            let opened =
                self.triage.open_case(request, lineage, |request, lineage| self.lineages.inspect(request, lineage));
            self.on_opened(call, opened)?;
        } else {
            self.gate.park(call);
        }
        Ok(())
    }

    fn on_done(&mut self, done: Done) -> Result<()> {
        self.disk.settle(&done);
        match done {
            Done::Opened(call, opened) => self.on_opened(call, opened),
            Done::Surveyed(case) => {
                let later = self.disk.behind(&case);
                // An answer may have come during the walk.
                match self.arbiter.settle(&case, &mut self.reporter)? {
                    Some(finding) => self.conclude(case, finding)?,
                    None => self.hold(case)?,
                }
                later.into_iter().try_for_each(|case| self.decide(case))
            }
            Done::Searched(case, versions) => self.on_versions(case, versions),
            Done::Committed(case, finding, saved) => self.on_committed(case, finding, saved),
            Done::Checkpoint(Err(error)) | Done::Versions(Err(error)) => self.reporter.note(format!("{error:#}")),
            Done::Checkpoint(Ok(())) | Done::Versions(Ok(_)) => Ok(()),
        }
    }

    fn on_opened(&mut self, call: CallId, opened: Result<Case, Verdict>) -> Result<()> {
        match opened {
            Ok(case) => return self.defer_users_proxy(case)?.map_or(Ok(()), |case| self.decide(case)),
            Err(verdict) => self.gate.answer(call, verdict),
        }
        Ok(())
    }

    fn decide(&mut self, mut case: Case) -> Result<()> {
        if let Some(finding) = self.arbiter.settle(&case, &mut self.reporter)? {
            return self.conclude(case, finding);
        }
        if let Some(port) = self.listeners.pin(&mut case, &*self.tracker) {
            if let Some(notice) = self.listeners.notice(port) {
                self.gate.tell(&case.request, &format!("syshold: {notice}"));
                self.reporter.note(notice)?;
            }
            return self.conclude(case, Finding::allowed(Decider::Policy));
        }
        self.gate.park(case.id());
        if self.may_stage(&case) {
            self.disk.search_versions(case);
            return Ok(());
        }
        if case.main().action.kind != Kind::Delete || case.blocked.is_some() {
            return self.hold(case);
        }
        let last = self.arbiter.last_deletion(&case);
        self.disk.survey(case, last);
        Ok(())
    }

    fn hold(&mut self, mut case: Case) -> Result<()> {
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

    fn conclude(&mut self, case: Case, finding: Finding) -> Result<()> {
        match (&case.blocked, finding.outcome) {
            (Some(blocked), Outcome::Allowed) => return self.open(&case, blocked, &finding),
            (Some(blocked), Outcome::Denied) => return self.refuse(&case, blocked, &finding),
            (None, Outcome::Denied) => return self.deny(&case, &finding),
            (None, Outcome::Allowed) => {}
        }
        if !case.changes.is_empty() {
            self.steps.note_change();
            self.disk.note_change();
        }
        if triage::is_slow(&case.request.call) || !case.changes.is_empty() && self.disk.is_checkpointing() {
            self.disk.commit(case, finding);
            return Ok(());
        }
        let saved = self.triage.commit(&case);
        self.on_committed(case, finding, saved)
    }

    fn on_committed(&mut self, mut case: Case, finding: Finding, saved: Result<()>) -> Result<()> {
        if let Err(error) = saved {
            case.mark_unsaveable(format!("{error:#}"));
            return self.decide(Case { versions: None, ..case });
        }
        if let Some(versions) = case.versions.take() {
            return self.stage(case, versions);
        }
        let lookup = self.triage.lookup(&case).filter(|_| !self.is_chained(&case));
        let (call, Some(lookup)) = (case.id(), lookup) else { return self.release(case, &finding) };
        // Only now that the connection is allowed does its name leave this host.
        self.gate.park(call);
        self.lookups.insert(call, (case, finding));
        self.workers.run("lookup", move || Message::Resolved(call, lookup.resolve()))
    }

    fn release(&mut self, case: Case, finding: &Finding) -> Result<()> {
        let verdict: Verdict = self.verdict(&case)?;
        if case.is_news(finding) {
            // Who allowed a held call must be on record, even if we are killed the moment after.
            self.record(&case, finding).and_then(|()| self.reporter.flush())?;
            self.gate.answer(case.id(), verdict);
        } else {
            self.gate.answer(case.id(), verdict);
            self.record(&case, finding)?;
        }
        self.follow_finding(&case, finding)?;
        self.limits.count_step(&case, &mut self.reporter)?;
        self.lineages.allowed(case, &mut self.reporter)
    }

    fn deny(&mut self, case: &Case, finding: &Finding) -> Result<()> {
        self.follow_finding(case, finding)?;
        let message = finding.message.clone().filter(|_| !finding.is_echo);
        self.gate.explain(case.id(), || report::refusal(case, &Finding { message, ..finding.clone() }));
        if self.triage.is_only_tried(case) {
            return self.refuse_quietly(case);
        }
        if !finding.is_echo {
            let line: String = format!("syshold: {}", report::refusal(case, finding));
            self.reporter.say(&line);
            self.gate.tell(&case.request, &line);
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
        let Some((mut case, finding)) = self.lookups.remove(&call) else { return Ok(()) };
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
        self.reporter.record_answer(id, &answer)?;
        if self.limits.question().is_some_and(|question| question.id == id) {
            return self.end_pause(matches!(answer, Answer::Approve(_) | Answer::Next(_))).map(|()| None);
        }
        let Some(case) = self.arbiter.on_answer(id, answer, &mut self.reporter)? else { return Ok(None) };
        let finding = Finding::denied(Decider::Person);
        self.follow_finding(&case, &finding)
            .and_then(|()| self.record(&case, &finding))
            .map(|()| Some(Ending::StoppedByPerson))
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
        self.abandon(false)?;
        self.arbiter.deny_overdue(&self.reporter);
        self.carry_out()?;
        if self.limits.question().is_some_and(Question::is_overdue) { self.end_pause(false) } else { Ok(()) }
    }

    fn abandon(&mut self, is_over: bool) -> Result<()> {
        let is_gone = |call| is_over || !self.stages.is_question(call) && !self.gate.is_waiting(call);
        for case in self.arbiter.abandon(is_gone, &self.reporter) {
            self.follow_finding(&case, &Finding::abandoned())?;
            self.gate.answer(case.id(), Verdict::Refuse(REFUSAL));
            self.record(&case, &Finding::abandoned())?;
        }
        Ok(())
    }

    fn pass_on_notes(&mut self) -> Result<()> {
        let mut notes = self.triage.take_notes().into_iter().chain(self.lineages.take_notes());
        notes.try_for_each(|note| self.reporter.note(note))
    }
}
