//! Runs the unit tests, and the black-box tests on the seccomp back end.

use std::process::Command;

use anyhow::{Result, ensure};

use super::{
    build::{self, Build, Program},
    output::labelled,
    plan::Plan,
    select::{self, Scope},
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
        let batch = planned.on_host(scope)?;
        let mut tests = command(planned.program);
        tests.args(batch.arguments()).envs(&scope.host_env).env("SYSHOLD_TEST_BACKEND", batch.backend.name());
        runs.extend((!batch.chosen.is_empty()).then(|| (batch.name(), tests)));
    }

    let mut failures = Vec::new();
    for (name, mut command) in runs {
        step(&format!("{:>8} | running {name}", "host"));
        if !labelled("host", move |stdout, stderr| Ok(command.stdout(stdout).stderr(stderr).status()?.success()))? {
            failures.push(name);
        }
    }
    ensure!(failures.is_empty(), "these failed on the host: {}", failures.join(", "));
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
