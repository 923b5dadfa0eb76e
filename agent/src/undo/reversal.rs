//! An undo is a run of its own, with a log and a journal, so that it can be undone in turn.

use std::{ffi::OsString, path::PathBuf};

use anyhow::Result;

use super::{Plan, Report};
use crate::{
    audit::{self, End, Log, Record, Start},
    state::{Dirs, SandboxId},
};

impl Plan {
    /// Carries out this plan, which was made for the paths `only` of `run`. Returns the undo's own id.
    pub fn reverse(&self, dirs: &Dirs, run: &SandboxId, only: &[PathBuf]) -> Result<(SandboxId, Report)> {
        let words = ["syshold", "undo", run.as_str()].into_iter().map(OsString::from);
        let argv: Vec<OsString> = words.chain(only.iter().map(OsString::from)).collect();
        let workspace: PathBuf = audit::start(dirs, run).unwrap_or_default().workspace;

        let id: SandboxId = dirs.create_sandbox()?;
        let mut log: Log = Log::create(dirs, &id)?;
        log.append(Record::Start(Start { argv, workspace, ..Start::default() }))?;
        log.flush()?;
        let report: Report = self.apply(dirs, &id)?;
        report.failures.iter().cloned().try_for_each(|message| log.append(Record::Note { message }))?;
        log.append(Record::End(End { status: u8::from(!(self.is_whole() && report.failures.is_empty())) }))?;
        log.flush()?;
        Ok((id, report))
    }
}
