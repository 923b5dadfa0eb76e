//! Commands that show and answer holds.

use std::{
    io::{self, Write},
    process::ExitCode,
};

use anyhow::Result;

use crate::{
    floor,
    person::{
        Answer, Hold, HoldId, Scope,
        control::{self, Survey},
        prompt, watch,
    },
    state::Dirs,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the calls that wait for your answer, in all your sandboxes
    Holds {
        /// Print one JSON object a line
        #[arg(long)]
        json: bool,
    },
    /// Let a held call go ahead
    Approve {
        /// The hold, as `syshold holds` names it
        id: HoldId,
        /// How far the approval reaches
        #[arg(long = "for", value_name = "SCOPE", default_value = "once")]
        scope: Scope,
        /// Also approve the sandbox's next N holds
        #[arg(long, value_name = "N", conflicts_with = "scope", value_parser = clap::value_parser!(u32).range(1..))]
        next: Option<u32>,
    },
    /// Make a held call fail
    Deny {
        /// The hold, as `syshold holds` names it
        id: HoldId,
        /// Tell the agent why
        #[arg(long, value_name = "TEXT")]
        message: Option<String>,
        /// Also end the sandbox
        #[arg(long, conflicts_with = "message")]
        stop: bool,
    },
    /// Follow all your sandboxes on one screen, and answer their holds
    Watch,
}

impl Command {
    pub fn run(self) -> Result<ExitCode> {
        // `sudo syshold run` keeps its state in the caller's home, so `sudo syshold holds` looks there too.
        floor::become_invoking_user()?;
        let dirs: Dirs = Dirs::from_env()?;
        match self {
            Self::Holds { json } => list(&dirs, json),
            Self::Approve { id, scope, next } => answer(&dirs, id, next.map_or(Answer::Approve(scope), Answer::Next)),
            Self::Deny { id, stop: true, .. } => answer(&dirs, id, Answer::Stop),
            Self::Deny { id, message, .. } => answer(&dirs, id, Answer::Deny { message }),
            Self::Watch => watch::run(&dirs).map(|()| ExitCode::SUCCESS),
        }
    }
}

fn list(dirs: &Dirs, json: bool) -> Result<ExitCode> {
    let Survey { sandboxes, failures } = control::survey(dirs)?;
    let holds: Vec<&Hold> = sandboxes.iter().flat_map(|sandbox| &sandbox.holds).collect();
    let mut out: io::StdoutLock<'_> = io::stdout().lock();
    for hold in &holds {
        if json {
            writeln!(out, "{}", serde_json::to_string(hold)?)?;
        } else {
            writeln!(out, "{}  {}", hold.id, prompt::headline(hold))?;
            prompt::describe(hold).iter().try_for_each(|(_, row)| writeln!(out, "  {row}"))?;
            writeln!(out, "  in     sandbox {}, waiting for {}\n", hold.sandbox, prompt::age(hold))?;
        }
    }
    if holds.is_empty() && failures.is_empty() && !json {
        eprintln!("syshold: nothing is held");
    }
    failures.iter().for_each(|error| eprintln!("syshold: {error:#}"));
    Ok(if failures.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn answer(dirs: &Dirs, id: HoldId, answer: Answer) -> Result<ExitCode> {
    let rule = control::answer_and_hear(dirs, id, answer.clone())?;
    write!(io::stdout(), "{id}: {answer}\n{}", rule.unwrap_or_default())?;
    Ok(ExitCode::SUCCESS)
}
