//! Shows what a run changed. What is printed cannot steer a terminal, so it is for reading and not for `patch`.

use std::{
    io::Write,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Result, bail, ensure};
use bytesize::ByteSize;
use similar::TextDiff;

use super::{
    Progress, Timeline, disk,
    git::Finder,
    state::{Backing, State},
    store::Store,
    timeline::{Difference, WHOLE_RUN},
    version::{Source, TEXT_LIMIT, Version, is_text},
};
use crate::text::Escaped;

/// After this long, a file's diff is correct but no longer the shortest.
const EFFORT: Duration = Duration::from_secs(2);

pub(crate) struct Comparison<'a> {
    pub timeline: &'a Timeline,
    /// Paths below it are shown relative to it.
    pub base: &'a Path,
    pub only: &'a [PathBuf],
    /// None for the whole run.
    pub step: Option<u32>,
    pub names_only: bool,
}

/// A difference, with what is at its node now.
struct Entry<'a> {
    difference: Difference<'a>,
    path: PathBuf,
    now: State,
}

/// One path that differs. Its content is compared only if it is written.
pub(crate) struct Changed<'a> {
    /// Its name before and after.
    pub names: [&'a Path; 2],
    pub path: &'a Path,
    /// Its first line says what happened. Notes on it are indented.
    pub write: &'a dyn Fn(&mut dyn Write) -> Result<()>,
}

