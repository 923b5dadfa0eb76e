//! Sends holds to a phone through an ntfy server, and takes the answers from there. It opens no port.
//!
//! Each button posts a secret of its own to a second topic, which a thread here reads while any hold waits.

use std::{
    collections::{HashMap, VecDeque},
    io::{BufRead, BufReader, Read},
    sync::{Arc, Mutex, Weak},
    thread,
    time::Duration,
};

use anyhow::{Result, ensure};
use serde::Deserialize;
use serde_json::{Value, json};
use ureq::Agent;

use super::{Answer, Hold, HoldId, Scope, board::Board, lines, prompt};
use crate::{
    action::Digest,
    policy::Ntfy,
    sync::lock,
    text::{Escaped, command_line},
    web,
};

const PATIENCE: Duration = Duration::from_secs(20);
/// A stream is opened anew after this long, since a dead one looks like a quiet one.
const STREAM_LIFE: Duration = Duration::from_secs(60);
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(30);
/// ntfy turns a message of over 4,096 bytes into an attachment.
const MESSAGE_LIMIT: usize = 3000;
const LINE_LIMIT: u64 = 64 * 1024;

pub struct Phone(Arc<Shared>);

/// Its threads hold this weakly, so that a slow server does not keep the supervisor from ending.
struct Shared {
    link: Link,
    board: Arc<Board>,
    complaints: lines::Sender,
    state: Mutex<State>,
}

#[derive(Clone)]
struct Link {
    settings: Ntfy,
    agent: Agent,
    /// The address of this run's topic for answers.
    answers: String,
}

#[derive(Default)]
struct State {
    unsent: VecDeque<HoldId>,
    /// By the digest of a button's secret.
    buttons: HashMap<Digest, (HoldId, Answer)>,
    /// Whether the thread that sends is running, and the one that listens.
    running: [bool; 2],
    has_complained: bool,
}

/// One piece of a thread's work. False means that none is left.
type Work = fn(&Weak<Shared>, &Link) -> Result<bool>;
const SENDER: usize = 0;
const LISTENER: usize = 1;

pub fn send_test(settings: &Ntfy) -> Result<()> {
    Link::new(settings.clone())?.publish(json!({ "title": "syshold", "message": "Holds will arrive here." }))
}

impl Phone {
    pub fn new(settings: Ntfy, board: Arc<Board>, complaints: lines::Sender) -> Result<Self> {
        Ok(Self(Arc::new(Shared { link: Link::new(settings)?, board, complaints, state: Mutex::default() })))
    }

    /// Never blocks. The hold waits on whether or not the server does its part.
    pub fn tell(&self, hold: HoldId) {
        let mut state = lock(&self.0.state);
        state.unsent.push_back(hold);
        for (role, work) in [(SENDER, send_next as Work), (LISTENER, listen)] {
            let (shared, link) = (Arc::downgrade(&self.0), self.0.link.clone());
            let start = || thread::Builder::new().name("ntfy".into()).spawn(move || persist(&shared, &link, work));
            state.running[role] = state.running[role] || start().is_ok();
        }
    }
}

fn persist(shared: &Weak<Shared>, link: &Link, work: Work) {
    let mut pause = FIRST_RETRY;
    loop {
        match work(shared, link) {
            Ok(false) => return,
            Ok(true) => pause = FIRST_RETRY,
            Err(error) => {
                shared.upgrade().inspect(|shared| shared.complain(&error));
                thread::sleep(pause);
                pause = LONGEST_RETRY.min(2 * pause);
            }
        }
    }
}

fn send_next(weak: &Weak<Shared>, link: &Link) -> Result<bool> {
    let Some((id, message)) = weak.upgrade().and_then(|shared| shared.next_message().transpose()).transpose()? else {
        return Ok(false);
    };
    link.publish(message)?;
    weak.upgrade().inspect(|shared| lock(&shared.state).unsent.retain(|unsent| *unsent != id));
    Ok(true)
}

