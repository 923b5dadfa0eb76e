//! A log as a person reads it: a line for each record, or the tree of programs with what each did.

use std::{
    collections::HashMap,
    io::{self, Write},
};

use super::{Decision, Entry, Exec, Record, Start};
use crate::text::{Escaped, command_line};

/// Programs nested more deeply are shown at this depth.
const INDENT_LIMIT: usize = 40;

pub fn line(entry: &Entry) -> String {
    format!("{}  {}", Escaped::new(entry.time.get(11..23).unwrap_or(&entry.time)), describe(&entry.record))
}

fn describe(record: &Record) -> String {
    match record {
        Record::Start(Start { argv, workspace, backend, mode, dry_run, .. }) => {
            let dry: &str = if *dry_run { ", dry run" } else { "" };
            let how = backend.map(|backend| format!(" ({backend}, {}{dry})", plain(mode)));
            format!("start    {} in {}{}", command_line(argv), Escaped::new(workspace), how.unwrap_or_default())
        }
        Record::With { presets } => format!("with     {}", command_line(presets)),
        Record::Exec(exec) => format!("exec     {}", program(exec)),
        Record::Script(script) => format!("script   {} {:.12}", Escaped::new(&script.path), script.sha256),
        Record::Decision(decision) => verdict(decision),
        Record::Answer { hold, answer, by } => {
            format!("answer   to {} by {}: {}", plain(hold), plain(by), plain(answer))
        }
        Record::Claim(claim) => format!("claim    the agent reports, {}", plain(&claim.to_string())),
        Record::Refusal(refusal) => {
            format!("refused  {} [{}]: {}", plain(&refusal.what), refusal.pid, plain(&refusal.reason))
        }
        Record::Credential(used) => {
            let what = if used.sent { "value" } else { "placeholder" };
            format!("sent     the {what} of {} to {}", plain(&used.name), used.target)
        }
        Record::Gap { lost } => format!("gap      {lost} routine events were not recorded"),
        Record::Note { message } => format!("note     {}", plain(message)),
        Record::End(end) => format!("end      status {}", end.status),
    }
}

fn program(exec: &Exec) -> String {
    let words: String =
        if exec.argv.is_empty() { Escaped::new(&exec.exe).to_string() } else { command_line(&exec.argv) };
    format!("{words}{} [{}]", if exec.argv_cut { " ..." } else { "" }, exec.pid)
}

fn verdict(decision: &Decision) -> String {
    let Decision { action, target, tier, rule, outcome, by, message, judge, .. } = decision;
    let mut text: String = format!("{outcome:<8} {action} {target} ({tier}: {}; by {by})", plain(rule));
    if let Some(judge) = judge {
        text += &format!("; {}: {}", plain(judge.model.as_deref().unwrap_or("no judge")), plain(&judge.reason));
    }
    if let Some(message) = message {
        text += &format!("; {}", plain(message));
    }
    text
}

/// Text that was escaped when it was written. A log that has been tampered with still cannot steer the terminal.
pub fn plain(text: &str) -> String {
    Escaped::new(text).to_string().replace(r"\\", r"\")
}

/// Holds a line for each record until the whole log is read, since a program's children come at any time.
#[derive(Default)]
pub struct Tree {
    /// By image; 0 is the top. Each line comes with the image that it starts, if any.
    below: HashMap<u64, Vec<(String, Option<u64>)>>,
}

impl Tree {
    pub fn add(&mut self, record: &Record) {
        let (owner, text, starts): (u64, String, Option<u64>) = match record {
            Record::Exec(exec) => (exec.parent, program(exec), Some(exec.image)),
            Record::Script(script) => (script.image, describe(record), None),
            Record::Decision(decision) => (decision.image, describe(record), None),
            Record::Credential(used) => (used.image, describe(record), None),
            _ => (0, describe(record), None),
        };
        // The owner's own exec may have been lost in a gap.
        let owner: u64 = if self.below.contains_key(&owner) { owner } else { 0 };
        let starts: Option<u64> = starts.filter(|image| *image != 0 && !self.below.contains_key(image));
        self.below.entry(owner).or_default().push((text, starts));
        self.below.extend(starts.map(|image| (image, Vec::new())));
    }

    pub fn write(mut self, out: &mut dyn Write) -> io::Result<()> {
        let mut open = vec![self.below.remove(&0).unwrap_or_default().into_iter()];
        while let Some(level) = open.last_mut() {
            let Some((text, starts)) = level.next() else {
                open.pop();
                continue;
            };
            writeln!(out, "{}{text}", "  ".repeat((open.len() - 1).min(INDENT_LIMIT)))?;
            open.extend(starts.and_then(|image| self.below.remove(&image)).map(Vec::into_iter));
        }
        Ok(())
    }
}
