//! Files in, validated rules out, and a pure decision.
//!
//! [`Policy::load`] does all the reading: `layers` finds the files, `source` follows `extends`, `document` parses each
//! and `merge` combines them. After that, deciding never looks at the disk.

mod adopt;
mod agent;
mod budget;
mod builtin;
mod credential;
mod diagnostic;
mod document;
mod environment;
mod files;
mod keys;
mod layers;
mod learn;
mod login;
mod merge;
mod mirrors;
mod ntfy;
mod outside;
mod pattern;
mod requests;
mod rule;
mod rules;
mod settings;
mod show;
mod source;
mod starter;
#[cfg(test)]
mod tests;
mod trust;
mod value;
mod watch;

use std::{env, ffi::OsString, net::IpAddr, path::Path};

use anyhow::{Context, Result};

pub use adopt::Draft;
pub use agent::{Memory, agent_commands, agent_names, choose_profile};
pub use budget::AgentBudget;
pub use builtin::tool_commands;
pub use credential::{Credential, Source};
pub use keys::KeyAgents;
pub use layers::Sources;
pub use learn::learn;
pub use ntfy::Ntfy;
pub use pattern::{resolve_existing, resolve_parent};
pub use rules::Match;
pub use settings::{Api, Judge, Limits, Settings};
pub use show::{show, show_with};
pub use starter::starter;
pub use trust::{WORKSPACE_POLICY, distrust, trust};
pub use value::fact;

use self::{
    layers::{HOST_POLICY, Layers},
    pattern::{Glob, List, PathGlob, Places},
};
use crate::{
    action::{Action, Facts, Lineage, Ruling, Tier},
    state::Dirs,
    text::Escaped,
};

#[derive(Debug)]
pub struct Policy {
    rules: rules::Rules,
    files: files::Files,
    scripts: document::Scripts,
    git_keys: List<Glob>,
    memory_files: List<PathGlob>,
    agent_arguments: Vec<OsString>,
    environment: environment::Environment,
    settings: Settings,
    budget: AgentBudget,
    key_agents: KeyAgents,
    ntfy: Option<Ntfy>,
    places: Places,
    warnings: Vec<String>,
    earlier_files: Vec<String>,
}

impl Policy {
    /// Reads every layer.
    pub fn load(sources: &Sources, dirs: &Dirs, workspace: &Path) -> Result<Self> {
        Self::load_with(sources, &[], dirs, workspace)
    }

    /// The same, with the presets that `--with` would name.
    pub fn load_with(sources: &Sources, presets: &[String], dirs: &Dirs, workspace: &Path) -> Result<Self> {
        Self::load_in(sources, presets, dirs, places(dirs, workspace)?, Path::new(HOST_POLICY))
    }

    fn load_in(sources: &Sources, presets: &[String], dirs: &Dirs, places: Places, host_policy: &Path) -> Result<Self> {
        let layers: Layers = Layers::read(sources, presets, dirs, &places.workspace, host_policy)?;
        let mut policy: Self = Self::merge(layers, places);
        if sources.no_network {
            policy.deny_network();
        }
        policy.warnings.extend(policy.budget.warning());
        policy.settings.check().and(policy.budget.check())?;
        Ok(policy)
    }

    /// Reads one file or built-in policy and what it extends, and no other layer.
    pub fn load_alone(name: &Path, dirs: &Dirs, workspace: &Path) -> Result<Self> {
        let policy: Self = Self::merge(Layers::alone(name, dirs)?, places(dirs, workspace)?);
        policy.settings.check().and(policy.budget.check())?;
        Ok(policy)
    }

    pub fn decide(&self, action: &Action, lineage: &Lineage) -> Ruling {
        self.rules.decide(action, None, lineage)
    }

    /// Decides a connection to a name again, now that the name is known to stand for `answer`.
    pub fn decide_resolved(&self, action: &Action, answer: IpAddr, lineage: &Lineage) -> Ruling {
        self.rules.decide(action, Some(answer.to_canonical()), lineage)
    }

    /// Whether a rule holds an action, or would once a secret has been read. Only if not may a gate let it repeat
    /// unseen. `answer` is as for [`Self::decide_resolved`].
    pub fn may_hold(&self, action: &Action, answer: Option<IpAddr>, lineage: &Lineage) -> bool {
        let later: Action = Action { facts: action.facts | Facts::AFTER_SECRET, ..action.clone() };
        [action, &later].into_iter().any(|action| {
            self.decide(action, lineage).tier >= Tier::Judge
                || answer.is_some_and(|answer| self.decide_resolved(action, answer, lineage).tier >= Tier::Judge)
        })
    }

    /// Every rule that matches an action, layer by layer, in the order in which they are written.
    pub fn matches(&self, action: &Action, lineage: &Lineage) -> Vec<Match<'_>> {
        self.rules.matches(action, lineage)
    }

    /// Whether giving a git key, written `section.subsection.name`, this value can make git run a program.
    pub fn runs_programs(&self, key: &str, value: &[u8]) -> bool {
        let key: String = key.to_ascii_lowercase();
        let setting: String = format!("{key}={}", String::from_utf8_lossy(value));
        self.git_keys.lists(|glob| glob.matches(&key) || glob.matches(&setting))
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// What was ignored, in lines that are safe to print.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }
}

/// Targets have their symlinks resolved, so the places that rules start from must have too.
fn places(dirs: &Dirs, workspace: &Path) -> Result<Places> {
    let resolve =
        |path: &Path| pattern::resolve_existing(path).with_context(|| format!("cannot resolve {}", Escaped::new(path)));
    let (home, workspace) = (resolve(&dirs.home)?, resolve(workspace)?);
    Ok(Places { home, workspace, variables: env::vars_os().collect(), annexes: Default::default() })
}
