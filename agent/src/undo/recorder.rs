//! Saves what is at a path before a sandbox first changes it.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    fs::File,
    io,
    os::{
        fd::{AsFd, BorrowedFd},
        unix::fs::MetadataExt,
    },
    path::{Path, PathBuf},
    time::SystemTime,
};

use anyhow::{Context, Result, ensure};
use nix::sys::statfs::{OVERLAYFS_SUPER_MAGIC, fstatfs};

use super::{
    Change,
    collect::{self, DAY, Limits},
    disk,
    journal::{Line, Writer},
    state::{Regular, State},
    store::{Full, Lock, Store},
};
use crate::{
    action::Digest,
    call::Object,
    state::{Dirs, SandboxId},
    text::Escaped,
};

/// The most files that one moved directory may hold, and that are looked for when a run ends.
pub(super) const ENTRY_LIMIT: usize = 500_000;
pub(super) const DEPTH_LIMIT: usize = 1024;
/// Content that is not about to be lost is saved up to this size, in case a new mode hides it from us.
const PRECAUTION_LIMIT: u64 = 16 * 1024 * 1024;
const UNREADABLE: &str = "it cannot be read";

/// What only others know about a file.
pub struct Witness<'a> {
    pub is_own: &'a dyn Fn(BorrowedFd<'_>) -> bool,
    /// Asked of directories.
    pub is_disposable: &'a mut dyn FnMut(&Path) -> bool,
}

/// A number is soon used again, so the time of birth is part of it where the file system has one.
pub(super) type Inode = (u64, u64, Option<SystemTime>);

pub(super) fn inode(object: &Object) -> Inode {
    // On overlayfs a file is born again at its first change.
    let is_overlaid: bool = fstatfs(&object.handle).is_ok_and(|found| found.filesystem_type() == OVERLAYFS_SUPER_MAGIC);
    (object.metadata.dev(), object.metadata.ino(), object.metadata.created().ok().filter(|_| !is_overlaid))
}

pub struct Recorder {
    pub(super) dirs: Dirs,
    pub(super) limits: Limits,
    pub(super) store: Store,
    pub(super) journal: Writer,
    pub(super) before: BTreeMap<PathBuf, State>,
    /// Directories in which files may have been made unreported.
    pub(super) opened: BTreeSet<PathBuf>,
    /// Every file that the sandbox was seen to handle.
    pub(super) handled: HashSet<Inode>,
    /// Files with several names as they first were, since a change by one name shows under the others.
    shared: HashMap<Inode, Regular>,
    saved: HashSet<Digest>,
}

/// What a call adds to the journal. None of it counts unless the call is released.
#[derive(Default)]
struct Batch {
    before: BTreeMap<PathBuf, State>,
    interim: Vec<(PathBuf, Digest, u64)>,
    shared: HashMap<Inode, Regular>,
    /// The first thing that could not be saved.
    failure: Option<anyhow::Error>,
}

#[derive(Clone, Copy, PartialEq)]
enum Stake {
    Attributes,
    Content,
    /// The content, whatever the mode says.
    Everything,
}

impl Recorder {
    pub fn open(dirs: &Dirs, id: &SandboxId, limits: Limits) -> Result<Self> {
        Ok(Self {
            dirs: dirs.clone(),
            limits,
            store: Store::open(dirs)?,
            journal: Writer::create(dirs, id)?,
            before: BTreeMap::new(),
            opened: BTreeSet::new(),
            handled: HashSet::new(),
            shared: HashMap::new(),
            saved: HashSet::new(),
        })
    }

    /// Makes the changes of one call undoable, or records nothing and says why not.
    pub fn save(&mut self, changes: &[Change], witness: &mut Witness<'_>) -> Result<()> {
        let mut attempt = |recorder: &mut Self| {
            recorder.record(|recorder, batch| changes.iter().for_each(|change| recorder.note(change, witness, batch)))
        };
        let Err(error) = attempt(self) else { return Ok(()) };
        let Some(Full { needed, .. }) = error.downcast_ref() else { return Err(error) };
        // A tenth more than is needed, or every file from now on would start a collection.
        let size: u64 = (self.limits.size - needed).saturating_sub(self.limits.size / 10);
        match collect::collect(&self.dirs, Limits { size, ..self.limits }, DAY) {
            Ok(collected) if collected.freed > 0 => attempt(self),
            _ => Err(error),
        }
    }

