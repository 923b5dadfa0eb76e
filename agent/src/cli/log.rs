//! The command that reads the audit log.

use std::{
    io::{self, BufWriter, Write},
    process::ExitCode,
    thread,
};

use anyhow::{Context, Result};

use crate::{
    audit::{self, Entry, Reader, Verified, show},
    floor,
    state::{Dirs, SandboxId},
    text::{Escaped, command_line},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show what a sandbox ran, and what was decided
    Log {
        /// A sandbox's id, or the end of it [default: the latest]
        sandbox: Option<String>,
        /// Go on printing until the sandbox ends; if there is none yet, wait for one
        #[arg(long, short, conflicts_with_all = ["tree", "verify", "list"])]
        follow: bool,
        #[command(flatten)]
        form: Form,
    },
}

#[derive(clap::Args)]
#[group(multiple = false)]
pub struct Form {
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
    /// Show each program below the one that started it
    #[arg(long)]
    tree: bool,
    /// Check the hash chain, and print the hash that stands for the whole log
    #[arg(long)]
    verify: bool,
    /// List the recorded runs, oldest first
    #[arg(long, conflicts_with = "sandbox")]
    list: bool,
}

impl Command {
    pub fn run(self) -> Result<ExitCode> {
        let Self::Log { sandbox, follow, form } = self;
        floor::become_invoking_user()?;
        let dirs: Dirs = Dirs::from_env()?;
        let mut out: BufWriter<io::StdoutLock<'_>> = BufWriter::new(io::stdout().lock());
        let mut is_sound: bool = true;
        if form.list {
            list(&dirs, &mut out)?;
        } else if form.verify {
            verify(&dirs, &audit::find(&dirs, sandbox.as_deref())?, &mut out)?;
        } else if follow {
            while sandbox.is_none() && !dirs.sandboxes()?.iter().any(|id| audit::start(&dirs, id).is_some()) {
                thread::sleep(audit::FOLLOW_PAUSE);
            }
            let path = audit::path(&dirs, &audit::find(&dirs, sandbox.as_deref())?);
            // It is stdout that writes each line at once.
            is_sound = print(audit::follow(&path)?, &form, out.get_mut())?;
        } else {
            let path = audit::path(&dirs, &audit::find(&dirs, sandbox.as_deref())?);
            is_sound = print(audit::read(&path)?, &form, &mut out)?;
        }
        out.flush()?;
        Ok(if is_sound { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

fn list(dirs: &Dirs, out: &mut dyn Write) -> Result<()> {
    for id in dirs.sandboxes()? {
        match audit::start(dirs, &id) {
            Some(start) => writeln!(out, "{id}  {}  {}", Escaped::new(&start.workspace), command_line(&start.argv))?,
            None => writeln!(out, "{id}  (its log has no start)")?,
        }
    }
    Ok(())
}

fn verify(dirs: &Dirs, id: &SandboxId, out: &mut dyn Write) -> Result<()> {
    let Verified { records, head, is_running } = audit::verify(dirs, id).with_context(|| format!("sandbox {id}"))?;
    let so_far: &str = if is_running { " so far" } else { "" };
    Ok(writeln!(out, "sandbox {id}: the chain holds over {records} records{so_far}, and ends in {head}")?)
}

/// Prints what can be read, and says whether that was everything.
fn print(log: Reader, form: &Form, out: &mut dyn Write) -> Result<bool> {
    let mut tree: show::Tree = show::Tree::default();
    let mut is_sound: bool = true;
    for entry in log {
        match entry {
            Ok(entry) if form.json => writeln!(out, "{}", serde_json::to_string(&entry)?)?,
            Ok(Entry { record, .. }) if form.tree => tree.add(&record),
            Ok(entry) => writeln!(out, "{}", show::line(&entry))?,
            Err(damage) => {
                eprintln!("syshold: {damage}");
                is_sound = false;
            }
        }
    }
    tree.write(out)?;
    Ok(is_sound)
}
