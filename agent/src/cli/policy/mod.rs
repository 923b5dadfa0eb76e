//! Commands on policies.

mod explain;
mod history;
mod learn;
mod replay;
mod retrial;

use std::{
    env,
    io::{self, Write},
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, Result};

use crate::{
    floor,
    policy::{self, Policy, Sources, WORKSPACE_POLICY},
    state::Dirs,
    text::Escaped,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Check, show, explain, draft and trust policies
    #[command(subcommand)]
    Policy(PolicyCommand),
    /// Decide the actions of an earlier run again, and print what differs
    Replay(replay::Options),
}

#[derive(clap::Subcommand)]
pub enum PolicyCommand {
    /// Validate a policy; exit 1 if it is invalid
    Check {
        /// A file or a built-in policy [default: all that `syshold run` would read here]
        file: Option<PathBuf>,
    },
    /// Print the merged policy that applies here
    Show(Choice),
    /// Say which rule decides an action
    Explain(explain::Options),
    /// Draft the narrowest rules that would have spared the questions of an earlier run
    Learn {
        /// A sandbox's id, its log, or what `syshold log --json` printed [default: the latest sandbox]
        log: Option<PathBuf>,
    },
    /// Let this workspace's .syshold.toml, as it is now, loosen the policy too
    Trust {
        /// Withdraw the trust
        #[arg(long)]
        revoke: bool,
    },
}

/// The options of `run` that choose a policy.
#[derive(clap::Args)]
pub struct Choice {
    /// A file or a built-in policy, applied over your own
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// A coding agent's profile
    #[arg(long, value_name = "NAME")]
    profile: Option<String>,
    /// A preset, as for `run`
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    with: Vec<String>,
}

impl Choice {
    fn sources(&self) -> Sources {
        Sources { file: self.policy.clone(), profile: self.profile.clone(), ..Sources::default() }
    }
}

impl Command {
    pub fn run(self) -> Result<ExitCode> {
        floor::become_invoking_user()?;
        let dirs: Dirs = Dirs::from_env()?;
        let workspace: PathBuf = env::current_dir().context("cannot find the current directory")?;
        let report: String = match self {
            Self::Replay(options) => return options.replay(&dirs),
            Self::Policy(PolicyCommand::Learn { log }) => return learn::learn(log.as_deref(), &dirs),
            Self::Policy(PolicyCommand::Check { file }) => check(file.as_deref(), &dirs, &workspace)?,
            Self::Policy(PolicyCommand::Show(choice)) => {
                load(&choice.sources(), &choice.with, &dirs, &workspace)?;
                policy::show_with(&choice.sources(), &choice.with, &dirs, &workspace)?
            }
            Self::Policy(PolicyCommand::Explain(options)) => options.explain(&dirs, &workspace)?,
            Self::Policy(PolicyCommand::Trust { revoke: false }) => {
                let files: Vec<PathBuf> = policy::trust(&dirs, &workspace)?;
                files.iter().map(|file| format!("trusted until it changes: {}\n", Escaped::new(file))).collect()
            }
            Self::Policy(PolicyCommand::Trust { revoke: true }) => {
                let state: &str = if policy::distrust(&dirs, &workspace)? { "is no longer" } else { "was not" };
                format!("{WORKSPACE_POLICY} {state} trusted\n")
            }
        };
        io::stdout().write_all(report.as_bytes())?;
        Ok(ExitCode::SUCCESS)
    }
}

/// Loads every layer, and says what was ignored.
fn load(sources: &Sources, presets: &[String], dirs: &Dirs, workspace: &Path) -> Result<Policy> {
    let policy: Policy = Policy::load_with(sources, presets, dirs, workspace)?;
    policy.warnings().iter().for_each(|warning| eprintln!("syshold: {warning}"));
    Ok(policy)
}

fn check(file: Option<&Path>, dirs: &Dirs, workspace: &Path) -> Result<String> {
    match file {
        Some(file) => Policy::load_alone(file, dirs, workspace).map(|_| format!("{} is valid\n", Escaped::new(file))),
        None => load(&Sources::default(), &[], dirs, workspace).map(|_| "the policy here is valid\n".to_owned()),
    }
}
