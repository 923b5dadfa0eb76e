//! What waits to be sent to one supervisor. A slow one never holds up the others.

use std::cell::RefCell;

use tokio::sync::Notify;

use super::wire::Notice;

#[derive(Default)]
pub struct Outbox {
    bytes: RefCell<Vec<u8>>,
    filled: Notify,
}

impl Outbox {
    pub fn push(&self, notice: &Notice<'_>) {
        notice.write(&mut self.bytes.borrow_mut());
        self.filled.notify_one();
    }

    pub fn backlog(&self) -> usize {
        self.bytes.borrow().len()
    }

    /// All that there is, once there is something.
    pub async fn next(&self) -> Vec<u8> {
        while self.backlog() == 0 {
            self.filled.notified().await;
        }
        self.take()
    }

    pub fn take(&self) -> Vec<u8> {
        self.bytes.take()
    }
}
