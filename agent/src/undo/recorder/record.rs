//! Turns the changes of one call into lines of the journal.

use std::{
    collections::BTreeMap,
    mem,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::Instant,
};

use anyhow::{Result, bail, ensure};

use super::{
    Recording,
    book::{Cover, Span},
    lock,
};
use crate::{
    call::Object,
    text::Escaped,
    undo::{
        Change,
        disk::{self, DEPTH_LIMIT, ENTRY_LIMIT},
        journal::{self, Line, Manner, Rename},
        state::{Inode, Stamp, State},
        version::TEXT_LIMIT,
    },
};

/// Up to this size, a file of the sandbox's own that replaces another is an edit of that file, which can be merged.
const EDIT_LIMIT: u64 = 16 << 20;
/// How often a call is recorded afresh because another thread got to one of its paths first.
const ATTEMPTS: usize = 16;

/// What a call may do to what has a name.
#[derive(Clone, Copy, PartialEq)]
enum Stake {
    Change(Cover),
    /// It loses the name, and is gone unless it has another.
    Removal,
    /// It goes where changes are not reported.
    Departure,
}

/// A span that is yet to be opened.
struct Draft {
    /// Of the span that was open at the time.
    serial: Option<u64>,
    /// Closes that span.
    outcome: Option<Line>,
    before: State,
    span: Span,
    /// The call is about another name of the file.
    is_alias: bool,
}

/// What a call adds to the journal. None of it counts unless the call is released.
struct Batch<'a> {
    recording: Recording<'a>,
    drafts: BTreeMap<PathBuf, Draft>,
    renames: Vec<Rename>,
    opened: Vec<PathBuf>,
    /// Files that are about to go.
    going: Vec<Inode>,
    /// The first thing that could not be saved.
    failure: Option<anyhow::Error>,
}

impl Recording<'_> {
    pub fn record(self, changes: &[Change]) -> Result<()> {
        let mut is_first = true;
        loop {
            match self.attempt(changes, false) {
                Err(error) if self.recorder.make_room(&error, mem::take(&mut is_first)) => {}
                outcome => return outcome,
            }
        }
    }

    pub fn record_partly(self, changes: &[Change]) {
        // Whoever allowed the call has been told that it cannot be undone.
        let _ = self.attempt(changes, true);
    }

    fn attempt(self, changes: &[Change], is_partial: bool) -> Result<()> {
        let _no_collection = self.recorder.store.lock_shared()?;
        for _ in 0..ATTEMPTS {
            drop(self.catch_up()?);
            let (drafts, renames, opened, going) = Default::default();
            let mut batch = Batch { recording: self, drafts, renames, opened, going, failure: None };
            changes.iter().for_each(|change| batch.note(change));
            let outcome = batch.failure.take().filter(|_| !is_partial).map_or_else(|| batch.commit(), Err);
            batch.drafts.values().for_each(|unused| self.recorder.store.unlink(&unused.before));
            if outcome? {
                return Ok(());
            }
        }
        bail!("too many calls are changing the same file at once")
    }
}

