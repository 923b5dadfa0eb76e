//! The checks that need no build. Clippy's come from the [build](super::build).

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Result, ensure};

use super::{boundary, licences, supplies};
use crate::{
    cargo::{cargo, target},
    host::{self, Run, cached, checkout, entries, step},
};

const PYTHON: &str = "/usr/bin/python3";
const PYTHON_TOOLS: [&str; 2] = ["ruff==0.11.12", "mypy==1.15.0"];

pub fn run() -> Result<()> {
    step("Checking format, licences, dependencies and scripts");
    let files = sources(checkout())?;
    let outcomes = [
        cargo(&["fmt", "--all", "--check"]).run(),
        licences::check(),
        boundary::check_daemon_dependencies(),
        check_shell(&files),
        check_python(&files),
    ];
    let failures: Vec<_> = outcomes.into_iter().filter_map(Result::err).map(|error| format!("{error:#}")).collect();
    ensure!(failures.is_empty(), "{}", failures.join("\nxtask: "));
    Ok(())
}

/// The files below a directory, without what is built and the fuzzers' inputs.
fn sources(directory: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for path in entries(directory)? {
        if path.is_file() {
            files.push(path);
        } else if path.is_dir()
            && path != target()
            && ![".git", "target", "seeds"].iter().any(|name| path.ends_with(name))
        {
            files.extend(sources(&path)?);
        }
    }
    Ok(files)
}

fn check_shell(files: &[PathBuf]) -> Result<()> {
    host::install(&supplies::LINTERS)?;
    let is_shell = |file: &&PathBuf| {
        let mut start = [0; 11];
        let has_start = File::open(file).and_then(|mut file| file.read_exact(&mut start)).is_ok();
        file.extension() == Some("sh".as_ref())
            || has_start && (start.starts_with(b"#!/bin/sh") || start == *b"#!/bin/bash")
    };
    Command::new("shellcheck").args(files.iter().filter(is_shell)).run()
}

fn check_python(files: &[PathBuf]) -> Result<()> {
    host::install(&supplies::LINTERS)?;
    let tools = cached(&PYTHON_TOOLS.join("-").replace("==", "-"), "Fetching Ruff and mypy from PyPI", |into| {
        let install = ["-m", "pip", "install", "--quiet", "--no-compile", "--root-user-action=ignore", "--target"];
        Command::new(PYTHON).args(install).arg(into).args(PYTHON_TOOLS).run()
    })?;
    let scripts: Vec<_> = files.iter().filter(|file| file.extension() == Some("py".as_ref())).collect();
    for action in [&["check", "--select=E,F,W,I,B,UP"][..], &["format", "--diff"]] {
        let settings = ["--quiet", "--no-cache", "--line-length=120", "--target-version=py311"];
        Command::new(tools.join("bin/ruff")).args(action).args(settings).args(&scripts).run()?;
    }
    let mut mypy = Command::new(PYTHON);
    mypy.args(["-m", "mypy", "--strict", "--no-error-summary", "--cache-dir"]).arg(target().join("mypy"));
    mypy.args(&scripts).env("PYTHONPATH", tools).run()
}
