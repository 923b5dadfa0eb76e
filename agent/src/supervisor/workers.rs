//! Threads for what the event loop must not wait for. Each result comes back as a message.

use std::{
    sync::mpsc::{self, Receiver, Sender},
    thread,
};

use anyhow::{Context, Result};

use super::Message;

#[derive(Clone)]
pub struct Workers(Sender<Message>);

impl Workers {
    /// With the event loop's inbox.
    pub fn new() -> (Self, Receiver<Message>) {
        let (outbox, inbox) = mpsc::channel();
        (Self(outbox), inbox)
    }

    /// A job has a thread of its own, since any of them may block for minutes. There is at most one for a waiting call.
    pub fn run(&self, name: &str, job: impl FnOnce() -> Message + Send + 'static) -> Result<()> {
        let workers = self.clone();
        let spawned = thread::Builder::new().name(name.into()).spawn(move || workers.send(job()));
        spawned.map(drop).with_context(|| format!("cannot start the {name} thread"))
    }

    /// For a source of events that has its own thread. What is sent after the loop has ended is dropped.
    pub fn send(&self, message: Message) {
        let _ = self.0.send(message);
    }
}
