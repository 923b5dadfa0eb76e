//! Drafts rules from the questions of an earlier run.

use std::{
    io::{self, Write},
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::Result;
use tempfile::NamedTempFile;

use super::history::History;
use crate::{
    action::Tier,
    audit::Decision,
    policy::{self, Policy, Sources},
    state::Dirs,
};

/// Prints a draft, then tries it: the host's policy, for one, cannot be overridden.
pub fn learn(log: Option<&Path>, dirs: &Dirs) -> Result<ExitCode> {
    let history: History = History::read(log, dirs)?;
    let is_question = |decision: &&Decision| matches!(decision.tier, Tier::Judge | Tier::Ask);
    let questions: Vec<&Decision> =
        history.decisions.iter().map(|(_, decision)| decision).filter(is_question).collect();
    let home: PathBuf = policy::resolve_existing(&dirs.home).unwrap_or_else(|| dirs.home.clone());
    let draft: String = policy::learn(&questions, &history.start.workspace, &home);
    io::stdout().write_all(draft.as_bytes())?;

    let mut file: NamedTempFile = NamedTempFile::new()?;
    file.write_all(draft.as_bytes())?;
    let sources: Sources =
        Sources { file: Some(file.path().to_owned()), profile: history.start.profile.clone(), ..Sources::default() };
    let policy: Policy = super::load(&sources, &history.presets, dirs, &history.start.workspace)?;
    let tiers = questions.iter().map(|question| policy.decide(&question.to_action(), &question.lineage).tier);
    let spared: usize = tiers.filter(|tier| *tier < Tier::Judge).count();
    eprintln!("syshold: the draft spares {spared} of {} questions", questions.len());
    Ok(history.status())
}
