//! Commands that start a sandbox, prepare for one, or show what it will remember.

use std::process::ExitCode;

use anyhow::Result;

use super::{demo::Demo, doctor::Doctor, grants::Grants, init::Init};
use crate::supervisor::{self, Extras, Options};

#[derive(clap::Subcommand)]
#[expect(clippy::large_enum_variant, reason = "there is one, for the whole run")]
pub enum Command {
    /// Run a command in a sandbox whose workspace is the current directory
    ///
    /// Exits with the command's status; with 124 if a limit stops it, 125 if syshold fails, and 126 or 127 if the
    /// command cannot start.
    Run {
        #[command(flatten)]
        options: Options,
        #[command(flatten)]
        extras: Extras,
    },
    /// Show a hold and an undo, in a throwaway folder
    Demo(Demo),
    /// Set up this project: offer your agents their hooks, write a .syshold.toml, and say what to run
    Init(Init),
    /// Say what this host can enforce, and how to fix what it cannot
    Doctor(Doctor),
    /// List or revoke the answers that are remembered for this workspace
    Grants(Grants),
}

impl Command {
    pub fn run(self) -> Result<ExitCode> {
        match self {
            Self::Run { options, extras } => supervisor::run_with(options, extras).map(ExitCode::from),
            Self::Demo(demo) => demo.run().map(|()| ExitCode::SUCCESS),
            Self::Init(init) => init.run(),
            Self::Doctor(doctor) => doctor.run(),
            Self::Grants(grants) => grants.run(),
        }
    }
}