fn listen(weak: &Weak<Shared>, link: &Link) -> Result<bool> {
    #[derive(Deserialize)]
    struct Event {
        message: String,
    }
    if !weak.upgrade().is_some_and(|shared| shared.keeps_listening()) {
        return Ok(false);
    }
    // From the start, for an answer that came while there was no stream. Those that have served do nothing again.
    let reply = link
        .agent
        .get(format!("{}/json?since=all", link.answers))
        .config()
        .timeout_global(Some(STREAM_LIFE))
        .build()
        .call()?;
    let (mut stream, mut line) = (BufReader::new(reply.into_body().into_reader()), Vec::new());
    while (&mut stream).take(LINE_LIMIT).read_until(b'\n', &mut line).is_ok_and(|length| length > 0) {
        let Some(shared) = weak.upgrade() else { return Ok(false) };
        serde_json::from_slice(&line).into_iter().for_each(|Event { message }| shared.press(&message));
        line.clear();
    }
    thread::sleep(FIRST_RETRY);
    Ok(true)
}

impl Shared {
    /// For the oldest hold that still waits and has not been sent. With none, the sender has ended.
    fn next_message(&self) -> Result<Option<(HoldId, Value)>> {
        let (mut state, holds) = (lock(&self.state), self.board.holds());
        let waiting = |id: HoldId| holds.iter().find(|hold| hold.id == id);
        state.unsent.retain(|&id| waiting(id).is_some());
        state.buttons.retain(|_, (id, _)| waiting(*id).is_some());
        let Some(hold) = state.unsent.front().copied().and_then(waiting) else {
            state.running[SENDER] = false;
            return Ok(None);
        };
        let mut actions = Vec::new();
        for (label, answer) in [("Allow", Answer::Approve(Scope::Once)), ("Deny", Answer::NO)] {
            let secret = web::secret()?;
            state.buttons.insert(Digest::of(secret.as_bytes()), (hold.id, answer));
            actions.push(
                json!({ "action": "http", "label": label, "url": self.link.answers, "body": secret, "clear": true }),
            );
        }
        let message = message(hold, self.link.settings.details);
        Ok(Some((
            hold.id,
            json!({ "title": format!("syshold holds {}", hold.id), "message": message, "priority": 4, "actions": actions }),
        )))
    }

    fn keeps_listening(&self) -> bool {
        let mut state = lock(&self.state);
        state.running[LISTENER] = !self.board.holds().is_empty();
        state.running[LISTENER]
    }

    fn press(&self, secret: &str) {
        let button = lock(&self.state).buttons.remove(&Digest::of(secret.trim().as_bytes()));
        if let Some((id, answer)) = button.filter(|(id, _)| self.board.withdraw(*id)) {
            self.board.answerers().insert(id, "ntfy".into());
            self.board.deliver(id, answer);
        }
    }

    /// Once. An error can have the topic in it, and the sandbox may see stderr.
    fn complain(&self, error: &anyhow::Error) {
        if !std::mem::replace(&mut lock(&self.state).has_complained, true) {
            let cause = format!("{error:#}").replace(&self.link.settings.topic, "TOPIC");
            let line = format!(
                "syshold: ntfy fails, and is tried again; holds can be answered in the other ways: {}",
                Escaped::new(&cause)
            );
            self.complaints.send(line);
        }
    }
}

impl Link {
    fn new(settings: Ntfy) -> Result<Self> {
        let agent = web::client(&settings.server).timeout_global(Some(PATIENCE)).build().into();
        Ok(Self { answers: format!("{}/{}-{:.12}", settings.server, settings.topic, web::secret()?), settings, agent })
    }

    fn publish(&self, mut message: Value) -> Result<()> {
        message["topic"] = self.settings.topic.as_str().into();
        let status = self.agent.post(&self.settings.server).send(message.to_string())?.status();
        ensure!(status.is_success(), "the server answers {status}");
        Ok(())
    }
}

fn message(hold: &Hold, details: bool) -> String {
    let program = hold.lineage.actor().and_then(|actor| actor.exe.file_name());
    let mut text = format!("{}: {}", command_line(program), prompt::headline(hold));
    text.extend(hold.describe().into_iter().filter(|_| details).map(|line| format!("\n{line}")));
    if text.len() > MESSAGE_LIMIT {
        text.truncate(text.floor_char_boundary(MESSAGE_LIMIT));
        text += "… (cut short)";
    }
    text
}
