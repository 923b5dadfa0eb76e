//! Draws the line under a step: finds what the sandbox made in it without a report.
//!
//! That has to be done before the next step changes anything, so it is done under the lock, and reads no content.

use std::{
    collections::{BTreeSet, HashMap},
    io,
    os::unix::fs::DirEntryExt,
    path::{Path, PathBuf},
    sync::MutexGuard,
    time::Duration,
};

use anyhow::Result;

use super::{
    Recording,
    book::{Book, Cover, Span},
    lock,
};
use crate::{
    call::Object,
    text::Escaped,
    undo::{
        disk::{self, ENTRY_LIMIT},
        journal::Line,
        state::{Inode, State},
    },
};

/// A directory that was opened this shortly before a boundary may stay open to the sandbox beyond it.
const OVERLAP: Duration = Duration::from_millis(100);
/// The entries of a directory of at least this size are remembered, for so many directories.
const LARGE_LISTING: usize = 256;
const LISTINGS: usize = 16;

struct Created {
    path: PathBuf,
    inode: Inode,
    is_directory: bool,
}

/// What is at the paths of the open spans.
#[derive(Default)]
pub(super) struct Survey {
    empty: Vec<PathBuf>,
    own: Vec<Inode>,
}

impl<'a> Recording<'a> {
    /// Brings the book up to the present step.
    pub(super) fn catch_up(self) -> Result<MutexGuard<'a, Book>> {
        let mut book = lock(&self.recorder.book);
        book.settle(|_| false)?;
        let boundaries = lock(&self.recorder.boundaries).pending.clone();
        let Some(step) = boundaries.last().map(|last| last.step) else { return Ok(book) };
        let survey = self.discover(&mut book)?;

        // A name that is empty now may be filled in the next step without a report.
        let (mut lines, mut closed, mut awaited) = (Vec::new(), Vec::new(), Vec::new());
        for path in survey.empty {
            let span = &book.spans[&path];
            let is_awaited = span.is_in_flight(None);
            if !is_awaited || span.first.is_some() || span.noted.is_some() {
                lines.push(span.outcome(&path, State::Absent, false, false));
                lines.extend(is_awaited.then(|| Line::Before { path: path.clone(), state: State::Absent }));
            }
            if is_awaited { awaited.push(path) } else { closed.push(path) }
        }
        lines.extend(boundaries.iter().cloned().map(Line::Step));
        book.journal.append(&lines)?;

        closed.iter().for_each(|path| book.close(path));
        for path in awaited {
            let span = Span { step, first: None, cover: Cover::Content, noted: None, ..book.spans[&path].clone() };
            book.put(path, span);
        }
        book.older.extend(survey.own);
        book.opened.retain(|_, since| since.take().is_some_and(|since| since.elapsed() < OVERLAP));
        book.step = step;
        lock(&self.recorder.boundaries).pending.drain(..boundaries.len());
        Ok(book)
    }

    /// Opens a span for each file that the sandbox has made and that has none.
    pub(super) fn discover(self, book: &mut Book) -> Result<Survey> {
        let mut survey = Survey::default();
        let mut pending: BTreeSet<PathBuf> = book.opened.keys().cloned().collect();
        for path in book.spans.keys() {
            match disk::find(path) {
                Ok(None) => survey.empty.push(path.clone()),
                Ok(Some(object)) if self.sight.is_own(&object) => {
                    let is_new = !book.older.contains(&Inode::of(&object));
                    pending.extend((is_new && object.metadata.is_dir()).then(|| path.clone()));
                    survey.own.push(Inode::of(&object));
                }
                _ => {}
            }
        }
        let mut found = Vec::new();
        while let Some(path) = pending.pop_first() {
            match self.new_files_in(&path, book) {
                Ok(files) if found.len() + files.len() > ENTRY_LIMIT => {
                    book.warn(format!("one step created more than {ENTRY_LIMIT} files; undo will leave the rest"));
                    break;
                }
                Ok(files) => {
                    pending.extend(files.iter().filter(|file| file.is_directory).map(|file| file.path.clone()));
                    found.extend(files);
                }
                Err(error) => book.warn(format!("undo will leave what is in {}: {error}", Escaped::new(&path))),
            }
        }
        // A rename that came off during the walk has made its paths wrong.
        if book.settle(|_| false)? {
            return self.discover(book);
        }
        let lines = found.iter().map(|file| Line::Before { path: file.path.clone(), state: State::Absent });
        book.journal.append(&lines.collect::<Vec<Line>>())?;
        for file in found {
            survey.own.push(file.inode);
            book.put(file.path, Span::new(book.step, Cover::Content, None));
        }
        Ok(survey)
    }

    fn new_files_in(self, path: &Path, book: &mut Book) -> io::Result<Vec<Created>> {
        let Some(directory) = disk::find(path)?.filter(|found| found.metadata.is_dir()) else { return Ok(Vec::new()) };
        if self.sight.is_disposable(path) {
            return Ok(Vec::new());
        }
        let seen = book.listings.remove(path).unwrap_or_default();
        let (mut listing, mut files) = (HashMap::new(), Vec::new());
        for entry in disk::entries(&directory)? {
            let entry = entry?;
            let name = entry.file_name();
            if seen.get(&name) != Some(&entry.ino()) {
                if book.spans.contains_key(&path.join(&name)) {
                    continue;
                }
                let Ok(child) = disk::child(&directory, &name) else { continue };
                if let Some(created) = self.created(&child, book) {
                    files.push(created);
                    continue;
                }
            }
            listing.insert(name, entry.ino());
        }
        if listing.len() >= LARGE_LISTING {
            if book.listings.len() >= LISTINGS {
                book.listings.clear();
            }
            book.listings.insert(path.to_owned(), listing);
        }
        Ok(files)
    }

    fn created(self, object: &Object, book: &Book) -> Option<Created> {
        let inode = self.sight.is_own(object).then(|| Inode::of(object))?;
        let is_directory = object.metadata.is_dir();
        let is_skipped = book.older.contains(&inode) || (is_directory && self.sight.is_disposable(&object.path));
        (!is_skipped).then(|| Created { path: object.path.clone(), inode, is_directory })
    }
}
