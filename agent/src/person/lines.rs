//! Our own lines on their way to stderr, whose reader may be slow or stopped.

use std::{
    sync::{
        Arc, Condvar, Mutex,
        atomic::{AtomicUsize, Ordering},
        mpsc,
    },
    time::Duration,
};

use crate::sync::lock;

/// Lines that may wait for the reader. Further ones are counted and dropped.
const QUEUED: usize = 1024;
const PATIENCE: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub struct Sender {
    queue: mpsc::SyncSender<String>,
    backlog: Arc<Backlog>,
}

pub struct Receiver {
    queue: mpsc::Receiver<String>,
    backlog: Arc<Backlog>,
}

#[derive(Default)]
struct Backlog {
    unwritten: Mutex<usize>,
    written: Condvar,
    dropped: AtomicUsize,
}

pub fn channel() -> (Sender, Receiver) {
    let ((sender, receiver), backlog) = (mpsc::sync_channel(QUEUED), Arc::default());
    (Sender { queue: sender, backlog: Arc::clone(&backlog) }, Receiver { queue: receiver, backlog })
}

impl Sender {
    pub fn send(&self, line: String) {
        let mut unwritten = lock(&self.backlog.unwritten);
        match self.queue.try_send(line) {
            Ok(()) => *unwritten += 1,
            Err(_) => _ = self.backlog.dropped.fetch_add(1, Ordering::Relaxed),
        }
    }

    /// Waits a moment for the last line to be written, but not if the reader has fallen behind.
    pub fn await_last(&self) {
        let Backlog { unwritten, written, .. } = &*self.backlog;
        drop(written.wait_timeout_while(lock(unwritten), PATIENCE, |unwritten| *unwritten == 1));
    }

    /// Returns how many lines were dropped.
    pub fn close(self) -> usize {
        self.backlog.dropped.load(Ordering::Relaxed)
    }
}

impl Receiver {
    pub fn write_queued(&self, write: impl Fn(&str)) {
        self.write_each(self.queue.try_iter(), write);
    }

    pub fn write_until_closed(&self, write: impl Fn(&str)) {
        self.write_each(self.queue.iter(), write);
    }

    fn write_each(&self, lines: impl Iterator<Item = String>, write: impl Fn(&str)) {
        for line in lines {
            // One write, so that the sandbox's own output cannot land inside the line.
            write(&(line + "\n"));
            *lock(&self.backlog.unwritten) -= 1;
            self.backlog.written.notify_one();
        }
    }
}
