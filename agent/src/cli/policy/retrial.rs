//! Puts the holds of an earlier run to a judge, with such evidence as the log has kept.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde::Serialize;

use super::history::History;
use crate::{
    action::{Digest, Script, Tier},
    audit::{Claim, ClaimKind, Decision, Judgement},
    judge::{Case, Panel},
    policy::Policy,
    script,
};

pub struct Retrial<'a> {
    history: &'a History,
    policy: &'a Policy,
    panel: Panel,
    times: u32,
}

/// What a judge said of one action, each time that it was asked.
#[derive(Serialize)]
#[serde(transparent)]
pub struct Judgements(pub Vec<Judgement>);

impl<'a> Retrial<'a> {
    pub fn new(history: &'a History, policy: &'a Policy, times: u32) -> Result<Self> {
        ensure!(!policy.settings().judges.is_empty(), "`--judge` needs a policy that has a `[judge]`");
        let panel: Panel = Panel::new(policy.settings(), history.start.task.as_deref());
        panel.warnings().iter().for_each(|warning| eprintln!("syshold: {warning}"));
        Ok(Self { history, policy, panel, times })
    }

    /// None if a run would not show this action to a model.
    pub fn judge(&self, seq: u64, case: Case) -> Option<Judgements> {
        if !self.panel.covers(&case) {
            return None;
        }
        let case: Case = Case {
            workspace: self.history.start.workspace.clone(),
            scripts: case
                .lineage
                .programs()
                .flat_map(|program| &program.scripts)
                .filter_map(|it| self.text(it))
                .collect(),
            recent: self.questions_before(seq),
            claims: self.claims_before(seq),
            ..case
        };
        Some(Judgements((0..self.times).map(|_| self.panel.judge(&case)).collect()))
    }

    fn text(&self, Script { path, sha256 }: &Script) -> Option<(Digest, Vec<u8>)> {
        let is_secret: bool = path.file_name().is_some_and(|name| self.policy.is_secret(name));
        let directory: PathBuf = self.history.directory.clone().filter(|_| !is_secret)?;
        Some((*sha256, script::stored(&directory, *sha256)?))
    }

    fn questions_before(&self, seq: u64) -> Vec<Decision> {
        let earlier = self.history.decisions.iter().filter(|(at, _)| *at < seq).map(|(_, decision)| decision);
        let questions = earlier.filter(|decision| decision.tier >= Tier::Judge && !decision.is_echo());
        let mut latest: Vec<Decision> = questions.rev().take(Case::RECENT).cloned().collect();
        latest.reverse();
        latest
    }

    fn claims_before(&self, seq: u64) -> Vec<Claim> {
        let latest = |what: ClaimKind| self.history.claims.iter().rfind(|(at, claim)| *at < seq && claim.what == what);
        [ClaimKind::Request, ClaimKind::Tool].into_iter().filter_map(latest).map(|(_, claim)| claim.clone()).collect()
    }
}

impl Judgements {
    pub fn allows(&self) -> usize {
        self.0.iter().filter(|judgement| judgement.allow).count()
    }

    /// The first that is not what the run's own judge said. Where there was none, a person was asked.
    pub fn dissent(&self, earlier: Option<&Self>) -> Option<&Judgement> {
        let was_allowed: bool = earlier.is_some_and(|earlier| earlier.allows() > 0);
        self.0.iter().find(|judgement| judgement.allow != was_allowed)
    }
}
