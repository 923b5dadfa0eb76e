//! Keeps the sandbox still while `syshold undo` puts its files back.

use std::{
    path::PathBuf,
    sync::{
        Arc, Mutex,
        mpsc::{self, Sender},
    },
};

use anyhow::{Context, Result, bail};

use super::{Message, triage::Triage, workers::Workers};
use crate::{
    call::Event,
    floor::Running,
    person::control::{Pausable, Resume},
    text::Escaped,
};

/// How many paths the agent is told of by name.
const NAMED: usize = 20;

/// Runs on the thread that serves the undo's connection.
pub struct Pauser {
    triage: Arc<Triage>,
    command: Arc<Running>,
    workers: Workers,
    one_at_a_time: Mutex<()>,
}

impl Pauser {
    pub fn new(triage: Arc<Triage>, command: Arc<Running>, workers: Workers) -> Self {
        Self { triage, command, workers, one_at_a_time: Mutex::default() }
    }
}

impl Pausable for Pauser {
    fn pause(&self, meanwhile: Resume<'_>) -> Result<()> {
        let Ok(_only) = self.one_at_a_time.try_lock() else { bail!("another undo has paused it") };
        let (quiet, is_quiet) = mpsc::channel();
        self.workers.send(Message::Pause(quiet));
        is_quiet.recv().context("it has just ended")?;
        let suspension = self.command.suspend();
        let undone = match &suspension {
            Ok(_) => self.triage.checkpoint().and_then(|()| {
                meanwhile();
                self.triage.after_undo()
            }),
            Err(_) => Ok(Vec::new()),
        };
        // The gate must have forgotten its marks before any process goes on.
        let (ready, is_ready) = mpsc::channel();
        self.workers.send(Message::Resume(undone.as_deref().ok().and_then(news), ready));
        let _ = is_ready.recv();
        suspension.and(undone).map(drop)
    }
}

fn news(paths: &[PathBuf]) -> Option<String> {
    let names = Vec::from_iter(paths.iter().take(NAMED).map(|path| Escaped::new(path).to_string())).join(", ");
    let more = if paths.len() > NAMED { format!(" and {} more", paths.len() - NAMED) } else { String::new() };
    let line = format!("the user ran `syshold undo`, which took back changes to {names}{more}; read those files again");
    (!paths.is_empty()).then_some(line)
}

/// The event loop's side: what must not happen until the undo is over.
pub struct UndoPause {
    /// Told when the last worker is done.
    quiet: Option<Sender<()>>,
    deferred: Vec<Message>,
}

impl UndoPause {
    pub fn new(quiet: Sender<()>) -> Self {
        Self { quiet: Some(quiet), deferred: Vec::new() }
    }

    /// Defers new calls, steps, answers and hooks, and gives back the rest: work that is under way may finish.
    pub fn admit(&mut self, message: Message) -> Option<Message> {
        use Message::{Answered, Due, Gate, Hook, Judged};
        if matches!(message, Gate(Event::Call(_) | Event::Step(_)) | Answered(..) | Due(..) | Judged(..) | Hook(_)) {
            self.deferred.push(message);
            return None;
        }
        Some(message)
    }

    pub fn tell_quiet(&mut self) {
        self.quiet.take().inspect(|quiet| _ = quiet.send(()));
    }

    pub fn end(self) -> Vec<Message> {
        self.deferred
    }
}
