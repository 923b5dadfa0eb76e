//! One policy file, as it is written.

use std::{
    collections::{BTreeMap, HashSet},
    ops::Range,
};

use serde::Deserialize;
use toml::Spanned;

use super::{
    agent::Memory,
    budget::Price,
    credential,
    diagnostic::Fault,
    ntfy::Ntfy,
    pattern::{Glob, Host, List, PathGlob, Ports, Root},
    rule::{REQUESTS, Rule},
    settings::Api,
    value::{Amount, Count, Cpus, Line, Size, Span, Timeout, Url, Variable},
};
use crate::action::{Backend, Kind, Tier};

/// The version of the format that this build reads and writes.
pub const VERSION: i64 = 1;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Document {
    version: Option<Spanned<i64>>,
    pub extends: Option<Vec<Spanned<String>>>,
    pub backend: Option<Backend>,
    pub constraints: Vec<Line>,
    pub notify: Option<Vec<String>>,
    pub ntfy: Option<Ntfy>,
    pub memory: Option<Memory>,
    pub agent: Agent,
    pub tool: Tool,
    pub files: Files,
    pub git: Git,
    pub scripts: Scripts,
    pub environment: Environment,
    pub network: Network,
    pub keys: Keys,
    pub limits: Limits,
    pub holds: Holds,
    pub undo: Undo,
    pub judge: Option<Judge>,
    pub rule: Vec<Spanned<Rule>>,
    pub credential: Vec<credential::Entry>,
    pub price: Vec<Price>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table under `[keys]`")]
pub struct Keys {
    pub ssh: Option<bool>,
    pub gpg: Option<bool>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table under `[agent]`")]
pub struct Agent {
    pub state: Vec<Root>,
    pub memory_files: List<PathGlob>,
    pub endpoint_files: Vec<Root>,
    pub endpoint_variables: List<Glob>,
    pub model_hosts: List<Host>,
    pub arguments: Vec<Line>,
    pub note: Option<Line>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table under `[tool]`")]
pub struct Tool {
    /// This file's caches and directories are made only where one of these is on `PATH`.
    pub commands: Vec<Line>,
    /// What the tool would make as it starts, and the sandbox cannot.
    pub directories: Vec<Root>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with a `path`")]
pub struct CopyEntry {
    pub path: Root,
    #[serde(default)]
    pub keeps_tokens: bool,
    pub stand_in: Option<String>,
    pub variable: Option<Variable>,
    pub value: Option<Line>,
    pub place: Option<Root>,
    pub git_include: Option<Root>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table under `[files]`")]
pub struct Files {
    pub read: Vec<Root>,
    pub write: Vec<Root>,
    pub temporary: Vec<Root>,
    pub caches: Vec<Root>,
    pub closed: Vec<Root>,
    pub copies: Vec<CopyEntry>,
    pub disposable: List<PathGlob>,
    pub build_products: List<Glob>,
    pub secrets: List<Glob>,
    pub databases: List<Glob>,
    pub bulk_threshold: Option<Count>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table under `[git]`")]
pub struct Git {
    pub runs_programs: List<Glob>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table under `[scripts]`")]
pub struct Scripts {
    pub shells: List<Glob>,
    pub interpreters: List<Glob>,
    pub code: List<Glob>,
    pub login: Vec<Root>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table under `[environment]`")]
pub struct Environment {
    pub remove: List<Glob>,
    pub keep: List<Glob>,
    pub defaults: BTreeMap<Variable, Line>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table under `[network]`")]
pub struct Network {
    pub guarded_ports: Vec<Ports>,
    pub mirror_files: Vec<Root>,
    pub mirror_variables: List<Glob>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table under `[limits]`")]
pub struct Limits {
    pub memory: Option<Size>,
    pub cpus: Option<Cpus>,
    pub processes: Option<Count>,
    pub time: Option<Span>,
    pub steps: Option<Count>,
    pub denials: Option<Count>,
    pub judge_tokens: Option<Count>,
    pub judge_usd: Option<Amount>,
    pub agent_tokens: Option<Count>,
    pub agent_usd: Option<Amount>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table under `[holds]`")]
pub struct Holds {
    pub timeout: Option<Timeout>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table under `[undo]`")]
pub struct Undo {
    pub max_size: Option<Size>,
    pub max_age: Option<Span>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table under `[judge]`")]
pub struct Judge {
    pub api: Api,
    pub url: Url,
    pub model: Line,
    pub key_env: Option<Line>,
    pub timeout: Option<Span>,
    #[serde(default)]
    pub rules: Vec<String>,
    pub input_price: Option<Amount>,
    pub output_price: Option<Amount>,
    #[serde(default)]
    pub fallback: Vec<Judge>,
}

/// Only the version, which is read again when a file does not parse: a newer file has keys that we do not know.
#[derive(Deserialize)]
struct Header {
    version: Spanned<i64>,
}

impl Document {
    pub fn parse(text: &str) -> Result<Self, Fault> {
        let document: Self = toml::from_str(text).or_else(|error| {
            if let Ok(Header { version }) = toml::from_str(text) {
                check_version(Some(&version))?;
            }
            Err(Fault::from(error))
        })?;
        check_version(document.version.as_ref())?;
        document.check_rules()?;
        Ok(document)
    }

    fn check_rules(&self) -> Result<(), Fault> {
        let mut ids: HashSet<&str> = HashSet::new();
        for rule in &self.rule {
            let (span, rule): (Range<usize>, &Rule) = (rule.span(), rule.get_ref());
            let id: &str = &rule.id.0;
            if !ids.insert(id) {
                return Err(Fault::new(span, format!("two rules have the id `{id}`"), "give this one another"));
            }
            if rule.quiet && rule.tier != Tier::Deny {
                let mend = "give it `tier = \"deny\"`, or take `quiet` out";
                return Err(Fault::new(span, format!("rule `{id}` cannot be quiet"), mend));
            }
            if rule
                .defers_to
                .is_some_and(|kind| !REQUESTS.contains(&kind) || rule.holds() || rule.action.0 != [Kind::Exec])
            {
                let mend = "only a rule that allows `exec` can, to `request` or to `push`";
                return Err(Fault::new(span, format!("rule `{id}` cannot defer so"), mend));
            }
            if let Some((problem, mend)) = rule.contradiction() {
                return Err(Fault::new(span, format!("rule `{id}` {problem}, so it can never match"), mend));
            }
        }
        Ok(())
    }
}

fn check_version(version: Option<&Spanned<i64>>) -> Result<(), Fault> {
    match version {
        Some(version) if *version.get_ref() == VERSION => Ok(()),
        Some(version) => Err(Fault::new(
            version.span(),
            format!("this syshold does not read policies of version {}", version.get_ref()),
            format!("write `version = {VERSION}`, or upgrade syshold"),
        )),
        None => Err(Fault::new(0..0, "`version` is missing", format!("start the file with `version = {VERSION}`"))),
    }
}
