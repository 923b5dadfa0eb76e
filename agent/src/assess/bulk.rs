//! Counts deletions, so that many small losses add up to a question.

use crate::action::{Action, Facts, Kind};

#[derive(Clone, Copy)]
pub struct Bulk {
    threshold: u64,
    deletions: u64,
}

impl Bulk {
    pub fn new(threshold: u64) -> Self {
        Self { threshold, deletions: 0 }
    }

    /// Whether a deletion with these facts would be one too many.
    pub fn is_reached_by(self, facts: Facts) -> bool {
        self.deletions >= self.threshold && counts(facts)
    }

    #[must_use]
    pub fn after(self, action: &Action) -> Self {
        if action.kind != Kind::Delete || !counts(action.facts) {
            return self;
        }
        // Whoever allowed a bulk deletion is not asked again at the very next file.
        Self { deletions: if action.facts.contains(Facts::BULK) { 0 } else { self.deletions + 1 }, ..self }
    }
}

fn counts(facts: Facts) -> bool {
    let elsewhere: Facts = Facts::DISPOSABLE | Facts::TEMPORARY | Facts::GIT_DIR;
    !facts.intersects(elsewhere | Facts::DIRECTORY | Facts::IGNORED | Facts::REPLACED)
}
