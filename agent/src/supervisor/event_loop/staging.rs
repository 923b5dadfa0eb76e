//! Takes a guarded file from its open, through its [`Stage`], to its name or to a question.

use std::{thread, time::Duration};

use anyhow::Result;
use nix::errno::Errno;

use super::Supervisor;
use crate::{
    action::{Decider, Outcome},
    assess::{Contents, Versions},
    call::{Call, CallId, Object, Permit, Request, Shape, Verdict},
    gate::Gate,
    script,
    script::Inspection,
    supervisor::{
        Message, REFUSAL,
        case::{Case, Finding},
        report,
        stage::{self, Stage},
    },
    text::Escaped,
};

/// Past this many files at once, an open is a question.
const MOST_STAGED: usize = 64;

#[derive(Default)]
pub struct Stages {
    writing: Vec<Writing>,
    asking: Vec<Asking>,
    /// Questions have ids from the top down, which no gate reaches.
    questions: u64,
}

struct Writing {
    stage: Stage,
    /// The open, ruled as if its bytes were known.
    case: Case,
    versions: Versions,
}

struct Asking {
    stage: Stage,
    question: CallId,
    pid: u32,
    contents: Contents,
    /// The writer's later calls. It must not end, or act on its file, before there is an answer.
    behind: Vec<Request>,
}

impl Stages {
    pub fn is_question(&self, call: CallId) -> bool {
        call.0 >= u64::MAX - self.questions
    }

    fn has(&self, file: &Object) -> bool {
        let stages = self.writing.iter().map(|it| &it.stage).chain(self.asking.iter().map(|it| &it.stage));
        stages.into_iter().any(|stage| stage.is(file))
    }
}

impl Supervisor {
    /// Whether a held open could do without a question, were its bytes known.
    pub(super) fn may_stage(&self, case: &Case) -> bool {
        self.stages.writing.len() < MOST_STAGED
            && !self.stages.is_question(case.id())
            && self.triage.if_known(case).is_some()
    }

    pub(super) fn on_versions(&mut self, mut case: Case, versions: Result<Versions>) -> Result<()> {
        match versions {
            Ok(versions) if !versions.is_empty() => {
                case.versions = Some(versions);
                self.conclude(case, Finding::allowed(Decider::Policy))
            }
            Ok(_) => self.hold(case),
            Err(error) => {
                self.reporter
                    .note(format!("cannot look for {} in your commits: {error:#}", case.main().action.target))?;
                self.hold(case)
            }
        }
    }

    /// Releases an open whose old content has been saved.
    pub(super) fn stage(&mut self, mut case: Case, versions: Versions) -> Result<()> {
        let displaced = case.main().action.target.path().and_then(|path| self.triage.displaced(path));
        let begin = |known| Some((known, Stage::begin(&case.request.call, displaced).ok()?));
        let Some((known, stage)) = self.triage.if_known(&case).and_then(begin) else { return self.hold(case) };
        self.gate.answer(case.id(), Verdict::Stage);
        case.set_actions(known);
        self.stages.writing.push(Writing { stage, case, versions });
        Ok(())
    }

    /// Gives a call back unless a staged file has dealt with it.
    pub(super) fn pass_stages(&mut self, request: Request) -> Result<Option<Request>> {
        if self.stages.writing.is_empty() && self.stages.asking.is_empty() {
            return Ok(Some(request));
        }
        if let Some((verdict, pause)) = self.continue_writing(&request) {
            self.answer_after(request.id, verdict, pause);
            return Ok(None);
        }
        self.close_stages(Some(&request))?;
        if let Some(asking) = self.stages.asking.iter_mut().find(|it| it.pid == request.actor.pid) {
            self.gate.park(request.id);
            asking.behind.push(request);
            return Ok(None);
        }
        if changed_files(&request.call).any(|file| self.stages.has(file)) {
            self.gate.answer(request.id, Verdict::Refuse(Errno::EBUSY));
            return Ok(None);
        }
        Ok(Some(request))
    }

    fn answer_after(&mut self, call: CallId, verdict: Verdict, pause: Duration) {
        if pause.is_zero() {
            return self.gate.answer(call, verdict);
        }
        self.gate.park(call);
        self.workers.run_somehow("pause", move || {
            thread::sleep(pause);
            Message::Due(call, verdict)
        });
    }

    /// The verdict on a call that is part of writing a staged file, and how long to keep it back.
    fn continue_writing(&mut self, request: &Request) -> Option<(Verdict, Duration)> {
        self.stages.writing.iter_mut().find_map(|Writing { stage, case, .. }| {
            let is_restart = !stage.is_aside() && case.request.actor.tid == request.actor.tid;
            let verdict = match &request.call {
                // With nothing routine, the call that follows the close is heard of.
                Call::Staged { file } if stage.is(file) && stage.is_aside() => {
                    return Some((Verdict::Allow(Permit { forget: true, ..Permit::default() }), stage.pause()));
                }
                Call::Staged { file } if stage.is(file) => {
                    stage.set_aside().map_or(Verdict::Refuse(REFUSAL), |()| Verdict::Again)
                }
                Call::Chmod { file } | Call::Touch { file } if stage.is(file) => Verdict::Allow(Permit::default()),
                Call::Write { file } if is_restart && stage.is(file) => Verdict::Stage,
                Call::Create { entry, .. } if is_restart && entry.path() == stage.entry.path() => Verdict::Stage,
                _ => return None,
            };
            Some((verdict, Duration::ZERO))
        })
    }