impl Batch<'_> {
    fn note(&mut self, change: &Change) {
        match change {
            Change::Create(entry) => self.arrive(&entry.path(), None, None),
            Change::Opened(directory) => self.opened.push(directory.path.clone()),
            Change::Write(file) | Change::Append(file) if !file.metadata.is_file() => {}
            Change::Write(file) => self.touch(file, Stake::Change(Cover::Content)),
            Change::Append(file) => self.touch(file, Stake::Change(Cover::Appends)),
            Change::Attributes(file) => self.touch(file, Stake::Change(Cover::Attributes)),
            Change::Delete(file) => self.touch(file, Stake::Removal),
            Change::Discard(top) => self.discard(top),
            Change::Link { source, entry } => {
                self.touch(source, Stake::Change(Cover::Content));
                self.arrive(&entry.path(), Some(source), None);
            }
            Change::Carry { source, entry } => {
                // It may be a link, and then the new name is a creation.
                self.arrive(&entry.path(), Some(source), None);
                let is_named = source.metadata.nlink() > 0 && journal::is_plain(&source.path);
                if is_named && (source.metadata.is_dir() || !self.is_new(source)) {
                    self.rename(source, entry.path(), Manner::Carry);
                }
            }
            Change::Rename { source, entry, victim, exchange } => {
                let replaces_file = victim.as_ref().is_some_and(|victim| victim.metadata.is_file());
                let is_edit = source.own && replaces_file && source.metadata.len() <= EDIT_LIMIT;
                match victim {
                    Some(victim) if Inode::of(victim) == Inode::of(source) => {}
                    Some(victim) if *exchange => {
                        self.adopt(victim);
                        self.rename(source, entry.path(), Manner::Exchange);
                    }
                    _ if !source.metadata.is_dir() && (is_edit || self.is_new(source)) => {
                        self.touch(source, Stake::Change(Cover::Content));
                        self.arrive(&entry.path(), Some(source), victim.as_ref());
                    }
                    _ => {
                        victim.iter().for_each(|victim| self.touch(victim, Stake::Removal));
                        self.rename(source, entry.path(), Manner::Plain);
                    }
                }
            }
        }
    }

    fn is_new(&self, object: &Object) -> bool {
        lock(&self.recording.recorder.book).is_new(object)
    }

    /// Puts on record that the sandbox has just made this, if it has.
    fn adopt(&mut self, object: &Object) {
        if self.is_new(object) {
            self.touch(object, Stake::Change(Cover::Content));
        }
    }

    fn rename(&mut self, source: &Object, to: PathBuf, manner: Manner) {
        self.adopt(source);
        let (from, source) = (source.path.clone(), Some(Inode::of(source)));
        match self.settle_at(&from).and_then(|()| self.settle_at(&to)).and_then(|()| Ok(Inode::at(&to)?)) {
            Ok(victim) => self.renames.push(Rename { number: 0, from, to, source, victim, manner }),
            Err(error) => self.fail(&from, error),
        }
    }

    /// An earlier rename of these names is over by now, and could not be judged once this call has had its way.
    fn settle_at(&self, path: &Path) -> Result<()> {
        let is_over = |rename: &Rename| rename.from.starts_with(path) || rename.to.starts_with(path);
        lock(&self.recording.recorder.book).settle(is_over).map(drop)
    }

    /// Notes a name that a call would fill. If it is taken and there is no `victim` the call will fail, and what is
    /// there must not pass for the sandbox's work.
    fn arrive(&mut self, path: &Path, source: Option<&Object>, victim: Option<&Object>) {
        if let Some(victim) = victim {
            self.touch(victim, Stake::Removal);
        } else if matches!(disk::find(path), Ok(None))
            && let Err(error) = self.claim(path, None, Stake::Change(Cover::Content))
        {
            self.fail(path, error);
        }
        let mut book = lock(&self.recording.recorder.book);
        if let Some(span) = self.drafts.get_mut(path).map(|draft| &mut draft.span).or(book.spans.get_mut(path)) {
            span.arriving = Stamp::of(source).ok().flatten();
        }
    }

    fn discard(&mut self, top: &Object) {
        let (mut pending, mut count) = (vec![top.path.clone()], 0);
        while let Some(path) = pending.pop() {
            let mut visit = || -> Result<()> {
                let found = if count == 0 { Some(top.clone()) } else { disk::find(&path)? };
                let Some(mut object) = found else { return Ok(()) };
                let is_directory = object.metadata.is_dir();
                if count > 0 && is_directory && self.recording.sight.is_disposable(&path) {
                    return Ok(());
                }
                object.own |= self.recording.sight.is_own(&object);
                self.touch(&object, Stake::Departure);
                if is_directory {
                    let (names, depth) = (disk::list(&object)?, path.iter().count() - top.path.iter().count());
                    let total = count + pending.len() + names.len();
                    ensure!(total <= ENTRY_LIMIT, "the directory that moves has more than {ENTRY_LIMIT} files");
                    ensure!(depth <= DEPTH_LIMIT, "it is more than {DEPTH_LIMIT} directories deep");
                    pending.extend(names.into_iter().map(|name| path.join(name)));
                }
                Ok(())
            };
            if let Err(error) = visit() {
                self.fail(&path, error);
            }
            count += 1;
        }
    }

    fn touch(&mut self, object: &Object, stake: Stake) {
        let mut attempt = || -> Result<()> {
            self.recording.recorder.store.detach(object)?;
            // What was written under another name up to now belongs to that name's span.
            let alias = lock(&self.recording.recorder.book).aliases.get(&Inode::of(object)).cloned();
            if let Some(alias) = alias.filter(|alias| *alias != object.path)
                && let Some(twin) = disk::find(&alias)?.filter(|twin| Inode::of(twin) == Inode::of(object))
            {
                self.claim(&alias, Some(&twin), Stake::Change(Cover::Attributes))?;
                self.drafts.entry(alias).and_modify(|draft| draft.is_alias = true);
            }
            self.claim(&object.path, Some(object), stake)
        };
        if let Err(error) = attempt() {
            self.fail(&object.path, error);
        }
    }

    /// Sees to it that a span of this step covers what may happen at a path.
    fn claim(&mut self, path: &Path, object: Option<&Object>, stake: Stake) -> Result<()> {
        let Recording { recorder, sight } = self.recording;
        let mut cover = if let Stake::Change(cover) = stake { cover } else { Cover::Content };
        if self.drafts.get(path).is_some_and(|draft| draft.span.cover >= cover) || !journal::is_plain(path) {
            return Ok(());
        }
        self.settle_at(path)?;
        let stamp = Stamp::of(object)?;
        let is_shared = object.is_some_and(|object| !object.metadata.is_dir() && object.metadata.nlink() > 1);
        if !matches!(stake, Stake::Change(_)) && !is_shared {
            self.going.extend(stamp.map(|stamp| stamp.inode));
        }

        let mut book = lock(&recorder.book);
        let (step, open) = (book.step, book.spans.get(path).cloned());
        let is_new = object.is_some_and(|object| book.is_new(object));
        let is_shared = is_shared && !is_new;
        book.aliases.extend(stamp.filter(|_| is_shared).map(|stamp| (stamp.inode, path.to_owned())));
        let disturbed = match (&open, object.zip(stamp)) {
            (Some(open), Some((object, stamp))) => open.is_disturbed(object, stamp, sight),
            _ => Some(false),
        };
        let is_leaving = stake == Stake::Departure;
        if let Some(open) = &open
            && (open.step == step && open.cover >= cover && disturbed == Some(false))
            && (!is_shared || open.first == stamp)
        {
            let span = Span { reported: stamp, reported_at: Instant::now(), is_leaving, noted: None, ..open.clone() };
            book.put(path.to_owned(), span);
            return Ok(());
        }
        drop(book);

        // A descriptor from before can still do all that it could.
        if let Some((open, object)) = open.as_ref().zip(object)
            && (open.step == step || disk::has_writer(object) == Some(true))
        {
            cover = cover.max(open.cover);
        }
        let (mut before, mut saved) = (State::Absent, Ok(()));
        if let Some(object) = object.filter(|_| !is_new || open.is_some()) {
            before = State::of(object)?;
            saved = recorder.keep(object, &mut before, cover, stake == Stake::Removal);
        }
        let outcome = open.as_ref().map(|open| {
            let left = recorder.left(object, open, &before, &mut { TEXT_LIMIT });
            left.map(|left| open.outcome(path, left, disturbed == Some(true), false))
        });
        // A link to the store has just changed the stamp.
        let mut span = Span { is_leaving, ..Span::new(step, cover, Stamp::of(object)?) };
        if !before.exists() {
            (span.first, span.cover) = (None, Cover::Content);
        }
        let draft = Draft {
            serial: open.map(|open| open.serial),
            outcome: outcome.transpose()?,
            before,
            span,
            is_alias: false,
        };
        self.drafts.insert(path.to_owned(), draft);
        saved
    }

    /// False if another thread has been at one of the paths.
    fn commit(&mut self) -> Result<bool> {
        let mut book = lock(&self.recording.recorder.book);
        if self.drafts.iter().any(|(path, draft)| book.serial_of(path) != draft.serial) {
            return Ok(false);
        }
        let mut lines = Vec::new();
        // The span of another name comes first, since it will have seen all that the spans after it see.
        let (aliases, others): (Vec<_>, Vec<_>) = self.drafts.iter().partition(|(_, draft)| draft.is_alias);
        for (path, draft) in aliases.into_iter().chain(others) {
            lines.extend(draft.outcome.clone());
            lines.push(Line::Before { path: path.clone(), state: draft.before.clone() });
        }
        self.renames.iter_mut().for_each(|rename| rename.number = book.next_serial());
        lines.extend(self.renames.iter().cloned().map(Line::Rename));
        book.journal.append(&lines)?;

        let (step, now) = (book.step, Instant::now());
        mem::take(&mut self.drafts).into_iter().for_each(|(path, draft)| book.put(path, Span { step, ..draft.span }));
        book.renames.extend(self.renames.drain(..).map(|rename| (rename, now)));
        book.opened.extend(self.opened.drain(..).map(|path| (path, Some(now))));
        for inode in &self.going {
            book.older.remove(inode);
        }
        Ok(true)
    }

    fn fail(&mut self, path: &Path, error: anyhow::Error) {
        self.failure.get_or_insert_with(|| error.context(format!("cannot save {}", Escaped::new(path))));
    }
}
