//! The end of a run: kill what is left, account for it, and say how it went.

use std::sync::mpsc::Receiver;

use anyhow::Result;
use nix::{errno::Errno, sys::signal::Signal};

use super::{Ending, Message, Supervisor, report};
use crate::{
    audit::{End, Record},
    call::Event,
    floor::Exit,
    text::Escaped,
    undo::{Summary, Witness},
};

// Exit statuses, as `timeout` and the shells have them.
const STOPPED_BY_LIMIT: u8 = 124;
/// syshold itself has failed.
pub const FAILED: u8 = 125;
const CANNOT_START: u8 = 126;
const NOT_FOUND: u8 = 127;
const SIGNALLED: u8 = 128;

impl Supervisor {
    /// Returns the status to exit with. Each step is taken whatever became of the one before.
    pub(super) fn finish(mut self, ending: Result<Ending>, inbox: &Receiver<Message>) -> Result<u8> {
        self.gate.kill();
        let mut last: Vec<Message> = inbox.try_iter().collect();
        // A gate that fails kills the command, and the news of that can come first.
        let ending: Result<Ending> =
            match last.extract_if(.., |it| matches!(it, Message::Gate(Event::Failed(_)))).next() {
                Some(Message::Gate(Event::Failed(error))) => ending.and(Err(error)),
                _ => ending,
            };
        let (status, cause): (u8, Option<String>) = self.explain(ending);
        let drained: Result<()> = self.drain(last);
        let Self { gate, mut assessor, mut log, desk, recorder, tally, id, options, .. } = self;
        // The sandbox's last output comes before ours.
        drop(desk);
        let changed: Result<Summary> = recorder.finish(&mut Witness {
            is_own: &|file| gate.is_own(file),
            is_disposable: &mut |directory| assessor.is_disposable(directory),
        });

        let warnings = changed.iter().flat_map(|changed| changed.warnings.clone());
        let notes: Vec<String> = cause.into_iter().chain(warnings).collect();
        notes.iter().for_each(|note| report::say(note));
        let status: u8 = if drained.is_ok() && changed.is_ok() { status } else { FAILED };
        let mut records =
            notes.into_iter().map(|message| Record::Note { message }).chain([Record::End(End { status })]);
        let closed: Result<()> = records.try_for_each(|record| log.append(record)).and_then(|()| log.flush());

        let summary: Vec<String> = tally.summary(&id, &changed?, options.dry_run);
        summary.iter().filter(|_| !options.quiet).for_each(|line| report::say(line));
        drained.and(closed).map(|()| status)
    }

    /// Logs what happened just before the end, and the calls that will now never be answered.
    fn drain(&mut self, last: Vec<Message>) -> Result<()> {
        for message in last {
            if let Message::Gate(event) = message
                && !matches!(event, Event::Call(_) | Event::Failed(_))
            {
                self.on_event(event)?;
            }
        }
        self.calls(|_| true).into_iter().try_for_each(|call| self.abandon(call))?;
        self.scripts.flush();
        self.pass_on_notes()
    }

    fn explain(&self, ending: Result<Ending>) -> (u8, Option<String>) {
        let stopped_at = |limit: &str| (STOPPED_BY_LIMIT, Some(format!("stopped at {limit}")));
        match ending {
            Ok(Ending::Exited(exit)) if exit != Exit::Code(0) && self.gate.ran_out_of_memory() => {
                stopped_at("the limit `memory`")
            }
            Ok(Ending::Exited(Exit::Code(code))) => (code as u8, None),
            Ok(Ending::Exited(Exit::Signal(signal))) => (SIGNALLED + signal as u8, None),
            Ok(Ending::Exited(Exit::NotStarted(errno))) => {
                let (status, cause): (u8, &str) = if errno == Errno::ENOENT {
                    (NOT_FOUND, "command not found")
                } else {
                    (CANNOT_START, errno.desc())
                };
                (status, Some(format!("cannot run `{}`: {cause}", Escaped::new(&self.options.command[0]))))
            }
            Ok(Ending::Limit(limit)) => stopped_at(&limit),
            Ok(Ending::StoppedByPerson) => (SIGNALLED + Signal::SIGKILL as u8, Some("stopped by a person".into())),
            Err(error) => (FAILED, Some(format!("{error:#}; the sandbox was killed"))),
        }
    }
}
