//! The command that reads the audit log.

use std::{
    io::{self, BufWriter, Write},
    process::ExitCode,
};

use anyhow::{Context, Result};

use crate::{
    audit::{self, Entry, Verified, show},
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
        let Self::Log { sandbox, form } = self;
        floor::become_invoking_user()?;
        let dirs: Dirs = Dirs::from_env()?;
        let mut out: BufWriter<io::StdoutLock<'_>> = BufWriter::new(io::stdout().lock());
        let mut is_sound: bool = true;
        if form.list {
            list(&dirs, &mut out)?;
        } else if form.verify {
            verify(&dirs, &audit::find(&dirs, sandbox.as_deref())?, &mut out)?;
        } else {
            is_sound = print(&dirs, &audit::find(&dirs, sandbox.as_deref())?, &form, &mut out)?;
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
fn print(dirs: &Dirs, id: &SandboxId, form: &Form, out: &mut dyn Write) -> Result<bool> {
    let mut tree: show::Tree = show::Tree::default();
    let mut is_sound: bool = true;
    for entry in audit::read(&audit::path(dirs, id))? {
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
