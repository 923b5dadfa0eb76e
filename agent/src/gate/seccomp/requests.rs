//! The calls that wait for the supervisor's verdict.

use std::{
    collections::HashMap,
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering},
        mpsc::{self, Receiver, RecvTimeoutError, SyncSender},
    },
    time::Duration,
};

use nix::errno::Errno;

use super::lock;
use crate::{
    call::{Actor, Call, CallId, Event, Request, Verdict},
    gate::Sink,
    sync,
};

pub struct Requests {
    sink: Sink,
    next: AtomicU64,
    waiting: Mutex<HashMap<CallId, Waiter>>,
}

struct Waiter {
    notification: u64,
    verdict: SyncSender<Verdict>,
}

/// A request that has been sent. Dropping it withdraws it.
pub struct Pending<'a> {
    requests: &'a Requests,
    id: CallId,
    verdict: Receiver<Verdict>,
}

impl Requests {
    pub fn new(sink: Sink) -> Self {
        Self { sink, next: AtomicU64::new(1), waiting: Mutex::default() }
    }

    pub fn send(&self, notification: u64, actor: Actor, call: Call) -> Pending<'_> {
        let id = CallId(self.next.fetch_add(1, Ordering::Relaxed));
        let (sender, verdict) = mpsc::sync_channel(1);
        lock(&self.waiting).insert(id, Waiter { notification, verdict: sender });
        (self.sink)(Event::Call(Box::new(Request { id, actor, call })));
        Pending { requests: self, id, verdict }
    }

    pub fn answer(&self, call: CallId, verdict: Verdict) {
        let waiter = lock(&self.waiting).remove(&call);
        waiter.inspect(|waiter| _ = waiter.verdict.send(verdict));
    }

    /// The kernel's number for a call that has had no answer.
    pub fn notification(&self, call: CallId) -> Option<u64> {
        lock(&self.waiting).get(&call).map(|waiter| waiter.notification)
    }

    pub fn fail_all(&self) {
        lock(&self.waiting).clear();
    }
}

impl Pending<'_> {
    pub fn poll(&self) -> Option<Verdict> {
        sync::receive_soon(&self.verdict)
    }

    /// `None` if there is no verdict yet.
    pub fn wait(&self, patience: Duration) -> nix::Result<Option<Verdict>> {
        match self.verdict.recv_timeout(patience) {
            Ok(verdict) => Ok(Some(verdict)),
            Err(RecvTimeoutError::Timeout) => Ok(None),
            Err(RecvTimeoutError::Disconnected) => Err(Errno::EPERM),
        }
    }
}

impl Drop for Pending<'_> {
    fn drop(&mut self) {
        lock(&self.requests.waiting).remove(&self.id);
    }
}
