//! What the recorder has to remember: spans that are open, renames in flight, and the sandbox's living files.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    ffi::OsString,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::Result;
use syshold_core::paths::keys_below;

use super::Sight;
use crate::{
    call::Object,
    undo::{
        disk,
        journal::{Line, Manner, Rename, Writer},
        state::{Inode, Stamp, State},
    },
};

/// A call is released just after it is recorded. One that has shown no effect for this long has failed.
const IN_FLIGHT: Duration = Duration::from_secs(5);
const WARNING_LIMIT: usize = 20;

/// What may be changed without saving anything more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cover {
    Attributes,
    Appends,
    Content,
}

#[derive(Clone, Debug)]
pub struct Span {
    /// Changes whenever the span is touched.
    pub serial: u64,
    /// The step in which the file was last seen as it was at first.
    pub step: u32,
    pub cover: Cover,
    /// The file as it was at first, and when the latest call on it was recorded.
    pub first: Option<Stamp>,
    pub reported: Option<Stamp>,
    pub opened_at: Instant,
    pub reported_at: Instant,
    /// A file that the sandbox is giving this name.
    pub arriving: Option<Stamp>,
    /// It is on its way to where changes are not reported.
    pub is_leaving: bool,
    /// What a provisional line says of it.
    pub noted: Option<Box<Noted>>,
}

#[derive(Clone, Debug)]
pub struct Noted {
    pub stamp: Option<Stamp>,
    /// The sandbox's version, if it had finished writing.
    pub finished: Option<State>,
    /// As long as the stamp is the same, that version is what is there.
    pub is_settled: bool,
}

impl Span {
    pub fn new(step: u32, cover: Cover, stamp: Option<Stamp>) -> Self {
        let now = Instant::now();
        Self {
            serial: 0,
            step,
            cover,
            first: stamp,
            reported: stamp,
            opened_at: now,
            reported_at: now,
            arriving: None,
            is_leaving: false,
            noted: None,
        }
    }

    /// Whether the latest call may be yet to happen.
    pub fn is_in_flight(&self, now: Option<Stamp>) -> bool {
        now == self.reported && self.reported_at.elapsed() < IN_FLIGHT
    }

    /// Whether somebody outside has had a hand in what is there now. None if nobody watches for that.
    pub fn is_disturbed(&self, object: &Object, now: Stamp, sight: &dyn Sight) -> Option<bool> {
        let is_known =
            [self.first, self.reported, self.arriving].into_iter().flatten().any(|known| known.inode == now.inode);
        if object.metadata.is_dir()
            || [self.first, self.reported].contains(&Some(now))
            || self.arriving.is_some_and(|arriving| arriving.has_content_of(now))
            || sight.is_own(object)
        {
            Some(false)
        } else if object.metadata.is_file() {
            sight.is_undisturbed(object).map(|is_undisturbed| !is_undisturbed).or((!is_known).then_some(true))
        } else {
            Some(!is_known)
        }
    }

    /// What is there now, if that is known without reading it again.
    pub fn known_version(&self, now: Option<Stamp>) -> Option<State> {
        self.noted.as_ref().filter(|noted| noted.is_settled && noted.stamp == now)?.finished.clone()
    }

    /// Where an outsider came after the sandbox had finished, it is the sandbox's version that counts.
    pub fn outcome(&self, path: &Path, state: State, foreign: bool, provisional: bool) -> Line {
        let finished = self.noted.as_ref().and_then(|noted| noted.finished.clone()).filter(|_| foreign);
        let foreign = foreign && finished.is_none();
        Line::After { path: path.into(), state: finished.unwrap_or(state), foreign, step: Some(self.step), provisional }
    }
}

pub struct Book {
    pub journal: Writer,
    pub step: u32,
    pub spans: BTreeMap<PathBuf, Span>,
    pub renames: Vec<(Rename, Instant)>,
    /// Directories in which files may have been made unreported, with when that was allowed if it was in this step.
    pub opened: BTreeMap<PathBuf, Option<Instant>>,
    /// The sandbox's own files from earlier steps. Any other file of its own is free to destroy.
    pub older: HashSet<Inode>,
    /// For a file with several names and an open span, the name by which it was last reported.
    pub aliases: HashMap<Inode, PathBuf>,
    /// Of a few large directories, the entries that have been looked at, with their inode numbers.
    pub listings: HashMap<PathBuf, HashMap<OsString, u64>>,
    pub undos_seen: usize,
    pub warnings: Vec<String>,
    serial: u64,
}

