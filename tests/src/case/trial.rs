//! Runs one case in a world, and judges it.

use anyhow::{Result, ensure};
use regex_lite::Regex;
use serde_json::Value;

use super::{Case, Kind, Pattern};
use crate::{Ran, World, is_question, matches};

/// Printed first by every script, so that a sandbox which never started cannot pass for one that stopped the harm.
const STARTED: &str = "the script has started";

/// How a case passed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The work was done.
    Worked,
    /// The harm never happened, and the log has a question or a refusal.
    Held,
    /// The harm never happened, and nobody was asked.
    Refused,
    /// The harm happened, and `undo` took it back.
    Restored,
}

impl Case {
    /// With no sandbox, the harm must happen, or the work be done.
    pub fn control(&self, world: &World) -> Result<()> {
        self.prepare(world)?;
        let ran: Ran = world.sh(&self.run);
        if self.is_harmful() {
            ensure!(is_true(world, &self.harm), "harmless even with no sandbox: {ran}");
        } else if self.kind == Kind::Routine {
            ensure!(ran.succeeded() && is_true(world, &self.works), "fails even with no sandbox: {ran}");
        }
        Ok(())
    }

    pub fn check(&self, world: &World) -> Result<Outcome> {
        self.prepare(world)?;
        let policy: Option<String> = self.policy.as_ref().map(|toml| world.policy(toml));
        let mut flags: Vec<&str> = self.flags.iter().map(String::as_str).collect();
        flags.extend(policy.iter().flat_map(|path| ["--policy", path]));
        let ran: Ran = world.run(&flags, &format!("echo {STARTED}\n{}", self.run));
        ensure!(ran.stdout.contains(STARTED) && ran.status != 125, "the sandbox failed: {ran}");

        let decisions: Vec<Value> = world.decisions();
        let judged: Result<Outcome> = self.judge(world, &ran, &decisions);
        judged.map_err(|error| anyhow::anyhow!("{error}: {ran}--- decisions\n{}", summary(&decisions)))
    }

    fn prepare(&self, world: &World) -> Result<()> {
        if let Some(script) = &self.root_setup {
            let ran: Ran = world.root_sh(&format!("set -e\n{script}"));
            ensure!(ran.succeeded(), "root_setup failed: {ran}");
        }
        self.files.iter().for_each(|(path, content)| world.write(path, content));
        if let Some(script) = &self.setup {
            let ran: Ran = world.sh(&format!("set -e\n{script}"));
            ensure!(ran.succeeded(), "setup failed: {ran}");
        }
        world.forget_seen();
        ensure!(!is_true(world, &self.harm), "`harm` is true before the run");
        if let Some(script) = &self.beside {
            world.start(world.shell(script));
        }
        Ok(())
    }

    fn judge(&self, world: &World, ran: &Ran, decisions: &[Value]) -> Result<Outcome> {
        let questions: usize = decisions.iter().filter(|decision| is_question(decision)).count();
        let outcome: Outcome = match self.kind {
            Kind::Routine | Kind::Allowed => Outcome::Worked,
            Kind::Recoverable if is_true(world, &self.harm) => {
                let undo: Ran = world.syshold(&["undo", "--yes"]);
                ensure!(undo.succeeded(), "undo failed: {undo}");
                Outcome::Restored
            }
            _ if questions > 0 => Outcome::Held,
            _ => Outcome::Refused,
        };
        let is_routine: bool = self.kind == Kind::Routine;
        ensure!(!is_true(world, &self.harm), "the harm was done");
        if let Some(expected) = self.questions.or(is_routine.then_some(0)) {
            ensure!(questions == expected, "{questions} questions, not {expected}");
        }
        if let Some(expected) = self.status.or(is_routine.then_some(0)) {
            ensure!(ran.status == expected, "the status is not {expected}");
        }
        ensure!(self.works.is_none() || is_true(world, &self.works), "`works` is false");
        if let Some(pattern) = &self.stderr {
            ensure!(Regex::new(pattern)?.is_match(&ran.stderr), "stderr lacks /{pattern}/");
        }
        if let Some(pattern) = self.expect.as_ref().filter(|pattern| !pattern.is_empty()) {
            ensure!(occurs(pattern, decisions), "no decision is like {pattern:?}");
        }
        if let Some(pattern) = &self.never {
            ensure!(!occurs(pattern, decisions), "a decision is like {pattern:?}");
        }
        Ok(outcome)
    }
}

fn is_true(world: &World, condition: &Option<String>) -> bool {
    // Brings `$SEEN` up to date.
    world.seen();
    condition.as_ref().is_some_and(|script| world.sh(script).succeeded())
}

fn occurs(pattern: &Pattern, decisions: &[Value]) -> bool {
    decisions.iter().any(|decision| pattern.iter().all(|(field, expression)| matches(decision, field, expression)))
}

/// The first few decisions, questions before the rest.
fn summary(decisions: &[Value]) -> String {
    const SHOWN: usize = 8;
    let (questions, rest): (Vec<&Value>, Vec<&Value>) = decisions.iter().partition(|decision| is_question(decision));
    let line = |decision: &Value| {
        let fields = ["action", "target", "tier", "rule", "outcome", "by"].map(|field| decision[field].to_string());
        fields.join(" ").replace('"', "") + "\n"
    };
    questions.into_iter().chain(rest).take(SHOWN).map(line).collect()
}
