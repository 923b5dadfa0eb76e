//! Puts an agent's memory back as it was before the run.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use crate::{
    policy::{Memory, Policy},
    state::{Dirs, SandboxId},
    text::Escaped,
    undo::{Journal, Plan, Report},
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
    let (id, Report { failures, .. }) = plan.reverse(dirs, run, &files)?;
    let skipped = plan.steps.iter().filter(|step| step.is_skipped);
    let caveats = skipped.filter_map(|step| Some(format!("{}: {}", Escaped::new(&step.path), step.caveat?)));
    let left: Vec<String> = caveats.chain(failures).collect();
    ensure!(left.is_empty(), "{}", left.join("; "));
    say(&format!("the agent's memory is back as it was; `syshold undo {id}` reverses this"));
    Ok(())
}
