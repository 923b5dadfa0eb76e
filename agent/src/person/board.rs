//! The pending holds, shared by every way of answering them. Whoever takes a hold down first has the only say.

use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use super::{Answer, Hold, HoldId, Status, control::Pausable};

pub struct Board {
    holds: Mutex<Vec<Hold>>,
    status: Mutex<Status>,
    on_answer: Box<dyn Fn(HoldId, Answer) + Send + Sync>,
    pausable: OnceLock<Box<dyn Pausable>>,
}

impl Board {
    pub fn new(on_answer: impl Fn(HoldId, Answer) + Send + Sync + 'static) -> Self {
        Self {
            holds: Mutex::default(),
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
        self.holds.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn status(&self) -> MutexGuard<'_, Status> {
        self.status.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether the hold was there.
    pub fn withdraw(&self, id: HoldId) -> bool {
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
