//! Decides for the proxy, on the proxy's thread. What the policy allows passes at once, and the rest becomes a call.

use std::{
    collections::{HashMap, HashSet},
    mem,
    sync::{Arc, Mutex, Once},
};

use syshold_proxy::{
    Client, Overseer, Secret,
    push::{History, Update},
};
use tokio::sync::oneshot::{self, Receiver, Sender};

use super::{ancestry, vault::Slot};
use crate::{
    action::{Action, Facts, Kind, Lineage, Ruling, Target, Tier},
    call::{Actor, Call, CallId, Event, ImageId, Proxied, Request, Usage, Verdict},
    gate::Sink,
    policy::Policy,
    state::Dirs,
    sync::lock,
    text::Escaped,
};

/// No gate's ids come this far.
const FIRST_ID: u64 = 1 << 63;
/// While so many wait for the log, further requests wait for the supervisor.
const MOST_NEWS: usize = 16 * 1024;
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

/// What the proxy has done without waiting for the supervisor.
pub enum News {
    /// The policy has let a request pass.
    Passed(Actor, Vec<(Action, Ruling)>),
    /// A request had a credential's placeholder. `is_sent` says that the value went in its place.
    Used {
        name: String,
        server: Target,
        image: ImageId,
        is_sent: bool,
    },
    Spent(Usage),
    /// For the user and the agent. Safe to print.
    Note(String),
}

pub struct Shared {
    pub policy: Arc<Policy>,
    dirs: Dirs,
    history: Box<dyn Fn() -> Facts + Send + Sync>,
    sink: Sink,
    slots: Vec<Slot>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    calls: u64,
    is_closed: bool,
    waiting: HashMap<CallId, Waiting>,
    news: Vec<News>,
    noted: HashSet<String>,
    /// The programs that have sent a request, and so accept our certificates.
    trusting: HashSet<ImageId>,
}

/// The client's end of a connection that waits for a verdict.
pub struct Asker {
    /// Its inode number.
    pub socket: u64,
    pub is_there: Box<dyn Fn() -> bool + Send>,
}

struct Waiting {
    actor: Actor,
    question: Proxied,
    client: Asker,
    reason: String,
    verdict: Sender<Result<(), String>>,
}

impl Shared {
    /// `history` gives the facts about what the sandbox has done so far.
    pub fn new(policy: Arc<Policy>, dirs: Dirs, history: Box<dyn Fn() -> Facts + Send + Sync>, sink: Sink) -> Self {
        Self {
            slots: policy.credentials().iter().map(Slot::new).collect(),
            policy,
            dirs,
            history,
            sink,
            state: Mutex::default(),
        }
    }

    pub fn has_made(call: CallId) -> bool {
        // Questions about staged files count down from the top.
        (FIRST_ID..FIRST_ID + FIRST_ID / 2).contains(&call.0)
    }

    pub fn take_news(&self) -> Vec<News> {
        mem::take(&mut lock(&self.state).news)
    }

    pub fn note(&self, message: String) {
        let State { news, noted, .. } = &mut *lock(&self.state);
        if noted.len() < MOST_NOTES && noted.insert(message.clone()) {
            let last = if noted.len() == MOST_NOTES { "; further notes on opened hosts are left out" } else { "" };
            news.push(News::Note(message + last));
        }
    }

    pub fn explain(&self, call: CallId, reason: String) {
        lock(&self.state).waiting.entry(call).and_modify(|waiting| waiting.reason = reason);
    }

    pub fn socket(&self, call: CallId) -> Option<u64> {
        Some(lock(&self.state).waiting.get(&call)?.client.socket)
    }

    pub fn is_waiting(&self, call: CallId) -> bool {
        lock(&self.state).waiting.get(&call).is_some_and(|it| !it.verdict.is_closed() && (it.client.is_there)())
    }

    pub fn answer(&self, call: CallId, verdict: &Verdict) {
        let Some(waiting) = lock(&self.state).waiting.remove(&call) else { return };
        match verdict {
            Verdict::Again => self.report(waiting),
            Verdict::Allow(_) if (waiting.client.is_there)() => drop(waiting.verdict.send(Ok(()))),
            _ => drop(waiting.verdict.send(Err(waiting.reason))),
        }
    }

