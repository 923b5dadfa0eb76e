//! The records that a person should see, in their words.

use std::path::Path;

use syshold_review::model::{Event, Tone};

use super::cut;
use crate::{
    action::{Decider, Facts, Kind, Outcome, Tier},
    audit::{Decision, Record, show::plain},
    undo::shorten,
};

/// The event, and whether it needs attention.
pub fn describe<L>(record: &Record<L>, workspace: &Path) -> Option<(Event, bool)> {
    let event = |tone, label, what, why| Event { tone, label, what: cut(what), why: cut(why), mend: None, step: None };
    Some(match record {
        Record::Decision(decision) => {
            let (tone, label) = classify(decision)?;
            let is_directory = decision.facts.contains(Facts::DIRECTORY);
            let target = decision
                .target
                .path()
                .map_or_else(|| decision.target.to_string(), |path| shorten(path, workspace, is_directory));
            let event = event(tone, label, format!("{} {target}", decision.action), why(decision));
            (Event { mend: mend(decision), ..event }, tone != Tone::Plain)
        }
        Record::Refusal(refusal) => {
            (event(Tone::Plain, "refused", plain(&refusal.what), plain(&refusal.reason)), false)
        }
        Record::Credential(used) if used.sent => (
            event(Tone::Plain, "credential", format!("{} to {}", plain(&used.name), used.target), String::new()),
            false,
        ),
        Record::Gap { lost } => {
            (event(Tone::Warning, "gap", format!("{lost} routine events were not recorded"), String::new()), true)
        }
        Record::Note { message } => (event(Tone::Plain, "note", plain(message), String::new()), false),
        _ => return None,
    })
}

fn classify<L>(Decision { action, facts, tier, outcome, rule, .. }: &Decision<L>) -> Option<(Tone, &'static str)> {
    let was_held = *tier >= Tier::Judge;
    let is_change = matches!(action, Kind::Create | Kind::Overwrite | Kind::Delete | Kind::Rename | Kind::Chmod);
    Some(match action {
        _ if *outcome == Outcome::Denied => (Tone::Denied, "denied"),
        _ if facts.contains(Facts::UNSAVEABLE) => (Tone::Warning, "cannot be undone"),
        _ if facts.contains(Facts::OUTSIDE) => (Tone::Warning, "outside"),
        Kind::Delete if rule == "delete-only-copy" => (Tone::Warning, "only copy"),
        Kind::Delete if was_held && facts.intersects(Facts::BULK | Facts::GIT_DIR) => (Tone::Warning, "deleted"),
        _ if is_change && was_held => (Tone::Warning, "guarded file"),
        Kind::Read => (Tone::Warning, "secret read"),
        Kind::Push => (Tone::Warning, "push"),
        Kind::Sign => (Tone::Plain, "signature"),
        _ if was_held => (Tone::Warning, "held"),
        Kind::Request => (Tone::Plain, "request"),
        Kind::Connect => (Tone::Plain, "host"),
        Kind::Listen => (Tone::Plain, "listener"),
        _ => return None,
    })
}

fn why<L>(Decision { reason, rule, tier, outcome, by, message, .. }: &Decision<L>) -> String {
    if *tier < Tier::Judge {
        return String::new();
    }
    let how = match by {
        Decider::Unattended => "nobody was there to ask".into(),
        Decider::Timeout => "nobody answered in time".into(),
        Decider::Policy => format!("{outcome} by policy"),
        Decider::Mode => format!("{outcome} by the run's mode"),
        by => format!("{outcome} by a {by}"),
    };
    let words = message.iter().map(|message| format!(": {}", plain(message)));
    words.fold(format!("{} (rule {}); {how}", plain(reason), plain(rule)), |line, more| line + &more)
}

fn mend<L>(Decision { action, target, facts, outcome, by, .. }: &Decision<L>) -> Option<String> {
    let flag = if matches!(action, Kind::Read | Kind::Exec | Kind::Script) { "--read" } else { "--write" };
    Some(match by {
        _ if *outcome == Outcome::Allowed => return None,
        Decider::Person => return None,
        _ if facts.contains(Facts::OUTSIDE) && action.changes_name() => {
            "Unless it is a closed place, `--write` with its directory grants it.".into()
        }
        _ if facts.contains(Facts::OUTSIDE) => format!("Unless it is a closed place, `{flag} {target}` grants it."),
        Decider::Policy => "Only a rule in your policy can allow it.".into(),
        Decider::Timeout => "To have longer, raise `holds.timeout` in your policy.".into(),
        _ => "To be asked, use `--on-hold wait`. To allow it, `syshold policy learn` drafts a rule.".into(),
    })
}