    /// Says why saving would fail, where that shows without copying anything.
    pub fn foresee(&self, changes: &[Change]) -> Result<()> {
        for change in changes {
            if let Change::Write(file) | Change::Delete(file) | Change::Discard(file) = change
                && file.metadata.is_file()
                && !file.own
                && !self.before.contains_key(&file.path)
            {
                let check = || {
                    file.read().context(UNREADABLE)?;
                    self.store.check_room(file.metadata.len(), self.limits.size)
                };
                check().with_context(|| cannot_save(&file.path))?;
            }
        }
        Ok(())
    }

    /// For a call that goes ahead although [`Self::save`] failed. Undo will name what is missing.
    pub fn save_partly(&mut self, changes: &[Change], witness: &mut Witness<'_>) {
        // Whoever allowed the call has been told that it cannot be undone.
        let _ = self.record(|recorder, batch| {
            changes.iter().for_each(|change| recorder.note(change, witness, batch));
            batch.failure = None;
        });
    }

    /// For undo itself, before it changes a path.
    pub(super) fn save_path(&mut self, path: &Path, present: Option<&Object>) -> Result<()> {
        self.record(|recorder, batch| match present {
            Some(object) => recorder.keep(object, Stake::Everything, batch),
            None => recorder.vacant(path.to_owned(), batch),
        })
    }

    fn record(&mut self, fill: impl FnOnce(&mut Self, &mut Batch)) -> Result<()> {
        let _no_collection: Lock = self.store.lock_shared()?;
        let mut batch: Batch = Batch::default();
        fill(self, &mut batch);
        let Batch { before, interim, shared, failure } = batch;
        failure.map_or(Ok(()), Err)?;
        let firsts = before.iter().map(|(path, state)| Line::Before { path: path.clone(), state: state.clone() });
        let others = interim.iter().cloned().map(|(path, sha256, size)| Line::Interim { path, sha256, size });
        self.journal.append(&firsts.chain(others).collect::<Vec<Line>>())?;
        self.saved.extend(before.values().filter_map(|state| state.file()?.sha256));
        self.saved.extend(interim.iter().map(|(_, sha256, _)| sha256));
        self.before.extend(before);
        self.shared.extend(shared);
        Ok(())
    }

    fn note(&mut self, change: &Change, witness: &mut Witness<'_>, batch: &mut Batch) {
        match change {
            Change::Create(entry) => self.vacant(entry.path(), batch),
            Change::Opened(directory) => drop(self.opened.insert(directory.path.clone())),
            Change::Write(file) if !file.metadata.is_file() => {}
            Change::Write(file) | Change::Delete(file) => self.keep(file, Stake::Content, batch),
            Change::Attributes(file) => self.keep(file, Stake::Attributes, batch),
            Change::Link { source, entry } => {
                self.keep(source, Stake::Content, batch);
                self.vacant(entry.path(), batch);
            }
            Change::Discard(source) => drop(self.leave(source, true, witness, batch)),
            Change::Carry { source, entry } => {
                let moved: Vec<PathBuf> = self.leave(source, false, witness, batch);
                self.arrive(&moved, &entry.path(), batch);
            }
            Change::Rename { source, entry, victim, exchange } => {
                // Both ends are saved before either counts as vacant.
                let moved: Vec<PathBuf> = self.leave(source, true, witness, batch);
                match victim {
                    Some(victim) if *exchange => {
                        let returned: Vec<PathBuf> = self.leave(victim, true, witness, batch);
                        self.arrive(&returned, &source.path, batch);
                    }
                    Some(victim) => self.keep(victim, Stake::Content, batch),
                    None => {}
                }
                self.arrive(&moved, &entry.path(), batch);
            }
        }
    }

