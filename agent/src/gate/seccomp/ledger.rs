//! What the gate remembers about files and directories, and so which calls on them are routine.
//!
//! A write from outside must clear a file's marks, and no write is trapped. So a file is *stamped* with its change time
//! and size once the sandbox has closed it, and again after each change that the gate makes. Any other stamp is an
//! outsider's work. The sandbox gains nothing by fooling this: it can only lose marks.

use std::{
    collections::HashMap,
    fs::Metadata,
    os::unix::fs::MetadataExt,
    time::{Duration, Instant, SystemTime},
};

use nix::fcntl::OFlag;
use syshold_abi::routine::{Known, NewName};
use syshold_sys::notify;

use super::node::{Node, Spot};
use crate::call::{ImageId, Marks, Names, Place};

/// Each file that may be open for writing costs a descriptor. Past this many, a file goes without a stamp.
const UNSTAMPED_LIMIT: usize = 512;
/// How long a file that stays open goes unchecked, at most.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// The birth time tells a file from an earlier one with the same inode number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Identity(u64, u64, Option<SystemTime>);

impl Identity {
    pub fn of(file: &Node) -> Self {
        Self(file.metadata.dev(), file.metadata.ino(), file.metadata.created().ok())
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Stamp(i64, i64, u64);

impl Stamp {
    /// Directories, FIFOs and sockets change with every use, and hold nothing to lose.
    fn of(metadata: &Metadata) -> Option<Self> {
        metadata.is_file().then(|| Self(metadata.ctime(), metadata.ctime_nsec(), metadata.size()))
    }

    fn now(file: &Node) -> Option<Self> {
        Self::of(&file.handle.metadata().ok()?)
    }
}

struct Record {
    /// The image that the marks are for. The sandbox's own files have none: their marks are for all.
    holder: Option<ImageId>,
    marks: Marks,
    /// Marks from an earlier era are forgotten.
    era: u64,
    stamp: Option<Stamp>,
}

struct Unstamped {
    file: Node,
    opened: Instant,
    due: Instant,
}

#[derive(Default)]
pub struct Ledger {
    /// The names whose creation matters even in an open directory.
    watched: Names,
    files: HashMap<Identity, Record>,
    places: HashMap<Identity, Place>,
    unstamped: HashMap<Identity, Unstamped>,
    era: u64,
}

impl Ledger {
    pub fn new(watched: Names) -> Self {
        Self { watched, ..Self::default() }
    }
    fn record(&mut self, file: &Node) -> Option<&mut Record> {
        let identity: Identity = Identity::of(file);
        let stamp: Option<Stamp> = self.files.get(&identity)?.stamp;
        if stamp.is_some() && stamp != Stamp::of(&file.metadata) && stamp != Stamp::now(file) {
            self.files.remove(&identity);
        }
        let record: &mut Record = self.files.get_mut(&identity)?;
        if record.era != self.era {
            (record.marks, record.era) = (Marks::empty(), self.era);
        }
        Some(record)
    }

    pub fn is_own(&mut self, file: &Node) -> bool {
        self.record(file).is_some_and(|record| record.holder.is_none())
    }

    pub fn place(&self, directory: &Node) -> Place {
        self.places.get(&Identity::of(directory)).copied().unwrap_or_default()
    }

    pub fn facts(&mut self, file: &Node, directory: Option<&Node>, image: ImageId) -> Known {
        let record = self.record(file).filter(|record| record.holder.is_none_or(|holder| holder == image));
        let (marks, is_own) = record.map(|record| (record.marks, record.holder.is_none())).unwrap_or_default();
        let place = directory.map(|directory| self.place(directory)).unwrap_or_default();
        Known { marks, is_own, is_directory: file.metadata.is_dir(), links: file.metadata.nlink(), place }
    }

    pub fn new_name(&self, spot: &Spot) -> NewName<impl FnOnce() -> bool> {
        NewName { place: self.place(&spot.directory), is_watched: || self.watched.matches(&spot.name) }
    }

    pub fn add_marks(&mut self, file: &Node, marks: Marks, image: ImageId) {
        let marks: Marks = marks | self.facts(file, None, image).marks;
        self.set_marks(file, marks, image);
    }

    pub fn set_marks(&mut self, file: &Node, marks: Marks, image: ImageId) {
        if let Some(record) = self.record(file) {
            (record.marks, record.holder) = (marks, record.holder.map(|_| image));
        } else if !marks.is_empty() {
            let record: Record = Record { holder: Some(image), marks, era: self.era, stamp: Stamp::now(file) };
            self.files.insert(Identity::of(file), record);
        }
    }

    pub fn add_place(&mut self, directory: &Node, place: Place) {
        if !place.is_empty() {
            *self.places.entry(Identity::of(directory)).or_default() |= place;
        }
    }

    /// Drops every place and mark. The sandbox's own files stay its own.
    pub fn forget(&mut self) {
        self.places.clear();
        self.era += 1;
    }

    /// The sandbox has made this file.
    pub fn adopt(&mut self, file: &Node, marks: Marks) {
        let record: Record = Record { holder: None, marks, era: self.era, stamp: Stamp::of(&file.metadata) };
        self.files.insert(Identity::of(file), record);
        self.places.remove(&Identity::of(file));
    }

    /// The gate has changed this file, after looking it up here.
    pub fn changed(&mut self, file: &Node) {
        if let Some(record) = self.files.get_mut(&Identity::of(file)).filter(|record| record.stamp.is_some()) {
            record.stamp = Stamp::now(file);
        }
    }

    /// The gate has taken a name from this file.
    pub fn unlinked(&mut self, file: &Node) {
        if !file.metadata.is_dir() && file.metadata.nlink() > 1 {
            return self.changed(file);
        }
        let identity: Identity = Identity::of(file);
        self.files.remove(&identity);
        self.places.remove(&identity);
        self.unstamped.remove(&identity);
    }

    /// The gate has opened this file for the sandbox to write.
    pub fn opened(&mut self, file: &Node) {
        let Some(record) = self.files.get_mut(&Identity::of(file)) else { return };
        record.stamp = None;
        if self.unstamped.len() >= UNSTAMPED_LIMIT {
            self.stamp_closed_files();
        }
        if self.unstamped.len() < UNSTAMPED_LIMIT {
            let now: Instant = Instant::now();
            self.unstamped.insert(Identity::of(file), Unstamped { file: file.clone(), opened: now, due: now });
        }
    }

    /// Returns whether some are still open.
    pub fn stamp_closed_files(&mut self) -> bool {
        let now: Instant = Instant::now();
        self.unstamped.retain(|identity, Unstamped { file, opened, due }| {
            if *due > now {
                return true;
            }
            *due = now + ((now - *opened) / 8).min(LONGEST_PAUSE);
            let has_writer: nix::Result<bool> = file.open(OFlag::O_NONBLOCK).and_then(notify::has_writer);
            if let (Ok(false), Some(record)) = (has_writer, self.files.get_mut(identity)) {
                record.stamp = Stamp::now(file);
            }
            has_writer == Ok(true)
        });
        !self.unstamped.is_empty()
    }
}
