//! The supervisor's one handle on everything that faces a person.

use std::{
    io::{self, IsTerminal, Write},
    sync::Arc,
    thread::{self, JoinHandle},
};

use anyhow::{Context, Result};

use super::{
    Answer, Hold, HoldId, Status,
    board::{Board, Commitment},
    control::{Pausable, Server},
    lines,
    notify::Notifier,
    ntfy::Phone,
    relay,
};
use crate::{
    floor::Terminal,
    policy::Ntfy,
    state::{Dirs, SandboxId},
};

/// Drop it after the sandbox has died: that shows the last output and gives the terminal back.
#[deprecated = "internal to syshold"]
pub struct Desk {
    board: Arc<Board>,
    notifier: Option<Notifier>,
    phone: Option<Phone>,
    terminal: Option<Terminal>,
    relay: Option<relay::Handle>,
    lines: Option<lines::Sender>,
    /// Writes the lines when the relay does not.
    printer: Option<JoinHandle<()>>,
    _server: Server,
}

impl Desk {
    /// Starts listening for answers and, if stdio has a terminal, makes the sandbox's pty. With `prompt`, holds are also
    /// asked on that terminal. `on_answer` is called from another thread, at most once for each hold.
    pub fn open(
        dirs: &Dirs,
        sandbox: &SandboxId,
        prompt: bool,
        on_answer: impl Fn(HoldId, Answer) + Send + Sync + 'static,
    ) -> Result<Self> {
        let board: Arc<Board> = Arc::new(Board::new(on_answer));
        let server: Server = Server::start(dirs, sandbox, Arc::clone(&board))?;
        let (lines, queue) = lines::channel();
        // On a terminal the lines go through the relay, which keeps them off the prompt.
        let (relayed, printed) = if io::stderr().is_terminal() { (Some(queue), None) } else { (None, Some(queue)) };
        let (relay, terminal) =
            relay::start(Arc::clone(&board), prompt, relayed).context("cannot make the sandbox's terminal")?.unzip();
        let start = |queue| thread::Builder::new().name("stderr".into()).spawn(move || print(&queue));
        let printer = printed.map(start).transpose()?;
        Ok(Self { board, notifier: None, phone: None, terminal, relay, lines: Some(lines), printer, _server: server })
    }

    /// Has this command run for each hold, with the hold as JSON on its stdin. An empty one does nothing.
    pub fn notify_with(&mut self, argv: Vec<String>) {
        self.notifier = self
            .lines
            .clone()
            .filter(|_| !argv.is_empty())
            .map(|lines| Notifier::new(argv, Arc::clone(&self.board), lines));
    }

    pub(crate) fn send_to(&mut self, ntfy: Ntfy) -> Result<()> {
        self.phone = self.lines.clone().map(|lines| Phone::new(ntfy, Arc::clone(&self.board), lines)).transpose()?;
        Ok(())
    }

    /// Lets `syshold undo` pause the sandbox.
    pub(crate) fn pause_with(&self, sandbox: impl Pausable + 'static) {
        self.board.set_pausable(Box::new(sandbox));
    }

    pub(crate) fn notifies(&self) -> bool {
        self.notifier.is_some()
    }

    /// For the launch.
    pub fn take_terminal(&mut self) -> Option<Terminal> {
        self.terminal.take()
    }

    pub(crate) fn post_with(&self, hold: Hold, commitment: Commitment) {
        self.board.set_commitment(hold.id, commitment);
        self.post(hold);
    }

    pub fn post(&self, hold: Hold) {
        // On the board first, so that a notify command can answer at once.
        let id: HoldId = hold.id;
        self.board.holds().push(hold);
        self.wake();
        if let Some(notifier) = &self.notifier {
            notifier.tell(id);
        }
        self.phone.iter().for_each(|phone| phone.tell(id));
    }

    /// Takes down a hold that needs no answer any more. An answer that was already on its way may still arrive.
    pub fn withdraw(&self, id: HoldId) {
        self.board.withdraw(id);
        self.wake();
    }

    pub(crate) fn take_answerer(&self, id: HoldId) -> Option<String> {
        self.board.answerers().remove(&id)
    }

    pub fn update(&self, change: impl FnOnce(&mut Status)) {
        change(&mut self.board.status());
    }

    /// Writes a line on stderr, soon. It waits a moment for that, so that a refused program's own complaint does not
    /// land around the line, but never for a reader that has fallen behind.
    pub fn say(&self, line: &str) {
        let Some(lines) = &self.lines else { return };
        lines.send(line.to_owned());
        self.wake();
        lines.await_last();
    }

    fn wake(&self) {
        if let Some(relay) = &self.relay {
            relay.wake();
        }
    }
}

impl Drop for Desk {
    fn drop(&mut self) {
        self.board.holds().clear();
        let dropped = self.lines.take().map(lines::Sender::close);
        (self.notifier, self.phone, self.relay) = (None, None, None);
        if let Some(printer) = self.printer.take() {
            let _ = printer.join();
        }
        if let Some(count @ 1..) = dropped {
            let _ = writeln!(io::stderr(), "syshold: {count} lines were not shown; `syshold log` has every decision");
        }
    }
}

fn print(queue: &lines::Receiver) {
    queue.write_until_closed(|line| _ = io::stderr().write_all(line.as_bytes()));
}
