//! The files that the sandbox has open for writing: when it has closed them, and whether anybody else wrote meanwhile.
//!
//! No write or close is trapped. A lease tells whether a file still has a writer. For one that stays open, inotify counts
//! the writers that close it; the gate made every open of the sandbox's, so one too many is an outsider's.

use std::{
    collections::HashMap,
    os::{
        fd::{AsFd, OwnedFd},
        unix::fs::MetadataExt,
    },
    thread,
    time::{Duration, Instant},
};

use nix::{
    fcntl::OFlag,
    sys::{
        inotify::{AddWatchFlags, InitFlags, Inotify, WatchDescriptor},
        resource::{Resource, getrlimit},
    },
};
use syshold_sys::notify;

use super::{ledger::Identity, node::Node};

/// Each costs a descriptor and a watch.
const MOST_FILES: u64 = 16_384;
/// How long a file that stays open goes unchecked, at most.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// The kernel reports a close just before the file loses its writer. These are the milliseconds in which that must show.
const SETTLING: [u64; 4] = [1, 10, 100, 0];

pub struct Writers {
    files: HashMap<Identity, Open>,
    /// How many of them have a reader, and so count twice.
    readers: usize,
    limit: usize,
    /// Made when it is first needed, since a user has few of them.
    inotify: Option<Inotify>,
    watches: HashMap<WatchDescriptor, Identity>,
}

struct Open {
    file: Node,
    since: Instant,
    due: Instant,
    opens: u64,
    closes: u64,
    watch: Option<WatchDescriptor>,
    /// For leases, once the file cannot be opened to read.
    reader: Option<OwnedFd>,
    /// Undo may have only its length.
    is_appended: bool,
    /// Somebody else has written it, or may have.
    is_disturbed: bool,
}

/// A file that has no writer any more.
pub struct Closed {
    pub file: Node,
    pub was_disturbed: bool,
}