impl Book {
    pub fn new(journal: Writer) -> Self {
        Self {
            journal,
            step: 0,
            spans: BTreeMap::new(),
            renames: Vec::new(),
            opened: BTreeMap::new(),
            older: HashSet::new(),
            aliases: HashMap::new(),
            listings: HashMap::new(),
            undos_seen: 0,
            warnings: Vec::new(),
            serial: 0,
        }
    }

    pub fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    /// Whether there has ever been a span or a rename.
    pub fn has_recorded(&self) -> bool {
        self.serial > 0
    }

    pub fn serial_of(&self, path: &Path) -> Option<u64> {
        self.spans.get(path).map(|span| span.serial)
    }

    pub fn put(&mut self, path: PathBuf, span: Span) {
        if let Some(listing) = path.parent().and_then(|parent| self.listings.get_mut(parent)) {
            listing.remove(path.file_name().unwrap_or_default());
        }
        let serial = self.next_serial();
        self.spans.insert(path, Span { serial, ..span });
    }

    pub fn close(&mut self, path: &Path) {
        let stamps = self.spans.remove(path).map(|span| [span.first, span.reported]);
        for stamp in stamps.into_iter().flatten().flatten() {
            if self.aliases.get(&stamp.inode).is_some_and(|alias| alias == path) {
                self.aliases.remove(&stamp.inode);
            }
        }
    }

    /// Whether the sandbox made it in this step.
    pub fn is_new(&self, object: &Object) -> bool {
        object.own
            && !self.older.contains(&Inode::of(object))
            && self.spans.get(&object.path).is_none_or(|span| span.first.is_none() && span.step == self.step)
    }

    /// Records the outcome of each rename that has happened, or has had its time, or that `is_over`. Says whether any
    /// names have changed.
    pub fn settle(&mut self, is_over: impl Fn(&Rename) -> bool) -> Result<bool> {
        let (mut index, mut has_moved) = (0, false);
        while let Some((rename, since)) = self.renames.get(index).cloned() {
            let happened = rename.has_happened();
            if !happened && !is_over(&rename) && since.elapsed() < IN_FLIGHT {
                index += 1;
                continue;
            }
            let is_replacing = happened && rename.manner != Manner::Exchange;
            let replaced = if is_replacing { keys_below(&self.spans, &rename.to) } else { Vec::new() };
            let ends = replaced.iter().map(|path| self.spans[path].outcome(path, State::Absent, false, false));
            let lines: Vec<Line> = ends.chain([Line::Renamed { number: rename.number, happened }]).collect();
            self.journal.append(&lines)?;
            replaced.iter().for_each(|path| self.close(path));
            if happened {
                self.swap(&rename.from, &rename.to);
            }
            self.renames.remove(index);
            has_moved |= happened;
        }
        Ok(has_moved)
    }

    /// What was known under each of the two names is now under the other.
    pub fn swap(&mut self, one: &Path, other: &Path) {
        let swapped = |path: &Path| {
            let moved = |from: &Path, to: &Path| Some(disk::below(to, path.strip_prefix(from).ok()?));
            moved(one, other).or_else(|| moved(other, one)).unwrap_or_else(|| path.to_owned())
        };
        rekey(&mut self.spans, [one, other], swapped);
        rekey(&mut self.opened, [one, other], swapped);
        self.aliases.values_mut().for_each(|path| *path = swapped(path));
        self.listings.retain(|path, _| !path.starts_with(one) && !path.starts_with(other));
        for path in [one, other] {
            if let Some(listing) = path.parent().and_then(|parent| self.listings.get_mut(parent)) {
                listing.remove(path.file_name().unwrap_or_default());
            }
        }
    }

    pub fn warn(&mut self, warning: String) {
        if self.warnings.len() < WARNING_LIMIT && !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }
}

fn rekey<T>(map: &mut BTreeMap<PathBuf, T>, tops: [&Path; 2], new_key: impl Fn(&Path) -> PathBuf) {
    let keys = tops.map(|top| keys_below(map, top)).concat();
    let moved: Vec<(PathBuf, T)> = keys.iter().filter_map(|key| Some((new_key(key), map.remove(key)?))).collect();
    map.extend(moved);
}

#[cfg(test)]
impl super::Recorder {
    /// How many things it holds in memory.
    pub(in crate::undo) fn remembered(&self) -> usize {
        let Book { spans, renames, opened, older, aliases, listings, .. } = &*super::lock(&self.book);
        spans.len() + renames.len() + opened.len() + older.len() + aliases.len() + listings.len()
    }
}
