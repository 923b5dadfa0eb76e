//! Runs the unit tests, and the black-box tests on the seccomp back end.

use std::process::Command;

use anyhow::{Result, ensure};

use super::{
    build::{self, Build, Program},
    output::labelled,
    plan::Plan,
    select::{self, Batch, Scope},
};
use crate::host::{is_root, step};

pub fn run(plan: &Plan, scope: &Scope, build: &Build) -> Result<()> {
    step("Testing on the host");
    if !is_root() {
        step("The tests make namespaces and change user, so they run through sudo");
    }
    let mut runs = Vec::new();
    if scope.suites.is_empty() {
        runs.extend(build.units.iter().map(|unit| (format!("{} (unit tests)", unit.name), command(unit))));
        let mut examples = build::on_workspace("test");
        examples.args(["--doc", "--no-fail-fast"]);
        runs.push(("the examples in doc comments".into(), examples));
    }
    for planned in select::suites(plan, scope, build)? {
        runs.extend(named_command(&planned.on_host(scope)?, scope));
    }
    run_each("host", runs)
}

pub fn run_contained(plan: &Plan, scope: &Scope, build: &Build) -> Result<()> {
    let mut runs = Vec::new();
    for planned in select::suites(plan, scope, build)? {
        runs.extend(named_command(&planned.contained(scope)?, scope));
    }
    runs.iter_mut().for_each(|(_, tests)| _ = tests.env("SYSHOLD_TEST_CONTAINED", "1"));
    run_each("contained", runs)
}

fn named_command(batch: &Batch, scope: &Scope) -> Option<(String, Command)> {
    let mut tests = command(batch.planned.program);
    tests.args(batch.arguments()).envs(&scope.host_env).env("SYSHOLD_TEST_BACKEND", batch.backend.name());
    (!batch.chosen.is_empty()).then(|| (batch.name(), tests))
}

fn run_each(label: &str, runs: Vec<(String, Command)>) -> Result<()> {
    let mut failures = Vec::new();
    for (name, mut command) in runs {
        step(&format!("{label:>8} | running {name}"));
        if !labelled(label, move |stdout, stderr| Ok(command.stdout(stdout).stderr(stderr).status()?.success()))? {
            failures.push(name);
        }
    }
    ensure!(failures.is_empty(), "these failed in the {label} stage: {}", failures.join(", "));
    Ok(())
}

fn command(program: &Program) -> Command {
    let mut command = Command::new(if is_root() { program.path.as_os_str() } else { "sudo".as_ref() });
    if !is_root() {
        command.arg("--preserve-env").arg(&program.path);
    }
    command.current_dir(&program.directory).env("CARGO_MANIFEST_DIR", &program.directory);
    command
}
