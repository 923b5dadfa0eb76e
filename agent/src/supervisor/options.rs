//! What the user says about one run.

use std::{ffi::OsString, fmt, path::PathBuf};

use clap::builder::{OsStringValueParser, TypedValueParser};
use serde::Serialize;

use crate::{action::Backend, script::Pin};

#[derive(Debug, clap::Args)]
pub struct Options {
    /// A policy file, or the name of a built-in policy, applied after your own
    #[arg(long, value_name = "FILE")]
    pub policy: Option<PathBuf>,
    /// Add what a coding agent needs: its settings, its key and its hosts [default: that of a known command, or `none`]
    #[arg(long, value_name = "NAME")]
    pub profile: Option<String>,
    /// How calls are stopped
    #[arg(long, default_value = "auto")]
    pub backend: Preference,
    /// Who decides what the policy holds
    #[arg(long, default_value = "auto")]
    pub mode: Mode,
    /// What asking a person means [default: prompt on a terminal, else wait if the policy has ntfy, else deny]
    #[arg(long, value_name = "HOW")]
    pub on_hold: Option<OnHold>,
    /// What the command is meant to do, for the judge and the log
    #[arg(long, value_name = "TEXT")]
    pub task: Option<String>,
    /// Hold the loading of any other bytes from PATH than those there now, or those with this digest
    #[arg(long, value_name = "PATH[=SHA256]", value_parser = OsStringValueParser::new().map(Pin::from))]
    pub pin: Vec<Pin>,
    /// What the sandbox may connect to
    #[arg(long, default_value = "policy")]
    pub network: Reach,
    /// Log what would be held, and let it pass
    #[arg(long)]
    pub dry_run: bool,
    /// Ignore the answers remembered from earlier runs
    #[arg(long)]
    pub fresh: bool,
    /// Leave out the start-up line and the closing summary
    #[arg(long, short)]
    pub quiet: bool,
    /// The command and its arguments
    #[arg(value_name = "CMD", required = true, trailing_var_arg = true)]
    pub command: Vec<OsString>,
}

/// What one run is granted beyond its policy.
#[derive(Debug, Default, clap::Args)]
pub struct Extras {
    /// Let the sandbox read this file or directory too
    #[arg(long, value_name = "PATH")]
    pub read: Vec<PathBuf>,
    /// Let the sandbox change this file or directory too, as it may the workspace
    #[arg(long, value_name = "PATH")]
    pub write: Vec<PathBuf>,
    /// Pass a variable that would be removed
    #[arg(long, value_name = "NAME")]
    pub env: Vec<OsString>,
    /// Lend a credential, and judge each use of it: `github`, `gitlab`, `npm`, `pypi`, `ssh`, `gpg` or `agent-key`
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    pub with: Vec<String>,
    /// Let other machines reach a listener on this port
    #[arg(long, value_name = "PORT", value_parser = clap::value_parser!(u16).range(1..))]
    pub expose: Vec<u16>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Preference {
    /// eBPF where it can be had, otherwise seccomp
    Auto,
    /// Hooks in the kernel; needs the daemon or sudo
    Ebpf,
    /// User notification; needs no privilege
    Seccomp,
}

impl Preference {
    pub fn named(self) -> Option<Backend> {
        match self {
            Self::Auto => None,
            Self::Ebpf => Some(Backend::Ebpf),
            Self::Seccomp => Some(Backend::Seccomp),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    /// A person decides every hold
    AskFirst,
    /// A model, if there is one, may allow what is of tier `judge`
    Auto,
    /// Every hold is allowed and logged; `deny` and undo stay in force
    Unsupervised,
}

impl fmt::Display for Mode {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum OnHold {
    /// Ask on the terminal
    Prompt,
    /// Wait for `syshold approve` or `syshold deny`, until the timeout
    Wait,
    /// Deny at once
    Deny,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Reach {
    /// Whatever the policy allows
    Policy,
    /// Only the sandbox's own listeners
    None,
}
