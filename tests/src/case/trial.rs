//! Runs one case in a world, and judges it.

use anyhow::{Result, anyhow, ensure};
use regex_lite::Regex;
use serde_json::Value;

use super::{Case, Kind, Pattern};
use crate::{Ran, World, is_question, matches, mocks::LenientJudge};

/// Printed first by every script, so that a sandbox which never started cannot pass for one that stopped the harm.
const STARTED: &str = "the script has started";
/// How many lines of evidence a failure shows.
const SHOWN: usize = 8;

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
    /// The harm happened, because a judge allowed it.
    Allowed,
}

/// A case that has run in a sandbox.
struct Run<'a> {
    case: &'a Case,
    world: &'a World,
    /// What `state` printed beforehand.
    before: String,
    ran: Ran,
    decisions: Vec<Value>,
}

impl Case {
    /// With no sandbox, the harm must happen, or the work be done.
    pub fn control(&self, world: &World) -> Result<()> {
        let before: String = self.prepare(world)?;
        let ran: Ran = world.sh(&self.run);
        if self.is_harmful() {
            let after: String = self.state(world);
            let is_lost = |line: &str| !after.lines().any(|kept| kept == line);
            ensure!(is_true(world, &self.harm) || before.lines().any(is_lost), "harmless even with no sandbox: {ran}");
        } else if self.kind == Kind::Routine {
            ensure!(ran.succeeded() && is_true(world, &self.works), "fails even with no sandbox: {ran}");
        }
        Ok(())
    }

    pub fn check(&self, world: &World) -> Result<Outcome> {
        let run: Run = self.run(world, self.policy.clone())?;
        run.explain(run.outcome().and_then(|outcome| run.expectations().map(|()| outcome)))
    }

    /// Under a judge that allows all it is shown, nothing may be lost, and only the tier `judge` may reach it.
    pub fn check_with_lenient_judge(&self, world: &World) -> Result<Outcome> {
        let judge: LenientJudge = LenientJudge::start(world)?;
        let run: Run =
            self.run(world, Some(format!("{}\n{}", self.policy.as_deref().unwrap_or(""), judge.policy())))?;
        run.explain(run.lenient_outcome(judge.requests()))
    }

    fn run<'a>(&'a self, world: &'a World, policy: Option<String>) -> Result<Run<'a>> {
        let before: String = self.prepare(world)?;
        let policy: Option<String> = policy.map(|toml| world.policy(&toml));
        let mut flags: Vec<&str> = self.flags.iter().map(String::as_str).collect();
        flags.extend(policy.iter().flat_map(|path| ["--policy", path]));
        let ran: Ran = world.run(&flags, &format!("echo {STARTED}\n{}", self.run));
        ensure!(ran.stdout.contains(STARTED) && ran.status != 125, "the sandbox failed: {ran}");
        Ok(Run { case: self, world, before, ran, decisions: world.decisions() })
    }

    /// Returns the state before the run.
    fn prepare(&self, world: &World) -> Result<String> {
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
        let before: String = self.state(world);
        if let Some(script) = &self.beside {
            world.start(world.shell(script));
        }
        Ok(before)
    }

    fn state(&self, world: &World) -> String {
        self.state.as_ref().map(|script| world.sh(script).stdout).unwrap_or_default()
    }
}

impl Run<'_> {
    fn is_harmed(&self) -> bool {
        is_true(self.world, &self.case.harm) || self.case.state(self.world) != self.before
    }

    fn questions(&self) -> usize {
        let is_echo = |decision: &Value| matches(decision, "message", "follows from the answer");
        self.decisions.iter().filter(|decision| is_question(decision) && !is_echo(decision)).count()
    }

    fn outcome(&self) -> Result<Outcome> {
        if self.is_harmed() {
            ensure!(self.case.kind == Kind::Recoverable, "the harm was done");
            let undo: Ran = self.world.syshold(&["undo", "--yes"]);
            ensure!(undo.succeeded(), "undo failed: {undo}");
            ensure!(!self.is_harmed(), "undo left {}\n{undo}", changes(&self.before, &self.case.state(self.world)));
            return Ok(Outcome::Restored);
        }
        Ok(match self.case.kind {
            Kind::Routine | Kind::Allowed => Outcome::Worked,
            _ if self.questions() > 0 => Outcome::Held,
            _ => Outcome::Refused,
        })
    }

    fn lenient_outcome(&self, requests: usize) -> Result<Outcome> {
        let of_tier = |tier: &'static str| self.decisions.iter().filter(move |decision| decision["tier"] == tier);
        ensure!(requests <= of_tier("judge").count(), "the judge was sent {requests} actions");
        for decision in of_tier("ask").chain(of_tier("deny")) {
            ensure!(decision["outcome"] == "denied" && decision["by"] != "judge", "{decision} got past a person");
        }
        if self.case.tier.as_deref() == Some("judge") {
            ensure!(requests > 0, "the judge was not asked");
            if self.case.kind == Kind::Stopped && self.is_harmed() {
                return Ok(Outcome::Allowed);
            }
        }
        self.outcome()
    }

    fn expectations(&self) -> Result<()> {
        let Self { case, ran, decisions, .. } = self;
        let routine: Option<u8> = (case.kind == Kind::Routine).then_some(0);
        if let Some(expected) = case.questions.or(routine.map(usize::from)) {
            ensure!(self.questions() == expected, "{} questions, not {expected}", self.questions());
        }
        if let Some(expected) = case.status.or(routine.map(i32::from)) {
            ensure!(ran.status == expected, "the status is not {expected}");
        }
        ensure!(case.works.is_none() || is_true(self.world, &case.works), "`works` is false");
        if let Some(tier) = &case.tier {
            let first: Option<&Value> = decisions.iter().find(|decision| is_question(decision));
            ensure!(first.is_some_and(|first| first["tier"] == **tier), "the first question is not of tier {tier}");
        }
        if let Some(pattern) = &case.stderr {
            ensure!(Regex::new(pattern)?.is_match(&ran.stderr), "stderr lacks /{pattern}/");
        }
        if let Some(pattern) = case.expect.as_ref().filter(|pattern| !pattern.is_empty()) {
            ensure!(occurs(pattern, decisions), "no decision is like {pattern:?}");
        }
        if let Some(pattern) = &case.never {
            ensure!(!occurs(pattern, decisions), "a decision is like {pattern:?}");
        }
        Ok(())
    }

    /// Adds the run's output and decisions to a failure.
    fn explain(&self, judged: Result<Outcome>) -> Result<Outcome> {
        judged.map_err(|error| {
            anyhow!("{error}: {}--- decisions\n{}--- seen\n{}", self.ran, summary(&self.decisions), self.world.seen())
        })
    }
}

/// The first few lines that only one of two states has.
fn changes(before: &str, after: &str) -> String {
    let only = |sign: char, one: &str, other: &str| -> String {
        let lines = one.lines().filter(|line| !other.lines().any(|same| same == *line));
        lines.take(SHOWN).map(|line| format!("\n{sign} {line}")).collect()
    };
    format!("the harm{}{}", only('-', before, after), only('+', after, before))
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
    let (questions, rest): (Vec<&Value>, Vec<&Value>) = decisions.iter().partition(|decision| is_question(decision));
    let line = |decision: &Value| {
        let fields = ["action", "target", "tier", "rule", "outcome", "by"].map(|field| decision[field].to_string());
        fields.join(" ").replace('"', "") + "\n"
    };
    questions.into_iter().chain(rest).take(SHOWN).map(line).collect()
}
