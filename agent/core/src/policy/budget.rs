//! What a coding agent may spend on its own model.

use anyhow::{Result, ensure};
use serde::Deserialize;

use super::{
    Policy,
    document::Document,
    pattern::{Doubt, Glob, Host, List},
    value::Amount,
};
use crate::{
    action::{Action, Facts, Kind, Lineage, Target},
    call::Usage,
};

/// Not among the [`Limits`](super::Limits), whose fields are fixed.
#[derive(Clone, Debug, Default)]
pub struct AgentBudget {
    pub tokens: Option<u64>,
    pub usd: Option<f64>,
    prices: Vec<Price>,
    pub(super) hosts: List<Host>,
}

/// A `[[price]]`, in US dollars for a million tokens.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table under `[[price]]`")]
pub struct Price {
    model: List<Glob>,
    input: Amount,
    output: Amount,
    /// These two are as `input` unless they are given.
    cache_read: Option<Amount>,
    cache_write: Option<Amount>,
}

impl AgentBudget {
    pub fn is_set(&self) -> bool {
        self.tokens.is_some() || self.usd.is_some()
    }

    /// The error is the cost at the highest price, for a model that has none.
    pub fn cost(&self, usage: &Usage) -> Result<f64, f64> {
        let cost = |price: &Price| {
            let rates = [
                price.input,
                price.cache_read.unwrap_or(price.input),
                price.cache_write.unwrap_or(price.input),
                price.output,
            ];
            usage.counts().into_iter().zip(rates).map(|(count, rate)| count as f64 * rate.0 / 1e6).sum::<f64>()
        };
        let own = self.prices.iter().rfind(|price| price.model.has(&usage.model));
        own.map(cost).ok_or_else(|| self.prices.iter().map(cost).fold(0.0, f64::max))
    }

    pub(super) fn apply(&mut self, file: &mut Document) {
        self.tokens = file.limits.agent_tokens.as_ref().map(|count| count.0).or(self.tokens);
        self.usd = file.limits.agent_usd.map(|amount| amount.0).or(self.usd);
        self.prices.append(&mut file.price);
        self.hosts.append(std::mem::take(&mut file.agent.model_hosts));
    }

    pub(super) fn tighten(&mut self, file: &Document) {
        self.tokens = file.limits.agent_tokens.iter().map(|count| count.0).chain(self.tokens).min();
        self.usd = file.limits.agent_usd.iter().map(|amount| amount.0).chain(self.usd).reduce(f64::min);
    }

    pub(super) fn warning(&self) -> Option<String> {
        let warning =
            "the agent's budget is not counted, since an untrusted file opens no host; run `syshold policy trust`";
        (self.is_set() && self.hosts.is_empty()).then(|| warning.into())
    }

    pub(super) fn check(&self) -> Result<()> {
        ensure!(
            self.usd.is_none() || !self.prices.is_empty(),
            "`agent_usd` cannot be counted; add a `[[price]]`, or trust the file that has one"
        );
        Ok(())
    }
}

impl Policy {
    pub fn agent_budget(&self) -> &AgentBudget {
        &self.budget
    }

    /// Whether this is the API of a model, whose replies say how many tokens they cost.
    pub fn is_model(&self, server: &Target) -> bool {
        let (connect, nobody) =
            (Action { kind: Kind::Connect, target: server.clone(), facts: Facts::empty() }, Lineage::default());
        let question = self.rules.question(&connect, None, &nobody);
        self.budget.hosts.admits(Doubt::Misses, |host, doubt| host.matches(&question, doubt))
    }
}
