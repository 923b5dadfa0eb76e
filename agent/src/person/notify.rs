//! Runs the policy's `notify` command for each hold.

use std::{
    collections::VecDeque,
    io::Write,
    process::{Child, Command, ExitStatus, Stdio},
    sync::{Arc, Mutex, MutexGuard, Weak},
    thread,
};

use anyhow::{Result, ensure};
use syshold_sys::process;

use super::{Hold, HoldId, board::Board, lines};
use crate::{sync::lock, text::Escaped};

/// Commands that may run at once, so that a flood of holds is not a flood of processes. Further holds wait their turn.
const MOST_RUNNING: usize = 16;

pub struct Notifier(Arc<Shared>);

/// Workers hold this weakly while a command runs, so a slow one does not keep the supervisor from ending.
struct Shared {
    argv: Arc<[String]>,
    board: Arc<Board>,
    complaints: lines::Sender,
    queue: Mutex<Queue>,
}

#[derive(Default)]
struct Queue {
    holds: VecDeque<HoldId>,
    workers: usize,
}

impl Notifier {
    /// `argv` is not empty.
    pub fn new(argv: Vec<String>, board: Arc<Board>, complaints: lines::Sender) -> Self {
        Self(Arc::new(Shared { argv: argv.into(), board, complaints, queue: Mutex::default() }))
    }

    /// Never blocks. The hold waits on whether or not the command works.
    pub fn tell(&self, hold: HoldId) {
        let mut queue: MutexGuard<'_, Queue> = self.0.queue();
        queue.holds.push_back(hold);
        if queue.workers < MOST_RUNNING {
            let (argv, shared): (Arc<[String]>, Weak<Shared>) = (Arc::clone(&self.0.argv), Arc::downgrade(&self.0));
            match thread::Builder::new().name("notify".into()).spawn(move || work(&argv, &shared)) {
                Ok(_) => queue.workers += 1,
                Err(error) => self.0.complain(&error.into()),
            }
        }
    }
}

impl Shared {
    fn queue(&self) -> MutexGuard<'_, Queue> {
        lock(&self.queue)
    }

    /// The oldest hold that still waits. With none, the worker that asks has ended.
    fn next(&self) -> Option<Hold> {
        let mut queue: MutexGuard<'_, Queue> = self.queue();
        let waiting = |id: HoldId| self.board.holds().iter().find(|hold| hold.id == id).cloned();
        let hold: Option<Hold> = std::iter::from_fn(|| queue.holds.pop_front()).find_map(waiting);
        queue.workers -= usize::from(hold.is_none());
        hold
    }

    fn complain(&self, error: &anyhow::Error) {
        let program: Escaped<'_> = Escaped::new(&self.argv[0]);
        self.complaints.send(format!("syshold: the notify command `{program}` failed: {error}"));
    }
}

fn work(argv: &[String], shared: &Weak<Shared>) {
    while let Some(hold) = shared.upgrade().and_then(|shared| shared.next()) {
        if let (Err(error), Some(shared)) = (run(argv, &hold), shared.upgrade()) {
            shared.complain(&error);
        }
    }
}

fn run(argv: &[String], hold: &Hold) -> Result<()> {
    let mut command: Command = Command::new(&argv[0]);
    // It runs outside the sandbox, so not in the workspace, where an interpreter would find the sandbox's modules.
    command.args(&argv[1..]).current_dir("/").stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
    let line: String = serde_json::to_string(hold)? + "\n";
    let mut child: Child = process::with_no_signal_blocked(&mut command).spawn()?;
    if let Some(mut stdin) = child.stdin.take() {
        // A command need not read it.
        let _ = stdin.write_all(line.as_bytes());
    }
    let status: ExitStatus = child.wait()?;
    ensure!(status.success(), "{status}");
    Ok(())
}
