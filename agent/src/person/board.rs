//! The pending holds, shared by every way of answering them. Whoever takes a hold down first has the only say.

use std::{
    collections::HashMap,
    sync::{Mutex, MutexGuard, OnceLock},
};

use anyhow::{Result, ensure};

use super::{Answer, Hold, HoldId, Scope, Status, control::Pausable};
use crate::sync::lock;

/// Sees to it that a yes of this scope will be kept, or fails and says why it cannot be. It may have something to show.
pub type Commitment = Box<dyn Fn(Scope) -> Result<Option<String>> + Send>;

pub struct Board {
    holds: Mutex<Vec<Hold>>,
    commitments: Mutex<HashMap<HoldId, Commitment>>,
    answerers: Mutex<HashMap<HoldId, String>>,
    status: Mutex<Status>,
    on_answer: Box<dyn Fn(HoldId, Answer) + Send + Sync>,
    pausable: OnceLock<Box<dyn Pausable>>,
}

impl Board {
    pub fn new(on_answer: impl Fn(HoldId, Answer) + Send + Sync + 'static) -> Self {
        Self {
            holds: Mutex::default(),
            commitments: Mutex::default(),
            answerers: Mutex::default(),
            status: Mutex::default(),
            on_answer: Box::new(on_answer),
            pausable: OnceLock::new(),
        }
    }

    pub fn set_pausable(&self, sandbox: Box<dyn Pausable>) {
        self.pausable.get_or_init(|| sandbox);
    }

    /// None until the sandbox has started.
    pub fn pausable(&self) -> Option<&dyn Pausable> {
        self.pausable.get().map(Box::as_ref)
    }

    /// Oldest first.
    pub fn holds(&self) -> MutexGuard<'_, Vec<Hold>> {
        lock(&self.holds)
    }

    pub fn status(&self) -> MutexGuard<'_, Status> {
        lock(&self.status)
    }

    /// The names that came with answers, until the supervisor takes them.
    pub fn answerers(&self) -> MutexGuard<'_, HashMap<HoldId, String>> {
        lock(&self.answerers)
    }

    /// Call it before the hold is posted.
    pub fn set_commitment(&self, id: HoldId, commitment: Commitment) {
        lock(&self.commitments).insert(id, commitment);
    }

    /// Call it before an answer is confirmed. After an error the hold still waits.
    pub fn commit(&self, id: HoldId, answer: &Answer) -> Result<Option<String>> {
        let &Answer::Approve(scope) = answer else { return Ok(None) };
        if let Some(commitment) = lock(&self.commitments).get(&id) {
            return commitment(scope);
        }
        ensure!(scope != Scope::Rule || self.holds().iter().all(|hold| hold.id != id), "no rule can answer this hold");
        Ok(None)
    }

    /// Whether the hold was there.
    pub fn withdraw(&self, id: HoldId) -> bool {
        lock(&self.commitments).remove(&id);
        self.holds().extract_if(.., |hold| hold.id == id).count() > 0
    }

    /// Whether the hold was still waiting.
    pub fn answer(&self, id: HoldId, answer: Answer) -> bool {
        let was_waiting: bool = self.withdraw(id);
        if was_waiting {
            self.deliver(id, answer);
        }
        was_waiting
    }

    /// For whoever has withdrawn the hold.
    pub fn deliver(&self, id: HoldId, answer: Answer) {
        (self.on_answer)(id, answer);
    }

    pub fn deny_all(&self) {
        let holds: Vec<Hold> = std::mem::take(&mut self.holds());
        holds.iter().for_each(|hold| (self.on_answer)(hold.id, Answer::NO));
    }
}