    /// Judges the files that have been closed. `next` is a call that has just come.
    pub(super) fn close_stages(&mut self, next: Option<&Request>) -> Result<()> {
        let is_closed =
            |it: &mut Writing| it.stage.is_closed(next.is_some_and(|next| next.actor.tid == it.case.request.actor.tid));
        let closed: Vec<Writing> = self.stages.writing.extract_if(.., is_closed).collect();
        for writing in closed {
            let Some(case) = self.publish_or_ask(writing)? else { continue };
            // Nobody may be there to ask, and then the line is due before `next` can wait for it.
            if let Some(next) =
                next.filter(|next| next.actor.pid == case.request.actor.pid && !self.reporter.is_attended())
            {
                let line = report::refusal(&case, &Finding::denied(Decider::Unattended));
                self.gate.tell(next, &format!("syshold: {line}"));
            }
            self.decide(case)?;
        }
        Ok(())
    }

    /// The same once the sandbox is dead.
    pub(super) fn end_stages(&mut self) -> Result<()> {
        for writing in std::mem::take(&mut self.stages.writing) {
            if let Some(case) = self.publish_or_ask(writing)? {
                self.deny(&case, &Finding::abandoned())?;
            }
        }
        Ok(())
    }

    /// Returns the question about bytes that are not known.
    fn publish_or_ask(&mut self, Writing { mut stage, case, versions }: Writing) -> Result<Option<Case>> {
        if !stage.is_aside() && stage.set_aside().is_err() {
            // The open never came about.
            return Ok(None);
        }
        let Some((file, contents)) = stage.finished() else {
            return self.note_dropped(&stage, "its bytes cannot be fixed and read").map(|()| None);
        };
        if self.triage.is_among(file, &contents, &versions) {
            self.record(&case, &Finding::allowed(Decider::Policy))?;
            return self.publish(stage, &contents).map(|()| None);
        }
        let _ = stage.put_old_back();
        let create = || Call::Create { entry: stage.entry.clone(), shape: Shape::File };
        let call = stage.occupant().map_or_else(create, |file| Call::Write { file });
        self.stages.questions += 1;
        let request = Request { id: CallId(u64::MAX - self.stages.questions), actor: case.request.actor, call };
        let Ok(mut question) = self.triage.open_case(request, case.lineage, |_, _| Inspection::NotCode) else {
            return self.note_dropped(&stage, "it has changed meanwhile").map(|()| None);
        };
        question.diff = script::diff(&stage.old.clone().unwrap_or_default().bytes, &contents.bytes);
        let (id, pid) = (question.id(), question.request.actor.pid);
        self.stages.asking.push(Asking { stage, question: id, pid, contents, behind: Vec::new() });
        Ok(Some(question))
    }

    /// Does on disk what a finding means for a staged file, or for the file that a refused one was to replace.
    pub(super) fn follow_finding(&mut self, case: &Case, finding: &Finding) -> Result<()> {
        let is_denied = finding.outcome == Outcome::Denied;
        if let Some(at) = self.stages.asking.iter().position(|it| it.question == case.id()) {
            let Asking { stage, contents, behind, .. } = self.stages.asking.remove(at);
            if is_denied {
                drop(stage);
                let line = format!("syshold: {}", report::refusal(case, finding));
                behind.first().inspect(|request| self.gate.tell(request, &line));
            } else {
                self.publish(stage, &contents)?;
            }
            behind.iter().for_each(|request| self.gate.answer(request.id, Verdict::Again));
        } else if let Call::Create { entry, .. } | Call::Rename { entry, .. } | Call::Link { entry, .. } =
            &case.request.call
            && is_denied
            && let Some(old) = self.triage.displaced(&entry.path())
            && let Err(error) = stage::put_back(entry, &old)
        {
            self.reporter.note(format!("cannot put {} back, though undo can: {error}", Escaped::new(&entry.path())))?;
        }
        Ok(())
    }

    fn publish(&mut self, mut stage: Stage, judged: &Contents) -> Result<()> {
        stage.finished().inspect(|(file, _)| self.triage.expect(&stage.entry.path(), file));
        stage.publish(judged).or_else(|error| self.note_dropped(&stage, &error.to_string()))
    }

    fn note_dropped(&mut self, stage: &Stage, cause: &str) -> Result<()> {
        self.reporter.note(format!("dropped what was written to {}: {cause}", Escaped::new(&stage.entry.path())))
    }
}

/// The files whose content or names a call would change.
fn changed_files(call: &Call) -> impl Iterator<Item = &Object> {
    let (one, other) = match call {
        Call::Write { file } | Call::Append { file } | Call::Delete { file, .. } => (Some(file), None),
        Call::Link { source, .. } => (Some(source), None),
        Call::Rename { source, victim, .. } => (Some(source), victim.as_ref()),
        _ => (None, None),
    };
    one.into_iter().chain(other)
}