    /// Lists a tree that is about to move, by paths relative to its top, and saves it if it `is_recorded` where it is.
    fn leave(&mut self, top: &Object, is_recorded: bool, witness: &mut Witness<'_>, batch: &mut Batch) -> Vec<PathBuf> {
        let mut names: Vec<PathBuf> = vec![PathBuf::new()];
        let mut next: usize = 0;
        while let Some(name) = names.get(next).cloned() {
            let path: PathBuf = below(&top.path, &name);
            let mut visit = || -> Result<()> {
                let found: Option<Object> = if next == 0 { Some(top.clone()) } else { disk::find(&path)? };
                let Some(mut object) = found else { return Ok(()) };
                let is_directory: bool = object.metadata.is_dir();
                if next > 0 && is_recorded && is_directory && (witness.is_disposable)(&path) {
                    return Ok(());
                }
                object.own |= (witness.is_own)(object.handle.as_fd());
                self.handled.insert(inode(&object));
                if is_recorded {
                    self.keep(&object, Stake::Content, batch);
                }
                if is_directory {
                    ensure!(names.len() < ENTRY_LIMIT, "the directory that moves has more than {ENTRY_LIMIT} files");
                    ensure!(path.iter().count() < DEPTH_LIMIT, "it is more than {DEPTH_LIMIT} directories deep");
                    names.extend(disk::list(&object)?.into_iter().map(|child| name.join(child)));
                }
                Ok(())
            };
            if let Err(error) = visit() {
                batch.fail(&path, error);
            }
            next += 1;
        }
        names
    }

    fn arrive(&mut self, names: &[PathBuf], top: &Path, batch: &mut Batch) {
        names.iter().for_each(|name| self.vacant(below(top, name), batch));
    }

    /// Notes a name that a call would make. If it is taken the call will fail, as a rename onto a full directory does,
    /// and what is there must not pass for the sandbox's work.
    fn vacant(&self, path: PathBuf, batch: &mut Batch) {
        if self.is_new(&path, batch) && matches!(disk::find(&path), Ok(None)) {
            batch.before.insert(path, State::Absent);
        }
    }

    fn is_new(&self, path: &Path, batch: &Batch) -> bool {
        !self.before.contains_key(path) && !batch.before.contains_key(path)
    }

    fn keep(&mut self, object: &Object, stake: Stake, batch: &mut Batch) {
        self.handled.insert(inode(object));
        if object.own {
            // An older file at this path would have been recorded when it went.
            if self.is_new(&object.path, batch) {
                batch.before.insert(object.path.clone(), State::Absent);
            }
        } else if !batch.before.contains_key(&object.path)
            && let Err(error) = self.keep_older(object, stake, batch)
        {
            batch.fail(&object.path, error);
        }
    }

    fn keep_older(&mut self, object: &Object, stake: Stake, batch: &mut Batch) -> Result<()> {
        let path: PathBuf = object.path.clone();
        let known: Option<&State> = self.before.get(&path);
        let present: Regular = match State::of(object)? {
            State::File(present) => present,
            other => {
                batch.before.extend(known.is_none().then_some((path, other)));
                return Ok(());
            }
        };
        let mut first: Regular = match known {
            None => self.shared.get(&inode(object)).unwrap_or(&present).clone(),
            Some(State::File(first)) if first.sha256.is_none() && first.has_content_of(&present) => first.clone(),
            Some(_) => {
                // What the path first held is safe. This may be an edit from outside, so it is worth a try.
                let is_at_stake: bool = stake != Stake::Attributes;
                let saved: Option<Digest> = is_at_stake.then(|| self.put(object, &present, stake).ok()).flatten();
                let new: Option<Digest> = saved.filter(|sha256| !self.saved.contains(sha256));
                batch.interim.extend(new.map(|sha256| (path, sha256, present.size)));
                return Ok(());
            }
        };
        let is_wanted: bool = stake != Stake::Attributes || present.size <= PRECAUTION_LIMIT;
        let mut outcome: Result<()> = Ok(());
        if is_wanted && first.sha256.is_none() && first.has_content_of(&present) {
            outcome = self.put(object, &present, stake).map(|sha256| first.sha256 = Some(sha256));
        }
        if first.shared.is_some() {
            batch.shared.insert(inode(object), first.clone());
        }
        batch.before.insert(path, State::File(first));
        if stake == Stake::Attributes { Ok(()) } else { outcome }
    }

    fn put(&self, object: &Object, present: &Regular, stake: Stake) -> Result<Digest> {
        let content: io::Result<File> = if stake == Stake::Everything { disk::read(object) } else { object.read() };
        self.store.put(&content.context(UNREADABLE)?, present.size, self.limits.size)
    }
}

impl Batch {
    fn fail(&mut self, path: &Path, error: anyhow::Error) {
        self.failure.get_or_insert_with(|| error.context(cannot_save(path)));
    }
}

fn cannot_save(path: &Path) -> String {
    format!("cannot save {}", Escaped::new(path))
}

/// Unlike `join`, adds no slash for an empty name.
fn below(top: &Path, name: &Path) -> PathBuf {
    top.iter().chain(name).collect()
}
