//! The one build that every stage uses.
//!
//! It takes in the whole workspace, since cargo would build the dependencies again for each package's own set of
//! features. Clippy is its compiler for our crates, since `cargo clippy` would go through every dependency once more.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::plan::Plan;
use crate::{
    cargo::cargo,
    host::{checkout, step},
};

/// The packages whose integration tests drive syshold on a back end.
const BLACK_BOX: [&str; 2] = ["tests", "vm-tests"];

pub struct Build {
    /// The black-box test programs, by name.
    pub suites: BTreeMap<String, Program>,
    /// Every other test program. None of them depends on a back end.
    pub units: Vec<Program>,
    warnings: BTreeSet<String>,
}

pub struct Program {
    pub name: String,
    pub path: PathBuf,
    pub is_library: bool,
    /// The directory of its package, where `cargo test` would run it.
    pub directory: PathBuf,
}

#[derive(Deserialize)]
#[serde(tag = "reason")]
enum Message {
    #[serde(rename = "compiler-artifact")]
    Artifact { manifest_path: PathBuf, target: Target, profile: Profile, executable: Option<PathBuf> },
    #[serde(rename = "compiler-message")]
    Diagnostic { message: Diagnostic },
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
struct Target {
    name: String,
    kind: Vec<String>,
}

#[derive(Deserialize)]
struct Profile {
    test: bool,
}

#[derive(Deserialize)]
struct Diagnostic {
    rendered: String,
}

/// A cargo command that shares this build's artifacts. `.ci/run` builds xtask the same way.
pub fn on_workspace(subcommand: &str) -> Command {
    let mut command = cargo(&[subcommand, "--locked", "--workspace", "--features", "syshold-vm-tests/in-guest"]);
    command.env("RUSTC_WORKSPACE_WRAPPER", "clippy-driver");
    command
}

impl Build {
    /// Builds everything, and checks that the plan accounts for each suite.
    pub fn new(plan: &Plan) -> Result<Self> {
        step("Building syshold and its tests");
        let build = Self::with(on_workspace("build"))?;
        plan.check_covers(&build.suites.keys().map(String::as_str).collect())?;
        Ok(build)
    }

    /// Has a `cargo build` build every kind of target.
    pub fn with(mut command: Command) -> Result<Self> {
        command.args(["--lib", "--bins", "--examples", "--tests", "--message-format=json"]);
        let mut cargo = command.stdout(Stdio::piped()).spawn().context("cannot start cargo")?;
        let mut build = Self { suites: BTreeMap::new(), units: Vec::new(), warnings: BTreeSet::new() };
        let mut messages = BufReader::new(cargo.stdout.take().expect("it is piped")).lines();
        let read = messages.try_for_each(|line| build.note(serde_json::from_str(&line?)?));
        drop(messages);
        let status = cargo.wait()?;
        read?;
        ensure!(status.success(), "the build failed");
        Ok(build)
    }

    /// The unit tests of a library.
    pub fn library_tests(&self, name: &str) -> Option<&Program> {
        self.units.iter().find(|unit| unit.name == name && unit.is_library)
    }

    /// Cargo repeats the warnings of a crate that it need not build again, so none is missed.
    pub fn check_lints(&self) -> Result<()> {
        ensure!(
            self.warnings.is_empty(),
            "rustc and clippy gave warnings:\n{}",
            String::from_iter(self.warnings.clone())
        );
        Ok(())
    }

    fn note(&mut self, message: Message) -> Result<()> {
        match message {
            Message::Artifact { manifest_path, target, profile, executable: Some(path) } if profile.test => {
                let directory = manifest_path.parent().map(Path::to_owned).context("a manifest has no directory")?;
                let is_black_box = BLACK_BOX.iter().any(|package| directory == checkout().join(package));
                let program = Program { name: target.name, is_library: target.kind == ["lib"], path, directory };
                if !is_black_box || target.kind != ["test"] {
                    self.units.push(program);
                } else if let Some(twin) = self.suites.insert(program.name.clone(), program) {
                    anyhow::bail!("two suites are named {}", twin.name);
                }
            }
            Message::Diagnostic { message } if !self.warnings.contains(&message.rendered) => {
                eprint!("{}", message.rendered);
                self.warnings.insert(message.rendered);
            }
            _ => {}
        }
        Ok(())
    }
}
