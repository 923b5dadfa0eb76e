//! Runs the policy's `notify` command for each hold.

use std::{
    io::Write,
    process::{Child, Command, ExitStatus, Stdio},
    sync::{Arc, Weak, mpsc::SyncSender},
    thread,
};

use anyhow::{Result, ensure};

use super::Hold;
use crate::{sys::process, text::Escaped};

/// Commands that may run at once, so that a flood of holds is not a flood of processes.
const MOST_RUNNING: usize = 16;

pub struct Notifier {
    argv: Arc<[String]>,
    /// Running commands hold this weakly: a slow one does not keep the supervisor from ending.
    complaints: Arc<SyncSender<String>>,
}

impl Notifier {
    /// `argv` is not empty.
    pub fn new(argv: Vec<String>, complaints: SyncSender<String>) -> Self {
        Self { argv: argv.into(), complaints: Arc::new(complaints) }
    }

    /// Never blocks. The hold waits on whether or not the command works.
    pub fn tell(&self, hold: Hold) {
        if Arc::weak_count(&self.complaints) >= MOST_RUNNING {
            let line: String =
                format!("syshold: no notice of hold {}: {MOST_RUNNING} notify commands still run", hold.id);
            let _ = self.complaints.try_send(line);
            return;
        }
        let argv: Arc<[String]> = Arc::clone(&self.argv);
        let complaints: Weak<SyncSender<String>> = Arc::downgrade(&self.complaints);
        thread::spawn(move || {
            if let (Err(error), Some(complaints)) = (run(&argv, &hold), complaints.upgrade()) {
                let _ = complaints
                    .try_send(format!("syshold: the notify command `{}` failed: {error}", Escaped::new(&argv[0])));
            }
        });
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