    /// Refuses what waits, and all that comes.
    pub fn close(&self) {
        let mut state = lock(&self.state);
        state.is_closed = true;
        state.waiting.clear();
    }

    /// Makes a call of a question. A refusal comes with its reason.
    pub fn ask(&self, actor: Actor, mut question: Proxied, client: Asker) -> Receiver<Result<(), String>> {
        question.actions.iter_mut().for_each(|action| action.facts |= (self.history)());
        let ((verdict, receiver), reason) = (oneshot::channel(), "the request got no verdict".into());
        self.report(Waiting { actor, question, client, reason, verdict });
        receiver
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
        // Only the supervisor knows what is left of a budget.
        let is_metered = actions.iter().any(|action| action.facts.contains(Facts::METERED));
        if state.is_closed || is_metered || state.news.len() >= MOST_NEWS {
            return tier.max(Tier::Judge);
        }
        state.news.extend((tier < Tier::Judge).then_some(News::Passed(self.origin.actor, rulings)));
        tier
    }

    fn ask(&self, mut question: Proxied, client: Client) -> Receiver<Result<(), String>> {
        question.actions = question.actions.iter().map(|action| self.located(action)).collect();
        let client = Asker { socket: client.socket, is_there: Box::new(move || client.is_there()) };
        self.shared.ask(self.origin.actor, question, client)
    }

    fn history(&self, updates: &[Update]) -> Vec<History> {
        ancestry::trace(&self.shared.dirs, self.origin.actor.pid, updates).unwrap_or_else(|error| {
            self.note(format!("cannot read the commits of a push, so any update counts as forced: {error:#}"));
            Vec::new()
        })
    }

    fn secrets(&self, server: &Target) -> Vec<Arc<dyn Secret>> {
        let secret = |(slot, it): (usize, &Slot)| {
            let is_bound = self.shared.policy.is_bound(&it.credential, server, self.origin.facts);
            let (shared, server, image) = (Arc::clone(&self.shared), server.clone(), self.origin.actor.image);
            Arc::new(Offered { shared, slot, server, image, is_bound }) as Arc<dyn Secret>
        };
        self.shared.slots.iter().enumerate().map(secret).collect()
    }

    fn meters(&self, server: &Target) -> bool {
        self.shared.policy.agent_budget().is_set() && self.shared.policy.is_model(server)
    }

    fn count(&self, usage: Usage) {
        lock(&self.shared.state).news.push(News::Spent(usage));
    }

    fn note(&self, message: String) {
        self.shared.note(message);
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

/// A credential, in a request to one server.
struct Offered {
    shared: Arc<Shared>,
    slot: usize,
    server: Target,
    image: ImageId,
    is_bound: bool,
}

impl Secret for Offered {
    fn placeholder(&self) -> &str {
        &self.shared.slots[self.slot].credential.placeholder
    }

    fn known(&self) -> Option<Vec<u8>> {
        self.shared.slots[self.slot].known().filter(|_| self.is_bound)
    }

    fn use_for(&self, is_tls: bool) -> Result<Option<Vec<u8>>, String> {
        let (Self { shared, server, image, .. }, is_sent) = (self, self.is_bound && is_tls);
        let (slot, name) = (&shared.slots[self.slot], &shared.slots[self.slot].credential.name);
        let value = is_sent.then(|| slot.get(&shared.policy)).transpose()?;
        if !is_sent {
            let cause = if self.is_bound { "there is no TLS" } else { "that is not one of its hosts" };
            shared.note(format!("{server} got the placeholder of {name} and not its value, since {cause}"));
        }
        lock(&shared.state).news.push(News::Used {
            name: name.clone(),
            server: server.clone(),
            image: *image,
            is_sent,
        });
        Ok(value)
    }

    fn renew(&self, was_refused: bool) -> bool {
        self.known().is_some() && self.shared.slots[self.slot].renew(&self.shared.policy, was_refused)
    }
}
