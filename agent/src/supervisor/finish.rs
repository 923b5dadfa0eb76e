//! The end of a run: its last records, its summary and its status.

use anyhow::Result;
use nix::{errno::Errno, sys::signal::Signal};

use super::{
    Ending, Options,
    report::{self, Tally},
};
use crate::{
    audit::{End, Log, Record},
    floor::Exit,
    state::SandboxId,
    text::Escaped,
    undo::Summary,
};

// Exit statuses, as `timeout` and the shells have them.
const STOPPED_BY_LIMIT: u8 = 124;
/// syshold itself has failed.
pub const FAILED: u8 = 125;
const CANNOT_START: u8 = 126;
const NOT_FOUND: u8 = 127;
const SIGNALLED: u8 = 128;

/// What is left once the sandbox is dead.
pub struct Remains {
    pub ending: Result<Ending>,
    pub ran_out_of_memory: bool,
    /// Whether its last events were logged.
    pub drained: Result<()>,
    pub changed: Result<Summary>,
    pub log: Log,
    pub tally: Tally,
    /// What the agent has spent, if that was counted.
    pub spent: Option<String>,
}

impl Remains {
    /// Returns the status to exit with. Each step is taken whatever became of the one before.
    pub fn finish(self, id: &SandboxId, options: &Options) -> Result<u8> {
        let Self { ending, ran_out_of_memory, drained, changed, mut log, tally, spent } = self;
        let (status, cause) = explain(ending, ran_out_of_memory, options);
        let warnings = changed.iter().flat_map(|changed| changed.warnings.clone());
        let notes: Vec<String> = cause.into_iter().chain(warnings).collect();
        notes.iter().for_each(|note| report::say(note));
        let status: u8 = if drained.is_ok() && changed.is_ok() { status } else { FAILED };
        let mut records =
            notes.into_iter().map(|message| Record::Note { message }).chain([Record::End(End { status })]);
        let closed: Result<()> = records.try_for_each(|record| log.append(record)).and_then(|()| log.flush());

        let summary: Vec<String> = tally.summary(id, &changed?, options.dry_run);
        spent.iter().chain(&summary).filter(|_| !options.quiet).for_each(|line| report::say(line));
        drained.and(closed).map(|()| status)
    }
}

fn explain(ending: Result<Ending>, ran_out_of_memory: bool, options: &Options) -> (u8, Option<String>) {
    let stopped_at = |limit: &str| (STOPPED_BY_LIMIT, Some(format!("stopped at {limit}")));
    match ending {
        Ok(Ending::Exited(exit)) if exit != Exit::Code(0) && ran_out_of_memory => stopped_at("the limit `memory`"),
        Ok(Ending::Exited(Exit::Code(code))) => (code as u8, None),
        Ok(Ending::Exited(Exit::Signal(signal))) => (SIGNALLED + signal as u8, None),
        Ok(Ending::Exited(Exit::NotStarted(errno))) => {
            let (status, cause): (u8, &str) =
                if errno == Errno::ENOENT { (NOT_FOUND, "command not found") } else { (CANNOT_START, errno.desc()) };
            (status, Some(format!("cannot run `{}`: {cause}", Escaped::new(&options.command[0]))))
        }
        Ok(Ending::Limit(limit)) => stopped_at(&limit),
        Ok(Ending::StoppedByPerson) => (SIGNALLED + Signal::SIGKILL as u8, Some("stopped by a person".into())),
        Err(error) => (FAILED, Some(format!("{error:#}; the sandbox was killed"))),
    }
}
