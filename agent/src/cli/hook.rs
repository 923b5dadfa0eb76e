//! The command that a coding agent's hooks run, and its set-up.

use std::{
    env,
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
};

use anyhow::Result;

use crate::{
    floor,
    hook::{self, Agent, Payload},
    state::Dirs,
    text::Escaped,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Tell the supervisor what a coding agent is doing, and the agent what was refused
    Hook {
        agent: Agent,
        /// Add this command to the agent's settings
        #[arg(long)]
        install: bool,
        /// Take it out of the agent's settings
        #[arg(long, conflicts_with = "install")]
        remove: bool,
    },
}

impl Command {
    pub fn run(self) -> Result<ExitCode> {
        let Self::Hook { agent, install, remove } = self;
        if install || remove {
            set_up(agent, install)?;
        } else if let Err(error) = report(agent) {
            // To an agent, any other status than 0 is a complaint or a veto.
            eprintln!("syshold: the hook could not reach its supervisor: {error:#}");
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Outside a sandbox there is nobody to tell.
fn report(agent: Agent) -> Result<()> {
    let payload: Payload = Payload::read(agent, io::stdin().lock());
    let Some(socket) = env::var_os(hook::VARIABLE) else { return Ok(()) };
    if let Some(reply) = payload.reply(&hook::exchange(&socket, &payload.claim)?) {
        writeln!(io::stdout(), "{reply}")?;
    }
    Ok(())
}

pub fn set_up(agent: Agent, install: bool) -> Result<()> {
    floor::become_invoking_user()?;
    let file: PathBuf = agent.settings(Dirs::from_env()?.home);
    let has_changed: bool = if install { hook::install(agent, &file)? } else { hook::remove(agent, &file)? };
    let state: &str = match (install, has_changed) {
        (true, true) => "now has",
        (true, false) => "already has",
        (false, true) => "no longer has",
        (false, false) => "did not have",
    };
    writeln!(io::stdout(), "{} {state} syshold's hooks", Escaped::new(&file))?;
    if install && agent == Agent::Codex {
        writeln!(io::stdout(), "Codex runs them once you have trusted them: start it, and open /hooks")?;
    }
    Ok(())
}
