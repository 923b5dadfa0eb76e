//! Saves what is at a path before a sandbox first changes it in each step.
//!
//! The `book` holds what is still open, under one lock. Content is read and copied without that lock, and what was
//! learnt meanwhile counts only if the span is still as it was.

mod book;
mod capture;
mod checkpoint;
mod discover;
mod record;
mod resume;
mod room;

use std::{
    os::fd::{AsFd, BorrowedFd},
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use anyhow::{Context, Result};

use super::{Boundary, Change, Limits, Summary, journal::Writer, state::Stamp, store::Store};
use crate::{
    call::Object,
    state::{Dirs, SandboxId},
    sync::lock,
};
use book::Book;

/// What only the gate and the assessor know. It is asked from any thread, at times with the recorder's lock held.
pub(crate) trait Observer: Send + Sync {
    /// The sandbox made this file, and nobody outside has written it since.
    fn is_own(&self, file: BorrowedFd<'_>) -> bool;
    /// Nobody outside has written this file since the sandbox last did. False if that is not known.
    fn is_undisturbed(&self, file: BorrowedFd<'_>) -> bool;
    fn is_disposable(&self, directory: &Path) -> bool;
}

/// An [`Observer`], or the released interface's witness, which knows less and belongs to one thread.
pub(super) trait Sight {
    fn is_own(&self, file: &Object) -> bool;
    /// None if outside writers are not watched for at all.
    fn is_undisturbed(&self, file: &Object) -> Option<bool>;
    fn is_disposable(&self, directory: &Path) -> bool;
}

impl Sight for Arc<dyn Observer> {
    fn is_own(&self, file: &Object) -> bool {
        Observer::is_own(&**self, file.handle.as_fd())
    }

    fn is_undisturbed(&self, file: &Object) -> Option<bool> {
        Some(Observer::is_undisturbed(&**self, file.handle.as_fd()))
    }

    fn is_disposable(&self, directory: &Path) -> bool {
        Observer::is_disposable(&**self, directory)
    }
}

pub struct Recorder {
    dirs: Dirs,
    id: SandboxId,
    limits: Limits,
    store: Store,
    /// None under the released interface, which brings a witness to each call.
    observer: Option<Arc<dyn Observer>>,
    book: Mutex<Book>,
    /// Never held while the disk is waited for.
    boundaries: Mutex<Boundaries>,
    /// Held for the whole of a checkpoint, so that two do not copy the same files.
    checkpointing: Mutex<()>,
}

#[derive(Default)]
struct Boundaries {
    count: u32,
    /// Those that the journal does not have yet.
    pending: Vec<Boundary>,
}

/// A recorder with what it can see during one call.
#[derive(Clone, Copy)]
pub(super) struct Recording<'a> {
    pub recorder: &'a Recorder,
    pub sight: &'a dyn Sight,
}

impl Recorder {
    /// What lies at or below `agent_state` is saved like all else, but is undone only when it is named.
    pub(crate) fn start(
        dirs: &Dirs,
        id: &SandboxId,
        limits: Limits,
        agent_state: Vec<PathBuf>,
        observer: Arc<dyn Observer>,
    ) -> Result<Self> {
        Ok(Self { observer: Some(observer), ..Self::unobserved(dirs, id, limits, agent_state)? })
    }

    pub(super) fn unobserved(dirs: &Dirs, id: &SandboxId, limits: Limits, agent_state: Vec<PathBuf>) -> Result<Self> {
        Ok(Self {
            dirs: dirs.clone(),
            id: id.clone(),
            limits,
            store: Store::open(dirs)?,
            observer: None,
            book: Mutex::new(Book::new(Writer::create(dirs, id, agent_state, Vec::new())?)),
            boundaries: Mutex::default(),
            checkpointing: Mutex::default(),
        })
    }

    /// Steps are numbered from 1. It never waits for the disk.
    pub(crate) fn begin_step(&self, command: String) {
        let time = crate::audit::now();
        let mut boundaries = lock(&self.boundaries);
        boundaries.count += 1;
        let step = boundaries.count;
        boundaries.pending.push(Boundary { step, command, time });
    }

    /// Makes the changes of one call undoable, or records nothing and says why not.
    pub(crate) fn record(&self, changes: &[Change]) -> Result<()> {
        self.recording()?.record(changes)
    }

    /// For a call that goes ahead although [`Self::record`] failed. Undo will name what is missing.
    pub(crate) fn record_partly(&self, changes: &[Change]) {
        if let Ok(recording) = self.recording() {
            recording.record_partly(changes);
        }
    }

    /// The supervisor is about to give a file that the sandbox wrote this name. To a gate that is an outsider's work.
    pub(crate) fn expect(&self, path: &Path, file: &Object) {
        if let Some(span) = lock(&self.book).spans.get_mut(path) {
            span.arriving = Stamp::of(Some(file)).ok().flatten();
        }
    }

    /// After each boundary and before a live undo: finds what the sandbox has created, notes its own version of what
    /// it changed, and saves files that are still open for writing.
    pub(crate) fn checkpoint(&self) -> Result<()> {
        self.recording()?.checkpoint()
    }

    /// Soon after a write, in the middle of a step: saves the sandbox's version of the text files that it has finished
    /// changing, so that a later edit from outside can be merged. It lists no directory. Says whether any is left that
    /// the sandbox could still change in this step.
    pub(crate) fn note_versions(&self) -> Result<bool> {
        self.recording()?.note_versions()
    }

    /// To be called before the sandbox resumes. Gives the paths that were taken back. Every undo since the last
    /// call counts, even one that was killed.
    pub(crate) fn after_undo(&self) -> Result<Vec<PathBuf>> {
        self.recording()?.after_undo()
    }

    /// To be called once nothing in the sandbox is alive. The run counts as going on until the recorder is dropped.
    pub(crate) fn end(&self) -> Result<Summary> {
        self.recording()?.end()
    }

    fn recording(&self) -> Result<Recording<'_>> {
        Ok(Recording { recorder: self, sight: self.observer.as_ref().context("the recorder has no observer")? })
    }
}
