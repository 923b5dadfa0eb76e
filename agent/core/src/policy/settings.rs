//! The settings of a policy that are plain values, and how files combine them.

use std::time::Duration;

use anyhow::{Result, bail};
use serde::Deserialize;

use super::{
    agent::Memory,
    document::{self, Document},
};
use syshold_sys::cgroup;

use crate::action::Backend;

const HOLD_TIMEOUT: Duration = Duration::from_secs(10 * 60);
const JUDGE_TIMEOUT: Duration = Duration::from_secs(30);
const UNDO_SIZE: u64 = 5 * 1024 * 1024 * 1024;
const UNDO_AGE: Duration = Duration::from_secs(30 * 24 * 60 * 60);

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    /// The back end without which nothing may run.
    pub backend: Option<Backend>,
    pub limits: Limits,
    /// How long a hold waits for a person. With none, for ever.
    pub hold_timeout: Option<Duration>,
    /// A command that is given each hold; empty if there is none.
    pub notify: Vec<String>,
    /// The most bytes that the undo store keeps.
    pub undo_size: u64,
    pub undo_age: Duration,
    /// In the order in which they are tried.
    pub judges: Vec<Judge>,
    /// Sentences for the judge.
    pub constraints: Vec<String>,
    pub memory: Memory,
    /// What the user must know to run the agent in a sandbox.
    pub agent_note: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Limits {
    /// In bytes.
    pub memory: Option<u64>,
    pub cpus: Option<f64>,
    pub processes: Option<u64>,
    pub time: Option<Duration>,
    /// Commands that the sandbox's first process starts.
    pub steps: Option<u64>,
    pub denials: Option<u64>,
    pub judge_tokens: Option<u64>,
    pub judge_usd: Option<f64>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Judge {
    pub api: Api,
    pub url: String,
    pub model: String,
    /// The variable that holds the key.
    pub key_env: Option<String>,
    pub timeout: Duration,
    /// The ids of the rules whose actions it may judge; empty for all.
    pub rules: Vec<String>,
    /// US dollars for a million tokens sent.
    pub input_price: Option<f64>,
    /// US dollars for a million tokens received.
    pub output_price: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Api {
    Openai,
    Anthropic,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            backend: None,
            limits: Limits::default(),
            hold_timeout: Some(HOLD_TIMEOUT),
            notify: Vec::new(),
            undo_size: UNDO_SIZE,
            undo_age: UNDO_AGE,
            judges: Vec::new(),
            constraints: Vec::new(),
            memory: Memory::Keep,
            agent_note: None,
        }
    }
}

impl Settings {
    /// Lets a later file replace what it sets.
    pub(super) fn apply(&mut self, file: &Document) {
        self.backend = file.backend.or(self.backend);
        self.limits = self.limits.combine(&file.limits, Combine::Later);
        self.hold_timeout = file.holds.timeout.as_ref().map_or(self.hold_timeout, |timeout| timeout.0);
        self.undo_size = file.undo.max_size.as_ref().map_or(self.undo_size, |size| size.0);
        self.undo_age = file.undo.max_age.as_ref().map_or(self.undo_age, |age| age.0);
        self.memory = file.memory.unwrap_or(self.memory);
        self.agent_note = file.agent.note.as_ref().map(|note| note.0.clone()).or(self.agent_note.take());
        if let Some(notify) = &file.notify {
            self.notify.clone_from(notify);
        }
        if let Some(judge) = &file.judge {
            self.judges = judges(judge);
        }
        self.constrain(file);
    }

    /// Takes from a file only what makes the sandbox tighter.
    pub(super) fn tighten(&mut self, file: &Document) {
        self.backend = file.backend.filter(|backend| *backend == Backend::Ebpf).or(self.backend);
        self.limits = self.limits.combine(&file.limits, Combine::Lower);
    }

    /// What no one file can be blamed for.
    pub(super) fn check(&self) -> Result<()> {
        let is_unpriced = |judge: &&Judge| judge.input_price.is_none() || judge.output_price.is_none();
        match (self.limits.judge_usd, self.judges.iter().find(is_unpriced)) {
            (Some(_), Some(Judge { model, .. })) => {
                bail!("`judge_usd` cannot be counted for the model `{model}`; give it `input_price` and `output_price`")
            }
            _ => Ok(()),
        }
    }

    pub(super) fn constrain(&mut self, file: &Document) {
        self.constraints.extend(file.constraints.iter().map(|line| line.0.clone()));
    }
}

/// Which of two limits holds.
#[derive(Clone, Copy)]
enum Combine {
    Later,
    Lower,
}

impl Combine {
    fn of<T: PartialOrd>(self, earlier: Option<T>, later: Option<T>) -> Option<T> {
        match (self, earlier, later) {
            (Self::Lower, Some(earlier), Some(later)) if earlier < later => Some(earlier),
            (_, earlier, later) => later.or(earlier),
        }
    }
}

impl Limits {
    /// Those that a cgroup enforces.
    pub fn floor(&self) -> cgroup::Limits {
        cgroup::Limits { memory: self.memory, cpus: self.cpus, processes: self.processes }
    }

    fn combine(self, file: &document::Limits, how: Combine) -> Self {
        Self {
            memory: how.of(self.memory, file.memory.as_ref().map(|size| size.0)),
            cpus: how.of(self.cpus, file.cpus.map(|cpus| cpus.0)),
            processes: how.of(self.processes, file.processes.as_ref().map(|count| count.0)),
            time: how.of(self.time, file.time.as_ref().map(|time| time.0)),
            steps: how.of(self.steps, file.steps.as_ref().map(|count| count.0)),
            denials: how.of(self.denials, file.denials.as_ref().map(|count| count.0)),
            judge_tokens: how.of(self.judge_tokens, file.judge_tokens.as_ref().map(|count| count.0)),
            judge_usd: how.of(self.judge_usd, file.judge_usd.map(|amount| amount.0)),
        }
    }
}

/// A judge, then its fallbacks.
fn judges(written: &document::Judge) -> Vec<Judge> {
    let first: Judge = Judge {
        api: written.api,
        url: written.url.0.clone(),
        model: written.model.0.clone(),
        key_env: written.key_env.as_ref().map(|name| name.0.clone()),
        timeout: written.timeout.as_ref().map_or(JUDGE_TIMEOUT, |timeout| timeout.0),
        rules: written.rules.clone(),
        input_price: written.input_price.map(|price| price.0),
        output_price: written.output_price.map(|price| price.0),
    };
    std::iter::once(first).chain(written.fallback.iter().flat_map(judges)).collect()
}