impl Comparison<'_> {
    /// Says whether anything changed. Git's own files are counted, and shown only if they are asked for.
    pub fn write(&self, out: &mut dyn Write, progress: &Progress) -> Result<bool> {
        let mut shown = 0;
        let in_git = self.each(progress, &mut |changed| (changed.write)(out).inspect(|()| shown += 1))?;
        if in_git > 0 {
            writeln!(out, "changed  {in_git} of git's own paths; `syshold diff .git` shows them")?;
        }
        Ok(shown + in_git > 0)
    }

    /// In the order of their paths. Returns the number of git's own.
    pub fn each(&self, progress: &Progress, visit: &mut dyn FnMut(Changed<'_>) -> Result<()>) -> Result<usize> {
        self.timeline.check_selection(self.only)?;
        let store = Store::open(&self.timeline.dirs)?;
        let is_selected = |difference: &Difference<'_>| {
            let is_below = |top: &PathBuf| difference.from.starts_with(top) || difference.to.starts_with(top);
            self.only.is_empty() || self.only.iter().any(is_below)
        };
        let steps = self.step.map_or(WHOLE_RUN, |step| step..=step);
        let mut differences: Vec<Difference<'_>> = self.timeline.differences(steps).filter(is_selected).collect();
        differences.sort_by(|one, other| one.path().cmp(other.path()));
        let entries: Vec<Entry<'_>> =
            progress.over("comparing", differences.into_iter()).map(|difference| self.observe(difference)).collect();

        let (mut finder, mut in_git) = (Finder::default(), 0);
        for entry in &entries {
            let states =
                entry.difference.spans.map(|(first, last)| (&first.before, last.after.as_ref().unwrap_or(&entry.now)));
            let is_renamed =
                entry.difference.is_renamed && states.is_none_or(|(old, new)| old.exists() && new.exists());
            let has_interim = !self.timeline.histories[&entry.difference.node].interim.is_empty();
            let states = states.filter(|(before, after)| !before.matches(after) || has_interim);
            if !is_renamed && states.is_none() {
                continue;
            } else if self.only.is_empty() && finder.enclosing(entry.difference.path()).is_some() {
                in_git += 1;
                continue;
            }
            let names = [entry.difference.from.as_path(), &entry.difference.to];
            let write = |out: &mut dyn Write| {
                if is_renamed {
                    let [from, to] = names.map(|path| shorten(path, self.base, entry.now.is_directory()));
                    writeln!(out, "renamed  {from} to {to}")?;
                }
                states.map_or(Ok(()), |(before, after)| self.write_change(entry, before, after, &store, out))
            };
            visit(Changed { names, path: entry.difference.path(), write: &write })?;
        }
        Ok(in_git)
    }

    fn observe<'a>(&self, difference: Difference<'a>) -> Entry<'a> {
        let path = self.timeline.tree.path(difference.node);
        let is_open = difference.spans.is_some_and(|(_, last)| last.after.is_none());
        let is_worth_reading = |size: u64| size <= TEXT_LIMIT && (is_open || !self.names_only);
        let now = disk::find(&path).and_then(|found| State::read(found.as_ref(), is_worth_reading));
        Entry { difference, path, now: now.unwrap_or(State::Absent) }
    }

    fn write_change(
        &self,
        entry: &Entry<'_>,
        before: &State,
        after: &State,
        store: &Store,
        out: &mut dyn Write,
    ) -> Result<()> {
        let name = shorten(entry.difference.path(), self.base, before.is_directory() || after.is_directory());
        writeln!(out, "{}", headline(&name, before, after))?;
        if self.names_only {
            return Ok(());
        }
        for (sha256, _) in &self.timeline.histories[&entry.difference.node].interim {
            writeln!(out, "  a version from during the run is in {}", Escaped::new(&store.whole(*sha256)))?;
        }
        if before.has_content_of(after) {
            return Ok(());
        }
        let old = self.text(entry, before, store, "its old content could not be saved");
        match old.and_then(|old| Ok((old, self.text(entry, after, store, "it has changed again since the run")?))) {
            Ok((old, new)) => {
                let diff = TextDiff::configure().timeout(EFFORT).diff_lines(&old, &new);
                write!(out, "{}", diff.unified_diff().header(&format!("a/{name}"), &format!("b/{name}")))?;
            }
            Err(reason) => writeln!(out, "  not compared: {reason:#}")?,
        }
        Ok(())
    }

    /// Content that was not saved may live on in a later version of the file, in the store or on the disk.
    fn text(&self, entry: &Entry<'_>, state: &State, store: &Store, otherwise: &str) -> Result<String> {
        let Some(file) = state.file() else { return Ok(String::new()) };
        ensure!(file.size <= TEXT_LIMIT, "it is large ({})", ByteSize(file.size));
        let spans = self.timeline.histories[&entry.difference.node].spans.iter().filter(|span| !span.is_vacancy);
        let states = spans.flat_map(|span| [&span.before].into_iter().chain(&span.after)).chain([&entry.now]);
        let mut previous = state;
        for later in states.skip_while(|other| !std::ptr::eq(*other, state)) {
            let is_extended = previous.file().is_some_and(|file| file.backing == Some(Backing::Prefix));
            if !is_extended && !previous.has_content_of(later) {
                break;
            }
            let source = if std::ptr::eq(later, &entry.now) { Source::Disk } else { Version::in_store(later).source };
            match (Version { state: state.clone(), source }).read(store, &entry.path, TEXT_LIMIT) {
                Err(_) if !file.is_stored() => previous = later,
                bytes => return printable(&bytes?),
            }
        }
        if state.has_content_of(&entry.now) {
            return printable(&Version::on_disk(state.clone()).read(store, &entry.path, TEXT_LIMIT)?);
        }
        bail!("{otherwise}")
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

fn printable(bytes: &[u8]) -> Result<String> {
    ensure!(is_text(bytes), "it is binary ({})", ByteSize(bytes.len() as u64));
    // Tabs, newlines and backslashes are what source code is made of, and are harmless.
    let pieces = bytes.split_inclusive(|byte| b"\t\n\\".contains(byte)).map(|piece| match piece {
        [rest @ .., last @ (b'\t' | b'\n' | b'\\')] => format!("{}{}", Escaped(rest), char::from(*last)),
        _ => Escaped(piece).to_string(),
    });
    Ok(pieces.collect())
}
