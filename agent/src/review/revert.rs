//! Undo, by running `syshold undo`: it is then the very same, and a page that is closed does not interrupt it.

use std::process::{Command, Output};

use anyhow::{Context, Result, ensure};
use syshold_review::model::{Reverted, Undo};

use crate::{
    audit,
    state::{Dirs, SandboxId},
    text,
};

fn run(id: &SandboxId, Undo { to, path }: &Undo, flag: &str) -> Result<(Output, String)> {
    let mut command = Command::new("/proc/self/exe");
    command.args(["undo", flag]).args(to.map(|step| format!("--to={step}"))).args(["--", id.as_str()]);
    let output =
        command.args(path.as_deref().map(text::unescape).transpose()?).output().context("cannot run `syshold undo`")?;
    let text = String::from_utf8_lossy(&[&output.stdout[..], &output.stderr].concat()).into_owned();
    Ok((output, text))
}

pub fn plan(id: &SandboxId, undo: &Undo) -> Result<String> {
    let (output, text) = run(id, undo, "--dry-run")?;
    // A plan that leaves something as it is fails too, and is still a plan.
    ensure!(!output.stdout.is_empty(), "{text}");
    Ok(text)
}

pub fn carry_out(dirs: &Dirs, id: &SandboxId, undo: &Undo) -> Result<Reverted> {
    let latest = dirs.sandboxes()?.pop();
    let (output, text) = run(id, undo, "--yes")?;
    let is_ours = |new: &SandboxId| {
        text.contains(new.as_str()) && audit::start(dirs, new).is_some_and(|start| start.backend.is_none())
    };
    let run = dirs.sandboxes()?.into_iter().filter(|other| Some(other) > latest.as_ref()).find(is_ours);
    Ok(Reverted { is_whole: output.status.success(), output: text, run: run.map(|run| run.to_string()) })
}
