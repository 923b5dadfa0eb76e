//! Decides for the proxy, on the proxy's thread. What the policy allows passes at once, and the rest becomes a call.

use std::{
    collections::{HashMap, HashSet},
    mem,
    sync::{Arc, Mutex, Once},
};

use syshold_proxy::{
    Client, Overseer,
    push::{History, Update},
};
use tokio::sync::oneshot::{self, Receiver, Sender};

use super::ancestry;
use crate::{
    action::{Action, Facts, Kind, Lineage, Ruling, Target, Tier},
    call::{Actor, Call, CallId, Event, ImageId, Proxied, Request, Verdict},
    gate::Sink,
    policy::Policy,
    state::Dirs,
    sync::lock,
    text::Escaped,
};

/// No gate's ids come this far.
const FIRST_ID: u64 = 1 << 63;
/// While so many wait for the log, further requests wait for the supervisor.
const MOST_SCREENED: usize = 16 * 1024;
/// So many different notes are printed in a run.
const MOST_NOTES: usize = 64;
const MOST_TRUSTING: usize = 4096;

/// Who has made a connection.
pub struct Origin {
    pub actor: Actor,
    /// The inode number of the socket.
    pub socket: u64,
    pub lineage: Lineage,
    /// Those of the server's address.
    pub facts: Facts,
}

/// A request that has passed with no wait.
pub struct Screened {
    pub actor: Actor,
    pub rulings: Vec<(Action, Ruling)>,
}

pub struct Shared {
    policy: Arc<Policy>,
    dirs: Dirs,
    history: Box<dyn Fn() -> Facts + Send + Sync>,
    sink: Sink,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    calls: u64,
    is_closed: bool,
    waiting: HashMap<CallId, Waiting>,
    screened: Vec<Screened>,
    notes: Vec<String>,
    noted: HashSet<String>,
    /// The programs that have sent a request, and so accept our certificates.
    trusting: HashSet<ImageId>,
}

struct Waiting {
    actor: Actor,
    question: Proxied,
    client: Client,
    reason: String,
    verdict: Sender<Result<(), String>>,
}

impl Shared {
    pub fn new(policy: Arc<Policy>, dirs: Dirs, history: Box<dyn Fn() -> Facts + Send + Sync>, sink: Sink) -> Self {
        Self { policy, dirs, history, sink, state: Mutex::default() }
    }

    pub fn has_made(call: CallId) -> bool {
        // Questions about staged files count down from the top.
        (FIRST_ID..FIRST_ID + FIRST_ID / 2).contains(&call.0)
    }

    pub fn take_screened(&self) -> Vec<Screened> {
        mem::take(&mut lock(&self.state).screened)
    }

    pub fn take_notes(&self) -> Vec<String> {
        mem::take(&mut lock(&self.state).notes)
    }

    pub fn explain(&self, call: CallId, reason: String) {
        lock(&self.state).waiting.entry(call).and_modify(|waiting| waiting.reason = reason);
    }

    pub fn socket(&self, call: CallId) -> Option<u64> {
        Some(lock(&self.state).waiting.get(&call)?.client.socket)
    }

    pub fn is_waiting(&self, call: CallId) -> bool {
        lock(&self.state).waiting.get(&call).is_some_and(|it| !it.verdict.is_closed() && it.client.is_there())
    }

    pub fn answer(&self, call: CallId, verdict: &Verdict) {
        let Some(waiting) = lock(&self.state).waiting.remove(&call) else { return };
        match verdict {
            Verdict::Again => self.report(waiting),
            Verdict::Allow(_) if waiting.client.is_there() => drop(waiting.verdict.send(Ok(()))),
            _ => drop(waiting.verdict.send(Err(waiting.reason))),
        }
    }

    /// Refuses what waits, and all that comes.
    pub fn close(&self) {
        let mut state = lock(&self.state);
        state.is_closed = true;
        state.waiting.clear();
    }

    fn report(&self, waiting: Waiting) {
        let mut state = lock(&self.state);
        if !state.is_closed {
            state.calls += 1;
            let (id, call) = (CallId(FIRST_ID + state.calls), Call::Proxied(waiting.question.clone()));
            let request = Request { id, actor: waiting.actor, call };
            state.waiting.insert(id, waiting);
            (self.sink)(Event::Call(request.into()));
        }
    }
}

pub struct Caller {
    origin: Origin,
    shared: Arc<Shared>,
    has_sent: Once,
}

impl Caller {
    pub fn new(origin: Origin, shared: &Arc<Shared>) -> Self {
        Self { origin, shared: Arc::clone(shared), has_sent: Once::new() }
    }

    fn located(&self, action: &Action) -> Action {
        let near = if action.kind == Kind::Connect { Facts::empty() } else { self.origin.facts };
        Action { facts: action.facts | near | (self.shared.history)(), ..action.clone() }
    }
}

impl Overseer for Caller {
    fn program(&self) -> String {
        let name = self.origin.lineage.actor().and_then(|actor| actor.exe.file_name());
        Escaped::new(name.unwrap_or_default()).to_string()
    }

    fn opens(&self, server: &Target) -> bool {
        self.shared.policy.opens(server)
    }

    fn screen(&self, actions: &[Action]) -> Tier {
        let rule = |action: Action| {
            let ruling = self.shared.policy.decide(&action, &self.origin.lineage);
            (action, ruling)
        };
        let rulings = Vec::from_iter(actions.iter().map(|action| self.located(action)).map(rule));
        let tier = rulings.iter().map(|(_, ruling)| ruling.tier).max().unwrap_or(Tier::Deny);
        let mut state = lock(&self.shared.state);
        self.has_sent.call_once(|| {
            if state.trusting.len() == MOST_TRUSTING {
                state.trusting.clear();
            }
            state.trusting.insert(self.origin.actor.image);
        });
        if state.is_closed || state.screened.len() >= MOST_SCREENED {
            return tier.max(Tier::Judge);
        }
        state.screened.extend((tier < Tier::Judge).then_some(Screened { actor: self.origin.actor, rulings }));
        tier
    }

    fn ask(&self, mut question: Proxied, client: Client) -> Receiver<Result<(), String>> {
        question.actions = question.actions.iter().map(|action| self.located(action)).collect();
        let ((verdict, receiver), reason) = (oneshot::channel(), "the request got no verdict".into());
        self.shared.report(Waiting { actor: self.origin.actor, question, client, reason, verdict });
        receiver
    }

    fn history(&self, updates: &[Update]) -> Vec<History> {
        ancestry::trace(&self.shared.dirs, self.origin.actor.pid, updates).unwrap_or_else(|error| {
            self.note(format!("cannot read the commits of a push, so any update counts as forced: {error:#}"));
            Vec::new()
        })
    }

    fn note(&self, message: String) {
        let State { notes, noted, .. } = &mut *lock(&self.shared.state);
        if noted.len() < MOST_NOTES && noted.insert(message.clone()) {
            let last = if noted.len() == MOST_NOTES { "; further notes on opened hosts are left out" } else { "" };
            notes.push(message + last);
        }
    }

    fn note_distrust(&self, server: &Target) {
        if !lock(&self.shared.state).trusting.contains(&self.origin.actor.image) {
            self.note(format!(
                "{} left {server} on seeing syshold's certificate. That host is opened, so a client that pins a \
                 certificate or ignores SSL_CERT_FILE cannot use it; allow it with a `connect` rule in place of its \
                 `request` and `push` rules",
                self.program()
            ));
        }
    }
}
