//! Puts an agent's memory back as it was before the run.

use std::{ffi::OsString, path::PathBuf};

use anyhow::{Result, ensure};

use crate::{
    audit::{self, End, Log, Record, Start},
    policy::{Memory, Policy},
    state::{Dirs, SandboxId},
    text::Escaped,
    undo::{Journal, Plan},
};

/// Undoes a finished run for its memory files, if the policy says `forget`. That is recorded like any other undo, so
/// it can be reversed.
pub fn forget(policy: &Policy, dirs: &Dirs, run: &SandboxId, say: impl Fn(&str)) -> Result<()> {
    if policy.settings().memory != Memory::Forget || !Journal::exists(dirs, run) {
        return Ok(());
    }
    let journal: Journal = Journal::read(dirs, run)?;
    let changed = Plan::new(&journal, &[], false)?.steps.into_iter().map(|step| step.path);
    let files: Vec<PathBuf> = changed.filter(|path| policy.is_memory_file(path)).collect();
    if files.is_empty() {
        return Ok(());
    }
    // Planned again, for the directories that these files need.
    let plan: Plan = Plan::new(&journal, &files, false)?;

    let id: SandboxId = dirs.create_sandbox()?;
    let mut log: Log = Log::create(dirs, &id)?;
    let words = ["syshold", "undo", run.as_str()].into_iter().map(OsString::from);
    let argv: Vec<OsString> = words.chain(files.iter().map(OsString::from)).collect();
    let workspace: PathBuf = audit::start(dirs, run).unwrap_or_default().workspace;
    log.append(Record::Start(Start { argv, workspace, ..Start::default() }))?;
    let failures: Vec<String> = plan.apply(dirs, &id)?.failures;
    let skipped = plan.steps.iter().filter(|step| step.is_skipped);
    let caveats = skipped.filter_map(|step| Some(format!("{}: {}", Escaped::new(&step.path), step.caveat?)));
    let left: Vec<String> = caveats.chain(failures).collect();
    log.append(Record::End(End { status: u8::from(!left.is_empty()) }))?;
    log.flush()?;

    ensure!(left.is_empty(), "{}", left.join("; "));
    say(&format!("the agent's memory is back as it was; `syshold undo {id}` reverses this"));
    Ok(())
}
