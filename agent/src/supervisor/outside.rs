//! A call on a path outside the floor: what the policy says of it, and the words for its refusal.

use super::case::Ruled;
use crate::{
    action::{Kind, Lineage, Ruling, Tier},
    assess::{Barrier, Crossing},
    policy::Policy,
    text::{Escaped, command_line},
};

/// A crossing that is held or denied.
#[derive(Clone, Debug)]
pub struct Blocked {
    pub crossing: Crossing,
    /// Tools only try this path.
    pub is_quiet: bool,
}

/// A barrier overrules the policy, except that it is no news where nobody could have said yes.
pub fn rule(policy: &Policy, mut crossing: Crossing, lineage: &Lineage, can_ask: bool) -> (Ruled, Blocked) {
    let ruling = policy.decide(&crossing.action, lineage);
    let is_quiet = policy.is_only_tried(&crossing.action, lineage);
    let is_new = crossing.action.kind == Kind::Create && crossing.action.target.path() == Some(&crossing.unit);
    crossing.barrier = crossing.barrier.filter(|barrier| match barrier {
        Barrier::Closed | Barrier::Fixed | Barrier::Replaced => true,
        Barrier::TooWide => ruling.tier == Tier::Ask,
        Barrier::Unreachable => ruling.tier < Tier::Ask || ruling.tier == Tier::Ask && can_ask,
    });
    let denial = |rule: &str, reason: &str| Ruling { tier: Tier::Deny, rule: rule.into(), reason: reason.into() };
    let ruling = match crossing.barrier.filter(|_| !is_quiet) {
        None => ruling,
        Some(Barrier::Closed) => {
            denial("closed", "this is a closed place, where credentials or syshold's own files lie")
        }
        Some(Barrier::Fixed) => denial("fixed", "the way to the workspace and to closed places must stay as it is"),
        Some(Barrier::Replaced) => denial("replaced", "Landlock grants the file that had this name when the run began"),
        Some(Barrier::TooWide) => denial("too-wide", "no answer opens the home, or a directory that all tools share"),
        Some(Barrier::Unreachable) if is_new => {
            denial("unreachable", "Landlock cannot grant a new name in a directory that holds a closed place")
        }
        Some(Barrier::Unreachable) => denial("unreachable", "Landlock cannot grant this during a run"),
    };
    (Ruled { action: crossing.action.clone(), ruling }, Blocked { crossing, is_quiet })
}

impl Blocked {
    /// The option that would grant it, if one would.
    pub fn flag(&self) -> Option<String> {
        let Crossing { unit, writes, barrier, .. } = &self.crossing;
        let flag = || format!("{} {}", if *writes { "--write" } else { "--read" }, command_line([unit]));
        matches!(barrier, None | Some(Barrier::Unreachable)).then(flag)
    }

    /// What to do about the refusal.
    pub fn mend(&self) -> String {
        let Crossing { unit, barrier, writes, .. } = &self.crossing;
        match (self.flag(), barrier) {
            (Some(flag), _) if unit.symlink_metadata().is_ok() => format!("To grant it, run with `{flag}`."),
            (Some(flag), _) => {
                format!("To grant it, make {} outside the sandbox and run with `{flag}`.", Escaped::new(unit))
            }
            (None, Some(Barrier::Replaced)) => "The next run will have it.".into(),
            (None, Some(Barrier::Fixed)) => "Do that outside the sandbox.".into(),
            (None, _) => {
                let key = if *writes { "write" } else { "read" };
                format!("No flag or answer opens it; only `files.{key}` in the user's policy could.")
            }
        }
    }

    /// What a yes would do.
    pub fn offer(&self) -> String {
        let purpose = if self.crossing.writes { "reading and writing" } else { "reading" };
        format!("a yes opens {} for {purpose}, until the sandbox ends", Escaped::new(&self.crossing.unit))
    }
}
