//! One question for one intent: an answer also settles the calls that merely carry on what was asked about.

use std::time::{Duration, Instant};

use super::case::{Case, Finding, Ruled};
use crate::{
    action::{Decider, Kind, Outcome, Ruling, Target, Tier},
    assess::Loss,
    gate::ImageId,
};

/// A deletion of a tree is over once it has been silent for this long.
const TREE_PAUSE: Duration = Duration::from_secs(30);
/// How long a refused caller may take to try the same thing by another name.
const RETRY_WINDOW: Duration = Duration::from_secs(2);
const MOST_INTENTS: usize = 64;

enum Aim {
    /// Deleting a tree, whose files the question listed.
    Tree { loss: Loss, rule: String },
    /// A client tries each address of a host, and `execvp` each directory of PATH.
    Retry(Kind, Target),
}

struct Intent {
    image: ImageId,
    pid: u32,
    aim: Aim,
    finding: Finding,
    until: Instant,
}

#[derive(Default)]
pub struct Intents(Vec<Intent>);

impl Intents {
    /// Takes note of how a question ended.
    pub fn learn(&mut self, case: &mut Case, finding: &Finding) {
        let Ruled { action, ruling }: Ruled = case.main().clone();
        let is_retried: bool = action.kind == Kind::Exec || matches!(action.target, Target::Host { .. });
        let (aim, lifetime): (Aim, Duration) = match case.loss.take() {
            Some(loss) => (Aim::Tree { loss, rule: ruling.rule }, TREE_PAUSE),
            None if is_retried && finding.outcome == Outcome::Denied => {
                (Aim::Retry(action.kind, action.target.clone()), RETRY_WINDOW)
            }
            None => return,
        };
        if self.0.len() == MOST_INTENTS {
            self.0.remove(0);
        }
        let finding: Finding = Finding { is_echo: true, ..finding.clone() }
            .saying(format!("follows from the answer about {}", action.target));
        let (image, pid): (ImageId, u32) = (case.request.actor.image, case.request.actor.pid);
        self.0.push(Intent { image, pid, aim, finding, until: Instant::now() + lifetime });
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
    fn covers(&self, case: &Case) -> bool {
        let is_same_caller: bool = (self.image, self.pid) == (case.request.actor.image, case.request.actor.pid);
        is_same_caller
            && match (&self.aim, self.finding.outcome) {
                // `rm` goes on after an error, and a no must not leave half a tree.
                (Aim::Tree { loss, .. }, Outcome::Denied) => {
                    case.actions.iter().any(|ruled| loss.covers(&ruled.action))
                }
                (Aim::Tree { loss, rule }, Outcome::Allowed) => {
                    // A rule that insists on a person has a reason of its own, which a person must have read.
                    let was_asked = |ruling: &Ruling| {
                        ruling.tier == Tier::Judge || self.finding.by == Decider::Person && ruling.rule == *rule
                    };
                    case.tier() >= Tier::Judge
                        && case.held().all(|ruled| was_asked(&ruled.ruling) && loss.covers(&ruled.action))
                }
                (Aim::Retry(kind, target), _) => {
                    case.held().any(|ruled| (ruled.action.kind, &ruled.action.target) == (*kind, target))
                }
            }
    }
}
