//! `xtask/suites.toml`, which says what CI leaves to `--whole`. The file describes its own format.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

pub type Variables = BTreeMap<String, String>;

#[derive(Deserialize)]
pub struct Plan(BTreeMap<String, Suite>);

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Suite {
    pub guests_only: bool,
    pub every_guest: bool,
    pub no_sandbox: Filters,
    pub too_large: Filters,
    pub own_daemon: Filters,
    pub mostly_asleep: Filters,
    pub emulated: Variables,
    pub oldest_seccomp_tag: Option<String>,
    pub ci: Shortened,
}

/// What CI runs of a suite.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Shortened {
    pub host_skips: Filters,
    pub contained: Filters,
    pub ebpf: Filters,
    pub ebpf_skips: Filters,
    pub ebpf_tag: Option<String>,
    pub oldest_seccomp: Filters,
}

/// Parts of tests' names.
#[derive(Clone, Default, Deserialize)]
pub struct Filters(pub Vec<String>);

impl Filters {
    pub fn matches(&self, test: &str) -> bool {
        self.0.iter().any(|part| test.contains(part))
    }
}

impl Plan {
    pub fn committed() -> Result<Self> {
        toml::from_str(include_str!("../../suites.toml")).context("xtask/suites.toml is invalid")
    }

    pub fn suite(&self, name: &str) -> Result<&Suite> {
        let known = || Vec::from_iter(self.0.keys().map(String::as_str)).join(", ");
        self.0.get(name).with_context(|| format!("there is no suite named {name}; there are {}", known()))
    }

    /// Whoever adds a suite must decide where it runs.
    pub fn check_covers(&self, built: &BTreeSet<&str>) -> Result<()> {
        let planned = self.0.keys().map(String::as_str).collect();
        let odd = Vec::from_iter(built.symmetric_difference(&planned).copied()).join(", ");
        ensure!(odd.is_empty(), "xtask/suites.toml must have a table for each suite and no other; see {odd}");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_suite_without_a_table_and_a_table_without_a_suite_are_named() {
        let plan: Plan = toml::from_str("[kept]\n[gone]").unwrap();
        assert!(plan.check_covers(&["kept", "gone"].into()).is_ok());
        assert!(plan.check_covers(&["kept", "new"].into()).unwrap_err().to_string().ends_with("see gone, new"));
    }
}
