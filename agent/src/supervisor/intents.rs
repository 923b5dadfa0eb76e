//! One question for one intent: an answer also settles the calls that merely carry on what was asked about.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use super::case::{Case, Finding, Ruled};
use crate::{
    action::{Decider, Kind, Outcome, Ruling, Target, Tier},
    assess::Loss,
    audit::Decision,
    call::ImageId,
};

/// A deletion of a tree is over once it has been silent for this long.
const TREE_PAUSE: Duration = Duration::from_secs(30);
/// How long a caller may take to try the same thing by another name, or to go on to the next file.
const RETRY_WINDOW: Duration = Duration::from_secs(5);
const MOST_INTENTS: usize = 64;

enum Aim {
    /// Deleting many files, which the question listed.
    Tree { loss: Loss, rule: String },
    /// A client tries each address of a host, and `execvp` each directory of PATH.
    Retry(Kind),
    /// Deleting one file. It settles nothing, but the next question may be about more.
    File,
}

struct Intent {
    image: ImageId,
    pid: u32,
    aim: Aim,
    target: Target,
    finding: Finding,
    until: Instant,
}

#[derive(Default)]
pub struct Intents(Vec<Intent>);

impl Intents {
    /// Takes note of how a question ended.
    pub fn learn(&mut self, case: &Case, finding: &Finding) {
        let Ruled { action, ruling }: Ruled = case.main().clone();
        let is_retried: bool = action.kind == Kind::Exec || matches!(action.target, Target::Host { .. });
        let (aim, lifetime): (Aim, Duration) = match case.loss.clone() {
            Some(loss) => (Aim::Tree { loss, rule: ruling.rule }, TREE_PAUSE),
            None if is_retried && finding.outcome == Outcome::Denied => (Aim::Retry(action.kind), RETRY_WINDOW),
            None if action.kind == Kind::Delete && finding.by == Decider::Person => (Aim::File, RETRY_WINDOW),
            None => return,
        };
        if self.0.len() == MOST_INTENTS {
            self.0.remove(0);
        }
        let finding: Finding =
            Finding { is_echo: true, ..finding.clone() }.saying(format!("{} {}", Decision::ECHO, action.target));
        let (image, pid): (ImageId, u32) = (case.request.actor.image, case.request.actor.pid);
        self.0.push(Intent { image, pid, aim, target: action.target, finding, until: Instant::now() + lifetime });
    }

    /// What a person was last asked to let this caller delete, if that is still going on.
    pub fn last_deletion(&self, case: &Case) -> Option<&Path> {
        let is_deletion =
            |intent: &Intent| intent.finding.by == Decider::Person && !matches!(intent.aim, Aim::Retry(_));
        self.0.iter().rfind(|intent| intent.has_caller_of(case) && is_deletion(intent))?.target.path()
    }

    /// The latest answer that also settles this case.
    pub fn settle(&mut self, case: &Case) -> Option<Finding> {
        let now: Instant = Instant::now();
        self.0.retain(|intent| intent.until > now);
        let intent: &mut Intent = self.0.iter_mut().rfind(|intent| intent.covers(case))?;
        if let Aim::Tree { .. } = intent.aim {
            intent.until = now + TREE_PAUSE;
        }
        Some(intent.finding.clone())
    }
}

impl Intent {
    fn has_caller_of(&self, case: &Case) -> bool {
        (self.image, self.pid) == (case.request.actor.image, case.request.actor.pid)
    }

    fn covers(&self, case: &Case) -> bool {
        self.has_caller_of(case)
            && match (&self.aim, self.finding.outcome) {
                // `rm` goes on after an error, and a no must not leave half a tree.
                (Aim::Tree { loss, .. }, Outcome::Denied) => case
                    .actions
                    .iter()
                    .any(|ruled| (loss.is_of_trees() || ruled.is_held()) && loss.covers(&ruled.action)),
                (Aim::Tree { loss, rule }, Outcome::Allowed) => {
                    // A rule that insists on a person has a reason of its own, which a person must have read.
                    let was_asked = |ruling: &Ruling| {
                        ruling.tier == Tier::Judge || self.finding.by == Decider::Person && ruling.rule == *rule
                    };
                    case.tier() >= Tier::Judge
                        && case.held().all(|ruled| was_asked(&ruled.ruling) && loss.covers(&ruled.action))
                }
                (Aim::Retry(kind), _) => {
                    case.held().any(|ruled| ruled.action.kind == *kind && is_alike(&ruled.action.target, &self.target))
                }
                (Aim::File, _) => false,
            }
    }
}

/// Each directory of PATH may have a `git` of its own.
fn is_alike(one: &Target, other: &Target) -> bool {
    one == other || one.path().zip(other.path()).is_some_and(|(one, other)| one.file_name() == other.file_name())
}
