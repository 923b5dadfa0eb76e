//! `syshold init`: from a project and the programs on `PATH` to the command that starts a sandbox.

use std::{
    env,
    fs::File,
    io::{self, Write},
    path::Path,
    process::ExitCode,
};

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use syshold_core::paths::find_program;

use super::{hook::set_up, question};
use crate::{
    action::Facts,
    floor,
    hook::{self, Agent},
    policy::{self, WORKSPACE_POLICY},
    state::Dirs,
    supervisor::Ready,
    text::Escaped,
    workspace::Workspace,
};

#[derive(clap::Args)]
pub struct Init {
    /// Add the hooks without asking
    #[arg(long, short)]
    yes: bool,
}

impl Init {
    /// A step that fails is reported, and stops no other.
    pub fn run(self) -> Result<ExitCode> {
        floor::become_invoking_user()?;
        let (dirs, root) = (Dirs::from_env()?, env::current_dir().context("cannot find the current directory")?);
        let holds_home = dirs.home.canonicalize().is_ok_and(|home| home.starts_with(&root));
        ensure!(!holds_home, "a sandbox here could write your whole home; run `syshold init` in a project's directory");
        let (agents, tools) = (installed(policy::agent_commands()), installed(policy::tool_commands()));
        let mut out = io::stdout();
        writeln!(out, "agents: {}", list(&agents))?;
        writeln!(out, "tools:  {}", list(&tools))?;

        let with_hooks = agents.iter().filter_map(|&name| Some((name, Agent::from_str(name, false).ok()?)));
        let mut outcomes = Vec::from_iter(with_hooks.map(|(name, agent)| self.offer_hooks(name, agent, &dirs)));
        outcomes.push(write_policy(&root));
        let failures = Vec::from_iter(outcomes.into_iter().filter_map(Result::err));
        failures.iter().for_each(|error| eprintln!("syshold: {error:#}"));
        if let Err(error) = Ready::seccomp() {
            eprintln!("syshold: {error:#}; `syshold doctor` says what can run here");
        }
        writeln!(out, "\nNow run:  syshold run -- {}", first_command(&agents))?;
        Ok(if failures.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }

    fn offer_hooks(&self, name: &str, agent: Agent, dirs: &Dirs) -> Result<()> {
        let file = agent.settings(dirs.home.clone());
        if !hook::is_installed(agent, &file) {
            if find_program("syshold").is_none() {
                bail!(
                    "{name}'s hooks would not find `syshold`; put it on PATH, then run `syshold hook {name} --install`"
                );
            }
            let offer = format!("Hooks tell {name} why a call was refused. Add them to {}?", Escaped::new(&file));
            if !self.yes && question::ask(&offer)? != Some(true) {
                return Ok(writeln!(io::stdout(), "{name} has no hooks; `syshold hook {name} --install` adds them")?);
            }
        }
        set_up(agent, true)
    }
}

fn installed(commands: impl Iterator<Item = &'static str>) -> Vec<&'static str> {
    commands.filter(|command| find_program(command).is_some()).collect()
}

fn list(names: &[&str]) -> String {
    if names.is_empty() { "none that syshold knows is on PATH".into() } else { names.join(", ") }
}

fn first_command<'a>(agents: &[&'a str]) -> &'a str {
    match agents.first() {
        // Its own sandbox cannot start inside this one.
        Some(&"codex") => "codex --sandbox danger-full-access",
        Some(agent) => agent,
        None => "$SHELL",
    }
}

fn write_policy(root: &Path) -> Result<()> {
    let mut workspace = Workspace::discover(root)?;
    let text = policy::starter(root, |directory| workspace.status(directory, true).contains(Facts::IGNORED));
    match File::create_new(root.join(WORKSPACE_POLICY)).and_then(|mut file| file.write_all(text.as_bytes())) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
            bail!("{WORKSPACE_POLICY} exists already; edit it, or remove it to start again")
        }
        written => written.with_context(|| format!("cannot write {WORKSPACE_POLICY}"))?,
    }
    Ok(writeln!(io::stdout(), "wrote {WORKSPACE_POLICY}")?)
}
