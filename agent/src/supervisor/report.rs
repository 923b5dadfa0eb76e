//! The supervisor's own words on stderr: a refusal, and the closing summary.

use std::io::{self, Write};

use super::{
    case::{Case, Finding, Ruled},
    outside::Blocked,
};
use crate::{
    action::{Action, Decider, Kind, Outcome, Program},
    assess::Loss,
    call::Forbidden,
    state::SandboxId,
    text::Escaped,
    undo::Summary,
};

/// How many denied actions the summary names.
const NAMED: usize = 3;
/// How many of a refused program's arguments are shown.
const ARGUMENTS: usize = 3;
const UNATTENDED: &str =
    "Nobody is there to ask; to allow it, use `--on-hold wait` or add a rule, which `syshold policy learn` can draft.";

/// For when the sandbox is not running; while it is, lines go through the desk, which never blocks.
pub fn say(line: &str) {
    let _ = io::stderr().write_all(format!("syshold: {line}\n").as_bytes());
}

/// What was refused, why, and what to do about it. An agent that cannot tell a refusal from a fault only retries.
pub fn refusal(case: &Case, finding: &Finding) -> String {
    let Ruled { action, ruling } = case.main();
    let ending: String = match (finding.by, &finding.message) {
        (Decider::Person, Some(message)) => format!("A person said no: {message}"),
        (Decider::Person, None) => "A person said no.".into(),
        (Decider::Timeout, _) => "Nobody answered in time.".into(),
        (_, Some(cause)) => format!("It was not answered: {cause}."),
        (Decider::Policy, None) => "Only a rule in the user's policy can allow it.".into(),
        (_, None) => UNATTENDED.into(),
    };
    let ending = match (&case.blocked, finding.by, &finding.message) {
        (None, ..) => ending,
        (Some(blocked), Decider::Policy | Decider::Unattended, None) => blocked.mend(),
        (Some(blocked), ..) => format!("{ending} {}", blocked.mend()),
    };
    let cause: String = case.unsaveable.as_ref().map_or(String::new(), |cause| format!(": {cause}"));
    let rest: String = match case.loss.as_ref().map(Loss::count) {
        Some(count @ 2..) => format!(" and {} more", count - 1),
        _ => String::new(),
    };
    let (reason, rule) = (Escaped::new(&ruling.reason), Escaped::new(&ruling.rule));
    let what: String =
        if action.kind == Kind::Connect { format!("connect to {}", action.target) } else { headline(case) };
    format!("denied {what}{rest}: {reason}{cause} (rule {rule}). {ending}")
}

/// The same of a system call that the floor refuses.
pub fn forbidden(Forbidden { what, reason, .. }: &Forbidden) -> String {
    format!("refused {what}. {reason} No flag or rule allows this; if a tool has a sandbox of its own, turn that off.")
}

/// A decision in one line, for `syshold watch` and the judge.
pub fn outcome(case: &Case, finding: &Finding) -> String {
    format!("{} by {}: {}", finding.outcome, finding.by, headline(case))
}

pub fn headline(case: &Case) -> String {
    let Action { kind, target, .. } = &case.main().action;
    let started: Option<&Program> = case.lineage.actor().filter(|_| *kind == Kind::Exec && case.blocked.is_none());
    let arguments = started.iter().flat_map(|program| program.argv.iter().skip(1).take(ARGUMENTS));
    arguments.fold(format!("{kind} {target}"), |line, word| format!("{line} {:.40}", Escaped::new(word).to_string()))
}

/// Counts the calls that were held or denied. Those that share an intent count once.
#[derive(Default)]
pub struct Tally {
    held: usize,
    denied: usize,
    unsaved: usize,
    first_denied: Vec<String>,
    /// Those that would have granted what was refused outside.
    flags: Vec<String>,
}

impl Tally {
    pub fn count(&mut self, case: &Case, finding: &Finding) {
        let is_allowed: bool = finding.outcome == Outcome::Allowed;
        self.unsaved += usize::from(is_allowed && case.unsaveable.is_some());
        self.held += usize::from(!finding.is_echo && finding.by != Decider::Policy);
        if is_allowed || finding.is_echo {
            return;
        }
        let cause =
            case.blocked.as_ref().map_or(String::new(), |_| format!(" ({})", Escaped::new(&case.main().ruling.rule)));
        self.count_refusal(headline(case) + &cause);
        let flag = case.blocked.as_ref().and_then(Blocked::flag);
        self.flags.extend(flag.filter(|flag| self.flags.len() < NAMED && !self.flags.contains(flag)));
    }

    pub fn count_refusal(&mut self, headline: String) {
        self.denied += 1;
        if self.first_denied.len() <= NAMED && !self.first_denied.contains(&headline) {
            self.first_denied.push(headline);
        }
    }

    /// Nothing, for a run in which nothing happened.
    pub fn summary(&self, id: &SandboxId, changed: &Summary, is_dry_run: bool) -> Vec<String> {
        let Self { held, denied, unsaved, first_denied, flags } = self;
        if changed.is_empty() && held + denied == 0 {
            return Vec::new();
        }
        let were: &str = if is_dry_run { "would be held" } else { "held" };
        let mut lines: Vec<String> = vec![format!("{changed}; {held} {were}, {denied} denied")];
        if *denied > 0 {
            let more: &str = if first_denied.len() > NAMED { ", and more" } else { "" };
            lines.push(format!("denied: {}{more}", first_denied[..first_denied.len().min(NAMED)].join(", ")));
        }
        if !flags.is_empty() {
            lines.push(format!("to grant what was outside, run with `{}`", flags.join(" ")));
        }
        if *unsaved > 0 {
            lines.push(format!("{unsaved} of the changes could not be saved, and cannot be undone"));
        }
        lines.push(if changed.is_empty() {
            format!("see `syshold log {id}`")
        } else {
            format!("see `syshold diff {id}`; put it back with `syshold undo {id}`")
        });
        lines
    }
}
