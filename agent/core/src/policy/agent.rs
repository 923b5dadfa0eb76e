//! What a policy says of a coding agent: its profile, its state and its memory.

use std::{
    ffi::{OsStr, OsString},
    mem::take,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use serde::Deserialize;

use super::{
    Policy, builtin, diagnostic,
    document::Document,
    mirrors::Mirrors,
    pattern::{Doubt, Many},
    rule::{CHANGES, Rule},
    rules::{Layer, Placed},
    source::Source,
    value::Fact,
};
use crate::{
    action::{Facts, Tier},
    call::{Names, Pattern},
    text::Escaped,
};

/// `--profile none` keeps a known command from picking its own.
pub const NO_PROFILE: &str = "none";

/// The commands that are not called as their profile is.
const COMMANDS: [(&str, &str); 2] = [("mini", "mini-swe-agent"), ("autogpt.sh", "autogpt")];

/// What becomes of an agent's changes to its memory files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Memory {
    #[default]
    Keep,
    ReadOnly,
    /// They are put back when the run ends.
    Forget,
}

/// The profile that was named, or else that of the command, if it is a known agent.
pub fn choose_profile(named: Option<String>, command: &OsStr) -> Option<String> {
    named.or_else(|| profile_for(command).map(str::to_owned)).filter(|name| name != NO_PROFILE)
}

fn profile_for(command: &OsStr) -> Option<&'static str> {
    let name: &OsStr = Path::new(command).file_name()?;
    commands().find(|(command, _)| *command == name).map(|(_, profile)| profile)
}

/// The commands that start the known agents.
pub fn agent_commands() -> impl Iterator<Item = &'static str> {
    commands().map(|(command, _)| command)
}

pub fn agent_names() -> Names {
    Names(agent_commands().map(|command| Pattern::Exact(command.into())).collect())
}

fn commands() -> impl Iterator<Item = (&'static str, &'static str)> {
    builtin::profiles().map(|profile| (profile, profile)).chain(COMMANDS)
}

/// An agent's profile, or a built-in policy such as `strict`.
pub(super) fn profile(name: &str) -> Result<Source> {
    let folder: &str = if builtin::names().contains(&name) { "" } else { builtin::PROFILES };
    Source::builtin(&format!("{folder}{name}")).with_context(|| {
        let known: Vec<&str> = builtin::profiles().chain(builtin::names()).chain([NO_PROFILE]).collect();
        let nearest: String = diagnostic::nearest(name, &known).map(|guess| format!(" ({guess})")).unwrap_or_default();
        format!("no profile is called `{}`{nearest}; there are {}", Escaped::new(name), known.join(", "))
    })
}

impl Policy {
    pub(super) fn apply_agent(&mut self, file: &mut Document) {
        let state: Vec<PathBuf> = file.agent.state.iter().flat_map(|root| root.expand(&self.places)).collect();
        self.files.write.extend(state.iter().cloned());
        self.files.state.extend(state);
        file.agent.memory_files.patterns_mut().for_each(|glob| glob.bind(&self.places, true));
        self.memory_files.append(take(&mut file.agent.memory_files));
        self.agent_arguments.extend(take(&mut file.agent.arguments).into_iter().map(|word| word.0.into()));
        let mut endpoints: Mirrors = Mirrors::default();
        endpoints.add(&file.agent.endpoint_files, &file.agent.endpoint_variables, &self.places);
        self.rules.endpoints.extend(endpoints.hosts);
    }

    /// In a layer of its own, so that no rule about the agent's state reopens them.
    pub(super) fn guard_memory(&mut self) {
        if self.settings.memory == Memory::ReadOnly && !self.memory_files.is_empty() {
            let reason: &str = "the policy makes the agent's memory read-only";
            let rule: Rule = Rule::blanket("memory-read-only", &CHANGES, Tier::Deny, reason);
            let (path, unless) = (Some(self.memory_files.clone()), Many(vec![Fact(Facts::DISPOSABLE)]));
            let rule: Rule = Rule { path, unless, ..rule };
            self.rules
                .layers
                .push(Layer { name: "memory", rules: vec![Placed { rule, place: "built in".to_owned() }] });
        }
    }

    /// Puts the arguments that an agent needs in a sandbox before its others, if the command is the agent of this profile.
    pub fn add_agent_arguments(&self, profile: Option<&str>, command: &mut Vec<OsString>) {
        if profile.is_some() && profile_for(&command[0]) == profile {
            let missing = Vec::from_iter(self.agent_arguments.iter().filter(|word| !command.contains(word)).cloned());
            command.splice(1..1, missing);
        }
    }

    pub fn is_memory_file(&self, path: &Path) -> bool {
        self.memory_files.admits(Doubt::Matches, |glob, _| glob.matches(path))
    }
}
