//! Threads for what the event loop must not wait for. Each result comes back as a message.

use std::{
    sync::{
        Arc, Mutex,
        mpsc::{self, Receiver, Sender},
    },
    thread,
};

use anyhow::{Context, Result};

use super::Message;
use crate::sync::lock;

/// A walk has a frame for each level of a tree.
const STACK_SIZE: usize = 16 << 20;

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
        let spawned =
            thread::Builder::new().name(name.into()).stack_size(STACK_SIZE).spawn(move || workers.send(job()));
        spawned.map(drop).with_context(|| format!("cannot start the {name} thread"))
    }

    /// For a job that ends by itself. If the sandbox has used up the user's threads, it is done on this one.
    pub fn run_somehow(&self, name: &str, job: impl FnOnce() -> Message + Send + 'static) {
        let job = Arc::new(Mutex::new(Some(job)));
        let run = move || lock(&job).take().expect("only one thread has it");
        let here = run.clone();
        if self.run(name, move || run()()).is_err() {
            self.send(here()());
        }
    }

    /// For a source of events that has its own thread. What is sent after the loop has ended is dropped.
    pub fn send(&self, message: Message) {
        let _ = self.0.send(message);
    }
}
