//! Decides the actions of an earlier run again, and drafts rules from them.

use std::{
    io::{self, Write},
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::Result;
use serde::Serialize;
use tempfile::NamedTempFile;

use super::{Choice, history::History};
use crate::{
    action::{Action, Kind, Lineage, Ruling, Target, Tier},
    audit::Decision,
    policy::{self, Policy, Sources},
    state::Dirs,
    text::Escaped,
};

#[derive(clap::Args)]
pub struct Options {
    /// A sandbox's id, its log, or what `syshold log --json` printed [default: the latest sandbox]
    log: Option<PathBuf>,
    #[command(flatten)]
    choice: Choice,
    /// Print one JSON object for each difference
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Difference<'a> {
    seq: u64,
    action: Kind,
    target: &'a Target,
    program: Option<Escaped<'a>>,
    was: Said,
    now: Said,
}

/// What a policy said of an action.
#[derive(Serialize)]
struct Said {
    tier: Tier,
    /// None for an exec that no rule held, since its rule is not recorded.
    rule: Option<String>,
}

impl Options {
    pub fn replay(self, dirs: &Dirs) -> Result<ExitCode> {
        let history: History = History::read(self.log.as_deref(), dirs)?;
        let mut sources: Sources = self.choice.sources();
        sources.profile = sources.profile.or(history.start.profile.clone());
        let policy: Policy = super::load(&sources, dirs, &history.start.workspace)?;

        let decided = history.decisions.iter().filter_map(|(seq, decision)| {
            let now: Ruling = policy.decide(&decision.to_action(), &decision.lineage);
            let was: Said = Said { tier: decision.tier, rule: Some(decision.rule.clone()) };
            (now.tier != was.tier)
                .then(|| Difference::new(*seq, decision.action, &decision.target, &decision.lineage, was, now))
        });
        let started = history.routine.iter().filter_map(|(seq, action, lineage): &(u64, Action, Lineage)| {
            let (was, now): (Said, Ruling) = (Said { tier: Tier::Allow, rule: None }, policy.decide(action, lineage));
            (now.tier >= Tier::Judge).then(|| Difference::new(*seq, action.kind, &action.target, lineage, was, now))
        });
        let mut differences: Vec<Difference<'_>> = decided.chain(started).collect();
        differences.sort_by_key(|difference| difference.seq);

        let mut out: io::StdoutLock<'_> = io::stdout().lock();
        for difference in &differences {
            writeln!(out, "{}", if self.json { serde_json::to_string(difference)? } else { difference.line() })?;
        }
        let tighter: usize = differences.iter().filter(|difference| difference.now.tier > difference.was.tier).count();
        let (total, looser): (usize, usize) =
            (history.decisions.len() + history.routine.len(), differences.len() - tighter);
        eprintln!("syshold: of {total} actions, {tighter} would have a higher tier and {looser} a lower one");
        Ok(status(&history))
    }
}

impl<'a> Difference<'a> {
    fn new(seq: u64, action: Kind, target: &'a Target, lineage: &'a Lineage, was: Said, now: Ruling) -> Self {
        let program: Option<Escaped<'a>> = lineage.actor().and_then(|actor| actor.names.first()).map(Escaped::new);
        Self { seq, action, target, program, was, now: Said { tier: now.tier, rule: Some(now.rule) } }
    }

    fn line(&self) -> String {
        let said = |Said { tier, rule }: &Said| match rule {
            Some(rule) => format!("{tier} ({})", Escaped::new(rule)),
            None => tier.to_string(),
        };
        let actor: String = self.program.map(|program| format!(" by {program}")).unwrap_or_default();
        format!("#{} {} {}{actor}: {} -> {}", self.seq, self.action, self.target, said(&self.was), said(&self.now))
    }
}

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
    let policy: Policy = super::load(&sources, dirs, &history.start.workspace)?;
    let tiers = questions.iter().map(|question| policy.decide(&question.to_action(), &question.lineage).tier);
    let spared: usize = tiers.filter(|tier| *tier < Tier::Judge).count();
    eprintln!("syshold: the draft spares {spared} of {} questions", questions.len());
    Ok(status(&history))
}

fn status(history: &History) -> ExitCode {
    if history.is_damaged { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}
