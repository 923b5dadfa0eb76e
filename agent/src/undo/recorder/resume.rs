//! Takes up the record again after an undo of the live sandbox.

use std::{
    collections::{BTreeSet, HashMap},
    fs::File,
    io::{BufRead, BufReader},
    mem,
    path::PathBuf,
};

use anyhow::Result;

use super::{
    Recording,
    book::{Book, Span},
    lock,
};
use crate::undo::{
    Timeline, disk,
    journal::{self, Line},
    state::{Inode, Stamp, State},
};

impl Recording<'_> {
    /// An undo has ended every span. Those of files that the sandbox can still write begin again.
    pub fn after_undo(self) -> Result<Vec<PathBuf>> {
        let recorder = self.recorder;
        let _alone = lock(&recorder.checkpointing);
        let _no_collection = recorder.store.lock_shared()?;
        // The sandbox is paused, so nobody waits for the lock.
        let mut book = lock(&recorder.book);
        let undos = crate::undo::undos::read(&recorder.dirs, &recorder.id)?;
        if undos.len() <= book.undos_seen {
            return Ok(Vec::new());
        }
        // A rename that is judged after the undo would be judged by what the undo did.
        let failed = mem::take(&mut book.renames).into_iter().map(|(rename, _)| rename.number);
        book.journal.append(&failed.map(|number| Line::Renamed { number, happened: false }).collect::<Vec<Line>>())?;
        let mut taken_back = BTreeSet::new();
        for undo in &undos[mem::replace(&mut book.undos_seen, undos.len())..] {
            let timeline = Timeline::read(&recorder.dirs, &undo.id)?;
            follow_renames(&timeline, &mut book)?;
            taken_back.extend(timeline.changed_paths());
        }
        book.listings.clear();
        book.aliases.clear();
        for (path, span) in mem::take(&mut book.spans) {
            let Ok(found) = disk::find(&path) else { continue };
            let (found, stamp) = (found.as_ref(), Stamp::of(found.as_ref())?);
            book.older.extend(found.filter(|found| self.sight.is_own(found)).map(Inode::of));
            if found.and_then(disk::has_writer) == Some(true) || span.is_in_flight(stamp) {
                // What cannot be saved is on record as such.
                let state = self.save_again(found, &span).or_else(|_| State::read(found, |_| false))?;
                book.journal.append(&[Line::Before { path: path.clone(), state }])?;
                let next = Span { arriving: span.arriving, ..Span::new(book.step, span.cover, stamp) };
                book.put(path, next);
            }
        }
        Ok(taken_back.into_iter().collect())
    }
}

/// Only renames of real files count: an open descriptor has gone with its file.
fn follow_renames(undo: &Timeline, book: &mut Book) -> Result<()> {
    let lines = BufReader::new(File::open(journal::path(&undo.dirs, &undo.id))?).split(b'\n');
    let lines = lines.map_while(Result::ok).filter_map(|line| Line::parse(&line));
    let findings = undo.findings.iter().filter(|(id, _)| *id == undo.id).map(|(_, line)| line.clone());
    let mut renames = HashMap::new();
    for line in lines.chain(findings) {
        match line {
            Line::Rename(rename) if rename.source.is_some() => drop(renames.insert(rename.number, rename)),
            Line::Renamed { number, happened: true } => {
                renames.remove(&number).into_iter().for_each(|rename| book.swap(&rename.from, &rename.to));
            }
            _ => {}
        }
    }
    Ok(())
}
