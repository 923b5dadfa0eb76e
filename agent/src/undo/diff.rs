//! Shows what a run changed. What is printed cannot steer a terminal, so it is for reading and not for `patch`.

use std::{
    fs::File,
    io::{Read, Write},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use similar::TextDiff;

use super::{
    disk,
    journal::{History, Journal},
    plan::{check_selection, is_selected, observe},
    repository,
    state::State,
    store::Store,
};
use crate::{call::Object, state::Dirs, text::Escaped};

/// Larger files are not compared line by line.
const TEXT_LIMIT: u64 = 4 * 1024 * 1024;
/// After this long, a file's diff is correct but no longer the shortest.
const EFFORT: Duration = Duration::from_secs(2);

pub struct Diff<'a> {
    pub journal: &'a Journal,
    /// Paths below it are shown relative to it.
    pub base: &'a Path,
    pub only: &'a [PathBuf],
    pub names_only: bool,
}

impl Diff<'_> {
    /// Says whether anything changed. Git's own files are counted, and shown only if they are asked for.
    pub fn write(&self, dirs: &Dirs, out: &mut dyn Write) -> Result<bool> {
        check_selection(self.journal, self.only)?;
        let store: Store = Store::open(dirs)?;
        let (mut shown, mut in_git): (usize, usize) = (0, 0);
        for (path, history) in self.journal.paths.iter().filter(|(path, _)| is_selected(path, self.only)) {
            let History { before, after, interim, .. } = history;
            let observed = observe(path, &[before, after.as_ref().unwrap_or(before)]);
            let (present, now) = observed.unwrap_or((None, State::Absent));
            let after: &State = after.as_ref().unwrap_or(&now);
            if before.matches(after) && interim.is_empty() {
                continue;
            }
            if self.only.is_empty() && repository::enclosing(path).is_some() {
                in_git += 1;
                continue;
            }
            shown += 1;
            let name: String = shorten(path, self.base, before.is_directory() || after.is_directory());
            writeln!(out, "{}", headline(&name, before, after))?;
            if self.names_only {
                continue;
            }
            for (sha256, _) in interim {
                writeln!(out, "  a version from during the run is in {}", Escaped::new(&store.path(*sha256)))?;
            }
            let present: Option<&Object> = present.as_ref().filter(|_| after.matches(&now));
            match lines(&name, before, after, present, &store) {
                Ok(text) => write!(out, "{text}")?,
                Err(reason) => writeln!(out, "  not compared: {reason:#}")?,
            }
        }
        if in_git > 0 {
            writeln!(out, "changed  {in_git} of git's own paths; `syshold diff .git` shows them")?;
        }
        Ok(shown + in_git > 0)
    }
}

/// A path as a person reads it.
pub fn shorten(path: &Path, base: &Path, is_directory: bool) -> String {
    let relative: &Path = path.strip_prefix(base).unwrap_or(path);
    let name: &Path = if relative.as_os_str().is_empty() { Path::new(".") } else { relative };
    format!("{}{}", Escaped::new(name), if is_directory { "/" } else { "" })
}

fn headline(name: &str, before: &State, after: &State) -> String {
    let link = |state: &State| match state {
        State::Symlink { .. } => format!(" ({})", describe(state)),
        _ => String::new(),
    };
    match (before, after, before.attributes().zip(after.attributes())) {
        (State::Absent, State::Absent, _) => format!("passing  {name}"),
        (State::Absent, ..) => format!("created  {name}{}", link(after)),
        (_, State::Absent, _) => format!("deleted  {name}{}", link(before)),
        _ if describe(before) != describe(after) => {
            format!("changed  {name} ({}, now {})", describe(before), describe(after))
        }
        (.., Some((old, new))) if old.mode != new.mode => {
            format!("changed  {name} (mode {:o}, now {:o})", old.mode, new.mode)
        }
        (.., Some((old, new))) if old != new => format!("changed  {name} (group or extended attributes)"),
        _ => format!("changed  {name}"),
    }
}

fn describe(state: &State) -> String {
    match state {
        State::Absent => "nothing".to_owned(),
        State::File(_) => "a file".to_owned(),
        State::Directory(_) => "a directory".to_owned(),
        State::Symlink { target } => format!("a link to {}", Escaped::new(target)),
        State::Fifo(_) => "a named pipe".to_owned(),
        State::Special => "a socket or a device".to_owned(),
    }
}

/// A unified diff. New content comes from the `present` file, if that is as the run left it. Otherwise a later run or
/// an undo may have saved it.
fn lines(name: &str, before: &State, after: &State, present: Option<&Object>, store: &Store) -> Result<String> {
    if before.file().zip(after.file()).is_some_and(|(old, new)| old.has_content_of(new)) {
        return Ok(String::new());
    }
    let old: String = text(before, || {
        store.get(before.file().and_then(|file| file.sha256).context("its old content could not be saved")?)
    })?;
    let new: String = text(after, || match present {
        Some(present) => Ok(disk::read(present)?),
        None => {
            (after.file().and_then(|file| store.get(file.sha256?).ok())).context("it has changed again since the run")
        }
    })?;
    let diff = TextDiff::configure().timeout(EFFORT).diff_lines(&old, &new);
    Ok(diff.unified_diff().header(&format!("a/{name}"), &format!("b/{name}")).to_string())
}

fn text(state: &State, open: impl FnOnce() -> Result<File>) -> Result<String> {
    let Some(file) = state.file() else { return Ok(String::new()) };
    ensure!(file.size <= TEXT_LIMIT, "it is large ({})", ByteSize(file.size));
    let mut bytes: Vec<u8> = Vec::new();
    open()?.take(TEXT_LIMIT).read_to_end(&mut bytes)?;
    ensure!(!bytes.contains(&0), "it is binary ({})", ByteSize(file.size));
    // Tabs, newlines and backslashes are what source code is made of, and are harmless.
    let pieces = bytes.split_inclusive(|byte| b"\t\n\\".contains(byte)).map(|piece| match piece {
        [rest @ .., last @ (b'\t' | b'\n' | b'\\')] => format!("{}{}", Escaped(rest), char::from(*last)),
        _ => Escaped(piece).to_string(),
    });
    Ok(pieces.collect())
}
