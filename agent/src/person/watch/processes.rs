//! A sandbox's living processes, from `/proc`.

use std::{ffi::OsStr, fs::File, io::Read, os::unix::ffi::OsStrExt};

use crate::{
    floor::{self, children},
    text,
};

/// More than a screen shows. It bounds the work when a sandbox forks without end.
const MOST_PROCESSES: usize = 200;
const MOST_ARGUMENT_BYTES: u64 = 512;
const DEEPEST_INDENT: usize = 12;

/// A line for each sandboxed descendant, parents first. Safe to print.
pub fn tree(supervisor: u32) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    let mut pending: Vec<(u32, usize)> = children(supervisor).map(|pid| (pid, 0)).collect();
    while let Some((pid, depth)) = pending.pop().filter(|_| lines.len() < MOST_PROCESSES) {
        // Our own helpers are told by the mark that they lack, since a process can take any name.
        let command: Option<String> = command(pid).filter(|_| floor::is_sandboxed(pid));
        pending.extend(children(pid).map(|child| (child, depth + usize::from(command.is_some()))));
        let branch: String =
            if depth == 0 { String::new() } else { "  ".repeat(depth.min(DEEPEST_INDENT) - 1) + "└ " };
        lines.extend(command.map(|command| format!("{pid:>7} {branch}{command}")));
    }
    lines
}

/// None for a process that has ended.
fn command(pid: u32) -> Option<String> {
    let mut bytes: Vec<u8> = Vec::new();
    File::open(format!("/proc/{pid}/cmdline")).ok()?.take(MOST_ARGUMENT_BYTES).read_to_end(&mut bytes).ok()?;
    let end: usize = bytes.iter().rposition(|byte| *byte != 0)?;
    Some(text::command_line(bytes[..=end].split(|byte| *byte == 0).map(OsStr::from_bytes)))
}
