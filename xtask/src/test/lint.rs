//! The checks that need no build. Clippy's come from the [build](super::build).

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;

use super::{boundary, licences};
use crate::{
    cargo::{cargo, target},
    host::{self, PYTHON, Run, cached, checkout, entries, step},
};

const PYTHON_TOOLS: [&str; 2] = ["ruff==0.11.12", "mypy==1.15.0"];
const WEB_TOOLS: [&str; 2] = ["@biomejs/biome@1.9.4", "typescript@5.8.3"];

pub fn run() -> Result<()> {
    step("Checking format, licences, dependencies and scripts");
    let files = sources(checkout())?;
    let outcomes = [
        cargo(&["fmt", "--all", "--check"]).run(),
        licences::check(),
        boundary::check_daemon_dependencies(),
        check_shell(&files),
        check_python(&files),
        check_web(&files),
    ];
    super::all_passed(outcomes)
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
    host::install(&["shellcheck"])?;
    let is_shell = |file: &&PathBuf| {
        let mut start = [0; 11];
        let has_start = File::open(file).and_then(|mut file| file.read_exact(&mut start)).is_ok();
        file.extension() == Some("sh".as_ref())
            || has_start && (start.starts_with(b"#!/bin/sh") || start == *b"#!/bin/bash")
    };
    Command::new("shellcheck").args(files.iter().filter(is_shell)).run()
}

fn check_python(files: &[PathBuf]) -> Result<()> {
    let tools = host::from_pypi(&PYTHON_TOOLS)?;
    let scripts: Vec<_> = files.iter().filter(|file| file.extension() == Some("py".as_ref())).collect();
    for action in [&["check", "--select=E,F,W,I,B,UP"][..], &["format", "--diff"]] {
        let settings = ["--quiet", "--no-cache", "--line-length=120", "--target-version=py311"];
        Command::new(tools.join("bin/ruff")).args(action).args(settings).args(&scripts).run()?;
    }
    let mut mypy = Command::new(PYTHON);
    mypy.args(["-m", "mypy", "--strict", "--no-error-summary", "--cache-dir"]).arg(target().join("mypy"));
    mypy.args(&scripts).env("PYTHONPATH", tools).run()
}

/// Biome lints scripts and styles, and TypeScript checks the types of the scripts that are shipped.
fn check_web(files: &[PathBuf]) -> Result<()> {
    host::install_node()?;
    let tools =
        cached(&WEB_TOOLS.join("-").replace(['@', '/'], ""), "Fetching Biome and TypeScript from npm", |into| {
            Command::new("npm")
                .args(["install", "--silent", "--no-audit", "--no-fund", "--prefix"])
                .arg(into)
                .args(WEB_TOOLS)
                .run()
        })?;
    let tool = |name: &str| Command::new(tools.join("node_modules/.bin").join(name));
    let ending = |ending: &'static str| files.iter().filter(move |file| file.extension() == Some(ending.as_ref()));
    tool("biome").args(["lint", "--error-on-warnings"]).args(ending("js").chain(ending("css"))).run()?;
    let shipped = ending("js").filter(|file| !file.starts_with(checkout().join("tests")));
    tool("tsc").args(["--allowJs", "--checkJs", "--noEmit", "--strict", "--target", "es2022"]).args(shipped).run()
}
