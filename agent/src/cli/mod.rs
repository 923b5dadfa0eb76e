//! The command line. Each file holds one group of commands.

mod daemon;
mod demo;
mod doctor;
mod grants;
mod holds;
mod hook;
mod init;
mod log;
mod ntfy;
mod policy;
mod question;
mod review;
mod run;
mod undo;

use std::{io, process::ExitCode};

use anyhow::Result;
use clap::Parser;

use crate::supervisor;

/// Holds the risky system calls of a command until policy or a person decides
#[derive(Parser)]
#[command(name = "syshold", version)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    #[command(flatten)]
    Run(run::Command),
    #[command(flatten)]
    Holds(holds::Command),
    #[command(flatten)]
    Log(log::Command),
    #[command(flatten)]
    Undo(undo::Command),
    #[command(flatten)]
    Review(review::Command),
    #[command(flatten)]
    Ntfy(ntfy::Command),
    #[command(flatten)]
    Policy(policy::Command),
    #[command(flatten)]
    Hook(hook::Command),
    #[command(flatten)]
    Daemon(daemon::Command),
}

impl Command {
    fn run(self) -> Result<ExitCode> {
        match self {
            Self::Run(command) => command.run(),
            Self::Holds(command) => command.run(),
            Self::Log(command) => command.run(),
            Self::Undo(command) => command.run(),
            Self::Review(command) => command.run(),
            Self::Ntfy(command) => command.run(),
            Self::Policy(command) => command.run(),
            Self::Hook(command) => command.run(),
            Self::Daemon(command) => command.run(),
        }
    }
}

pub fn main() -> ExitCode {
    let is_run: bool = std::env::args_os().nth(1).is_some_and(|word| word == "run");
    let failure = |usual: u8| ExitCode::from(if is_run { supervisor::FAILED } else { usual });
    let cli: Cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(help) if !help.use_stderr() => help.exit(),
        Err(error) => {
            let _ = error.print();
            return failure(2);
        }
    };
    match cli.command.run() {
        Ok(status) => status,
        // As in `syshold log | head`: the reader has what it wanted.
        Err(error) if !is_run && is_broken_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("syshold: {error:#}");
            failure(1)
        }
    }
}

fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}
