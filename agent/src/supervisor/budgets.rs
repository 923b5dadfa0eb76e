//! How much of each limit in `[limits]` a sandbox has used.

use std::{fmt, time::Duration};

use crate::{
    person::Budget,
    policy::{AgentBudget, Limits},
};

/// The share of a limit at which the user is warned.
const WARNING: f64 = 0.8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource {
    /// In seconds.
    Time,
    Steps,
    Denials,
    JudgeTokens,
    JudgeUsd,
    AgentTokens,
    AgentUsd,
}

/// Its key in `[limits]`.
impl fmt::Display for Resource {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Time => "time",
            Self::Steps => "steps",
            Self::Denials => "denials",
            Self::JudgeTokens => "judge_tokens",
            Self::JudgeUsd => "judge_usd",
            Self::AgentTokens => "agent_tokens",
            Self::AgentUsd => "agent_usd",
        })
    }
}

struct Meter {
    resource: Resource,
    used: f64,
    /// What the policy allows. A person can add as much again.
    allowance: f64,
    limit: f64,
    has_warned: bool,
}

/// One meter for each limit that is set.
pub struct Budgets(Vec<Meter>);

impl Budgets {
    pub fn new(limits: &Limits, agent: &AgentBudget) -> Self {
        let count = |limit: Option<u64>| limit.map(|count| count as f64);
        let allowances: [(Resource, Option<f64>); 7] = [
            (Resource::Time, limits.time.map(|time| time.as_secs_f64())),
            (Resource::Steps, count(limits.steps)),
            (Resource::Denials, count(limits.denials)),
            (Resource::JudgeTokens, count(limits.judge_tokens)),
            (Resource::JudgeUsd, limits.judge_usd),
            (Resource::AgentTokens, count(agent.tokens)),
            (Resource::AgentUsd, agent.usd),
        ];
        let meter = |resource, limit| Meter { resource, used: 0.0, allowance: limit, limit, has_warned: false };
        Self(allowances.into_iter().filter_map(|(resource, limit)| Some(meter(resource, limit?))).collect())
    }

    fn meter(&self, resource: Resource) -> Option<&Meter> {
        self.0.iter().find(|meter| meter.resource == resource)
    }

    pub fn is_limited(&self, resource: Resource) -> bool {
        self.meter(resource).is_some()
    }

    pub fn is_spent(&self, resource: Resource) -> bool {
        self.meter(resource).is_some_and(|meter| meter.used >= meter.limit)
    }

    /// Returns a warning, once, when most of the limit is gone.
    pub fn spend(&mut self, resource: Resource, amount: f64) -> Option<String> {
        let meter: &mut Meter = self.0.iter_mut().find(|meter| meter.resource == resource)?;
        meter.used += amount;
        let is_due: bool = !meter.has_warned && meter.used >= WARNING * meter.limit;
        meter.has_warned |= is_due;
        let percent: f64 = 100.0 * (meter.used / meter.limit).min(1.0);
        is_due.then(|| format!("{percent:.0}% of {} is used", self.name(resource)))
    }

    pub fn extend(&mut self, resource: Resource) {
        for meter in self.0.iter_mut().filter(|meter| meter.resource == resource) {
            meter.limit += meter.allowance;
            meter.has_warned = false;
        }
    }

    /// As in "the limit `steps` (50)".
    pub fn name(&self, resource: Resource) -> String {
        let limit: f64 = self.meter(resource).map_or(f64::INFINITY, |meter| meter.limit);
        match Duration::try_from_secs_f64(limit).ok().filter(|_| resource == Resource::Time) {
            Some(time) => format!("the limit `{resource}` ({})", humantime::format_duration(time)),
            None => format!("the limit `{resource}` ({limit})"),
        }
    }

    pub fn status(&self) -> Vec<Budget> {
        let budget =
            |meter: &Meter| Budget { name: meter.resource.to_string(), used: meter.used, limit: Some(meter.limit) };
        self.0.iter().map(budget).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_warns_once_and_can_be_extended() {
        let mut budgets = Budgets::new(&Limits { steps: Some(5), ..Limits::default() }, &AgentBudget::default());
        let warnings: Vec<_> = (0..5).map(|_| budgets.spend(Resource::Steps, 1.0)).collect();
        assert_eq!(warnings, [None, None, None, Some("80% of the limit `steps` (5) is used".into()), None]);
        assert!(budgets.is_spent(Resource::Steps) && !budgets.is_spent(Resource::Denials));
        budgets.extend(Resource::Steps);
        assert!(!budgets.is_spent(Resource::Steps));
        assert_eq!(budgets.spend(Resource::Steps, 3.0).unwrap(), "80% of the limit `steps` (10) is used");
    }
}
