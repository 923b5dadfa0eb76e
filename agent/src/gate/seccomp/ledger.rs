//! What the gate remembers about files and directories, and so which calls on them are routine.
//!
//! A write from outside must clear a file's marks, and no write is trapped. So a file is *stamped* with its change time
//! and size once the sandbox has closed it, and again after each change that the gate makes. Any other stamp is an
//! outsider's work. Until then [`Writers`] follows it, and a file that cannot be followed is forgotten. The sandbox gains
//! nothing by fooling this: it can only lose marks.

use std::{collections::HashMap, fs::Metadata, os::unix::fs::MetadataExt, time::SystemTime};

use nix::sys::statfs::OVERLAYFS_SUPER_MAGIC;
use syshold_abi::{
    routine::{Known, NewName},
    steps,
};

use super::{
    node::{Node, Spot},
    writers::{Closed, Writers},
};
use crate::call::{ImageId, Marks, Names, Place};

/// The birth time tells a file from an earlier one with the same inode number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Identity(u64, u64, Option<SystemTime>);

impl Identity {
    pub fn of(file: &Node) -> Self {
        Self(file.metadata.dev(), file.metadata.ino(), file.metadata.created().ok())
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Stamp {
    changed: (i64, i64),
    /// The time of the last write, and the size.
    content: (i64, i64, u64),
    is_readable: bool,
}

impl Stamp {
    /// Directories, FIFOs and sockets change with every use, and hold nothing to lose.
    fn of(metadata: &Metadata) -> Option<Self> {
        metadata.is_file().then(|| Self {
            changed: (metadata.ctime(), metadata.ctime_nsec()),
            content: (metadata.mtime(), metadata.mtime_nsec(), metadata.size()),
            is_readable: metadata.mode() & libc::S_IRUSR != 0,
        })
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
    step: u64,
    stamp: Option<Stamp>,
    /// The sandbox has made it or opened it for writing.
    is_written: bool,
}

pub struct Ledger {
    /// The names whose creation matters even in an open directory.
    watched: Names,
    files: HashMap<Identity, Record>,
    /// With the step in which each was given.
    places: HashMap<Identity, (Place, u64)>,
    writers: Writers,
    era: u64,
    step: u64,
    /// Whether every way to do more than append through a descriptor is still trapped.
    tells_appends: bool,
}

impl Ledger {
    pub fn new(watched: Names) -> Self {
        let (files, places) = Default::default();
        Self { watched, files, places, writers: Writers::new(), era: 0, step: 0, tells_appends: true }
    }

    fn record(&mut self, file: &Node) -> Option<&mut Record> {
        let identity: Identity = Identity::of(file);
        let known = self.files.get_mut(&identity)?;
        let is_disturbed = match known.stamp {
            None => self.writers.take_disturbance(identity),
            stamp if stamp == Stamp::of(&file.metadata) => false,
            Some(then) => match Stamp::now(file).filter(|now| now.content == then.content) {
                Some(now) if now != then => {
                    // A new name or mode from outside. The content is still the sandbox's, and so is a file that undo has
                    // had to make readable for a moment.
                    let stays_own = known.holder.is_none() && !(then.is_readable && now.is_readable);
                    known.holder = (!stays_own).then_some(ImageId::LAUNCHER);
                    (known.marks, known.stamp) = (Marks::empty(), Some(now));
                    false
                }
                now => now.is_none(),
            },
        };
        if is_disturbed {
            self.files.remove(&identity);
        }
        let record: &mut Record = self.files.get_mut(&identity)?;
        if record.era != self.era {
            record.marks = Marks::empty();
        } else if record.step != self.step {
            record.marks = steps::lasting_marks(record.marks);
        }
        (record.era, record.step) = (self.era, self.step);
        Some(record)
    }

    fn new_record(&self, holder: Option<ImageId>, marks: Marks, stamp: Option<Stamp>) -> Record {
        Record { holder, marks, era: self.era, step: self.step, stamp, is_written: holder.is_none() }
    }

    pub fn step(&self) -> u64 {
        self.step
    }

    pub fn begin_step(&mut self) {
        self.step += 1;
    }

    pub fn is_undisturbed(&mut self, file: &Node) -> bool {
        self.record(file).is_some_and(|record| record.is_written)
    }

    pub fn is_own(&mut self, file: &Node) -> bool {
        self.record(file).is_some_and(|record| record.holder.is_none())
    }

    pub fn place(&self, directory: &Node) -> Place {
        let (place, step) = self.places.get(&Identity::of(directory)).copied().unwrap_or_default();
        if step == self.step { place } else { steps::lasting_place(place) }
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
            self.files.insert(Identity::of(file), self.new_record(Some(image), marks, Stamp::now(file)));
        }
    }

    pub fn add_place(&mut self, directory: &Node, place: Place) {
        if !place.is_empty() {
            self.places.insert(Identity::of(directory), (place | self.place(directory), self.step));
        }
    }

    /// Drops every place and mark. The sandbox's own files stay its own.
    pub fn forget(&mut self) {
        self.places.clear();
        self.era += 1;
    }

    /// The sandbox has made this file.
    pub fn adopt(&mut self, file: &Node, marks: Marks) {
        self.files.insert(Identity::of(file), self.new_record(None, marks, Stamp::of(&file.metadata)));
        self.places.remove(&Identity::of(file));
    }

    /// The gate has changed this file, after looking it up here.
    pub fn changed(&mut self, file: &Node) {
        if let Some(record) = self.files.get_mut(&Identity::of(file)).filter(|record| record.stamp.is_some()) {
            record.stamp = Stamp::now(file);
        }
    }

    /// On overlayfs the first write makes a copy, with a birth time of its own. The record goes to the copy.
    fn follow_copy_up(&mut self, file: &Node) -> Node {
        let may_be_copied = file.is_on(OVERLAYFS_SUPER_MAGIC) != Ok(false);
        let Some(Ok(metadata)) = may_be_copied.then(|| file.handle.metadata()) else { return file.clone() };
        let copy = Node { metadata, ..file.clone() };
        let record = self.files.remove(&Identity::of(file));
        self.files.extend(record.map(|record| (Identity::of(&copy), record)));
        copy
    }

    /// The gate has changed this file's content, after looking it up here.
    pub fn wrote(&mut self, file: &Node, image: ImageId) {
        let file = &self.follow_copy_up(file);
        let unmarked = self.new_record(Some(image), Marks::empty(), Stamp::of(&file.metadata));
        self.files.entry(Identity::of(file)).or_insert(unmarked).is_written = true;
        self.changed(file);
    }

    /// The gate has taken a name from this file.
    pub fn unlinked(&mut self, file: &Node) {
        if !file.metadata.is_dir() && file.metadata.nlink() > 1 {
            return self.changed(file);
        }
        let identity: Identity = Identity::of(file);
        self.files.remove(&identity);
        self.places.remove(&identity);
        self.writers.remove(identity);
    }

    /// Whether an open that only appends may be reported as one.
    pub fn tells_appends(&self) -> bool {
        self.tells_appends && !self.writers.is_full()
    }

    /// Makes [`Self::tells_appends`] false for good, and gives a file that may still be open that way.
    pub fn end_appends(&mut self) -> Option<Node> {
        self.tells_appends = false;
        self.writers.any_appended()
    }

    pub fn note_saved(&mut self, file: &Node) {
        self.writers.note_saved(file);
    }

    /// The gate has opened this file for the sandbox to write, after looking it up here.
    pub fn opened(&mut self, file: &Node, appends: bool, image: ImageId) {
        if self.writers.is_full() {
            self.stamp_closed_files();
        }
        let file = &self.follow_copy_up(file);
        let (identity, unmarked) = (Identity::of(file), self.new_record(Some(image), Marks::empty(), None));
        if self.writers.opened(file, appends) {
            let record = self.files.entry(identity).or_insert(unmarked);
            (record.stamp, record.is_written) = (None, true);
            // Most new files are closed at once. An older one is where others are at work too, and is watched from the start.
            if record.holder.is_some() {
                self.writers.watch(identity);
            }
        } else {
            self.files.remove(&identity);
        }
    }

    /// Stamps or watches a file that has been opened for writing. Both take the right to read, which it is about to lose.
    pub fn look_while_readable(&mut self, file: &Node) {
        self.writers.make_due(Identity::of(file));
        self.stamp_closed_files();
        self.writers.keep_reader(Identity::of(file));
    }

    /// Returns whether some are still open.
    pub fn stamp_closed_files(&mut self) -> bool {
        for Closed { file, was_disturbed } in self.writers.take_closed() {
            let now = file.handle.metadata().ok().filter(|now| now.nlink() > 0 && !was_disturbed);
            match now {
                Some(now) => drop(self.files.entry(Identity::of(&file)).and_modify(|it| it.stamp = Stamp::of(&now))),
                None => drop(self.files.remove(&Identity::of(&file))),
            }
        }
        !self.writers.is_empty()
    }
}
