//! Puts an agent's memory back as it was before the run.

use std::path::PathBuf;

use anyhow::Result;

use crate::{
    policy::{Memory, Policy},
    state::{Dirs, SandboxId},
    text::Escaped,
    undo::{Journal, Plan},
};

/// Undoes a finished run for its memory files, if the policy says `forget`. Returns lines for the user.
pub fn forget(policy: &Policy, dirs: &Dirs, id: &SandboxId) -> Result<Vec<String>> {
    if policy.settings().memory != Memory::Forget || !Journal::exists(dirs, id) {
        return Ok(Vec::new());
    }
    let journal: Journal = Journal::read(dirs, id)?;
    let changed = Plan::new(&journal, &[], false)?.steps.into_iter().map(|step| step.path);
    let files: Vec<PathBuf> = changed.filter(|path| policy.is_memory_file(path)).collect();
    if files.is_empty() {
        return Ok(Vec::new());
    }
    // Planned again, for the directories that these files need.
    let plan: Plan = Plan::new(&journal, &files, false)?;
    let failures: Vec<String> = plan.apply(dirs, id)?.failures;
    let skipped = plan.steps.iter().filter(|step| step.is_skipped);
    let left: Vec<String> = skipped
        .filter_map(|step| Some(format!("{}: {}", Escaped::new(&step.path), step.caveat?)))
        .chain(failures)
        .collect();
    Ok(if left.is_empty() {
        vec!["the agent's memory is back as it was".to_owned()]
    } else {
        left.iter().map(|problem| format!("not forgotten: {problem}")).collect()
    })
}