impl Writers {
    pub fn new() -> Self {
        let descriptors = getrlimit(Resource::RLIMIT_NOFILE).map_or(0, |(_, most)| most);
        let limit = MOST_FILES.min(descriptors / 2) as usize;
        Self { files: HashMap::new(), readers: 0, limit, inotify: None, watches: HashMap::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.files.len() + self.readers >= self.limit
    }

    /// False if there is no room to follow the file.
    pub fn opened(&mut self, file: &Node, appends: bool) -> bool {
        let (identity, now) = (Identity::of(file), Instant::now());
        if self.is_full() && !self.files.contains_key(&identity) {
            return false;
        }
        let open = self.files.entry(identity).or_insert_with(|| {
            let (opens, closes, watch, reader, is_appended, is_disturbed) = Default::default();
            Open { file: file.clone(), since: now, due: now, opens, closes, watch, reader, is_appended, is_disturbed }
        });
        open.opens += 1;
        open.is_appended |= appends;
        true
    }

    pub fn remove(&mut self, identity: Identity) {
        let Some(open) = self.files.remove(&identity) else { return };
        self.readers -= usize::from(open.reader.is_some());
        if let (Some(watch), Some(inotify)) = (open.watch, &self.inotify) {
            self.watches.remove(&watch);
            let _ = inotify.rm_watch(watch);
        }
    }

    /// A file that the sandbox may have open only to append.
    pub fn any_appended(&self) -> Option<Node> {
        self.files.values().find(|open| open.is_appended).map(|open| open.file.clone())
    }

    /// Undo has all of the file now.
    pub fn note_saved(&mut self, file: &Node) {
        self.files.entry(Identity::of(file)).and_modify(|open| open.is_appended = false);
    }

    /// Says so once, for the sandbox's next open then starts afresh.
    pub fn take_disturbance(&mut self, identity: Identity) -> bool {
        if self.files.get(&identity).is_some_and(|open| open.watch.is_some()) {
            self.count_closes();
        }
        self.files.get_mut(&identity).is_some_and(|open| std::mem::take(&mut open.is_disturbed))
    }

    pub fn make_due(&mut self, identity: Identity) {
        self.files.entry(identity).and_modify(|open| open.due = open.since);
    }

    pub fn take_closed(&mut self) -> Vec<Closed> {
        self.count_closes();
        let now = Instant::now();
        let due = Vec::from_iter(self.files.iter().filter(|(_, open)| open.due <= now).map(|(identity, _)| *identity));
        due.into_iter().filter_map(|identity| self.check(identity, now)).collect()
    }

    fn check(&mut self, identity: Identity, now: Instant) -> Option<Closed> {
        let open = self.files.get_mut(&identity)?;
        if !open.has_writer() {
            let closed = Closed { file: open.file.clone(), was_disturbed: open.is_disturbed };
            self.remove(identity);
            return Some(closed);
        }
        open.due = now + ((now - open.since) / 8).min(LONGEST_PAUSE);
        self.watch(identity);
        None
    }

    pub fn watch(&mut self, identity: Identity) {
        let Some(open) = self.files.get_mut(&identity).filter(|open| open.watch.is_none()) else { return };
        self.inotify = self.inotify.take().or_else(|| Inotify::init(InitFlags::all()).ok());
        // The kernel merges an event with the one before if they are alike, and an open keeps two closes apart.
        let events = AddWatchFlags::IN_CLOSE_WRITE | AddWatchFlags::IN_OPEN;
        open.watch = self.inotify.as_ref().and_then(|inotify| inotify.add_watch(&*open.file.pinned(), events).ok());
        open.is_disturbed |= open.watch.is_none() && open.may_be_opened_to_write();
        self.watches.extend(open.watch.map(|watch| (watch, identity)));
    }

    /// For a file that is about to be unreadable.
    pub fn keep_reader(&mut self, identity: Identity) {
        let has_room = !self.is_full();
        let Some(open) = self.files.get_mut(&identity).filter(|open| open.reader.is_none()) else { return };
        open.reader = has_room.then(|| open.file.open(OFlag::O_NONBLOCK)).and_then(Result::ok);
        open.is_disturbed |= open.reader.is_none();
        self.readers += usize::from(open.reader.is_some());
    }

    fn count_closes(&mut self) {
        let Some(inotify) = self.inotify.as_ref().filter(|_| !self.watches.is_empty()) else { return };
        for event in std::iter::from_fn(|| inotify.read_events().ok()).flatten() {
            if event.mask.contains(AddWatchFlags::IN_Q_OVERFLOW) {
                self.files.values_mut().for_each(|open| open.is_disturbed |= open.watch.is_some());
            } else if event.mask.contains(AddWatchFlags::IN_CLOSE_WRITE)
                && let Some(open) = self.watches.get(&event.wd).and_then(|identity| self.files.get_mut(identity))
            {
                open.count_close();
            }
        }
    }
}

impl Open {
    fn count_close(&mut self) {
        (self.closes, self.due) = (self.closes + 1, self.since);
        let stays_open = |pause: &u64| {
            let is_open = self.lease() == Ok(true);
            thread::sleep(Duration::from_millis(if is_open { *pause } else { 0 }));
            is_open
        };
        let may_stay_open = || self.is_unreadable() || SETTLING.iter().all(stays_open);
        if self.closes > self.opens || self.closes == self.opens && may_stay_open() {
            // That close was not the sandbox's, or nothing can show that it was.
            (self.closes, self.is_disturbed) = (self.closes - 1, true);
        }
    }

    fn may_be_opened_to_write(&self) -> bool {
        self.file.handle.metadata().ok().is_none_or(|now| now.mode() & 0o222 != 0)
    }

    fn is_unreadable(&self) -> bool {
        self.reader.is_none() && self.file.handle.metadata().is_ok_and(|now| now.mode() & libc::S_IRUSR == 0)
    }

    fn lease(&self) -> nix::Result<bool> {
        match &self.reader {
            Some(reader) => notify::has_writer_through(reader.as_fd()),
            None => self.file.open(OFlag::O_NONBLOCK).and_then(notify::has_writer),
        }
    }

    /// Where no lease can be had, a file that has been left alone for a while counts as closed.
    fn has_writer(&self) -> bool {
        self.lease().unwrap_or_else(|_| {
            let age = self.file.handle.metadata().and_then(|now| now.modified()).ok().and_then(|it| it.elapsed().ok());
            age.is_some_and(|age| age < LONGEST_PAUSE)
        })
    }
}
