//! Records what the sandbox has left, so that undo can tell its changes from those of others.

use std::{
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Result;

use super::{
    Recording,
    book::{Cover, Noted, Span},
    lock,
};
use crate::{
    call::Object,
    text::Escaped,
    undo::{
        Summary, Timeline,
        collect::{self, DAY},
        disk,
        journal::Line,
        state::{Inode, Stamp, State},
    },
};

/// How much new content one checkpoint hashes. The rest is known by its size and time.
const HASH_BUDGET: u64 = 2 << 30;
/// A file that stays open is saved at every boundary up to this size. A larger one waits a second for each `PACE`.
const ALWAYS_DUE: u64 = 4 << 20;
const PACE: u64 = 10 << 20;

#[derive(Clone, Copy, PartialEq)]
enum Occasion {
    /// In the middle of a step, when only finished edits matter.
    MidStep,
    Checkpoint,
    End,
}

/// One pass over the open spans.
struct Review<'a> {
    recording: Recording<'a>,
    occasion: Occasion,
    budget: u64,
}

/// The lines that a span needs now, and the span that is open after them.
type Finding = (Vec<Line>, Option<Span>);

impl Recording<'_> {
    pub fn checkpoint(self) -> Result<()> {
        let step = lock(&self.recorder.book).step;
        let mut book = self.catch_up()?;
        if book.step == step {
            self.discover(&mut book)?;
        }
        drop(book);
        self.review(Occasion::Checkpoint).map(drop)
    }

    pub fn note_versions(self) -> Result<bool> {
        drop(self.catch_up()?);
        self.review(Occasion::MidStep).map(|count| count > 0)
    }

    pub fn end(self) -> Result<Summary> {
        let recorder = self.recorder;
        let mut book = self.catch_up()?;
        book.settle(|_| true)?;
        self.discover(&mut book)?;
        drop(book);
        self.review(Occasion::End)?;
        lock(&recorder.book).journal.append(&[Line::End])?;

        let mut summary = Summary::default();
        if lock(&recorder.book).has_recorded() {
            summary = Timeline::read(&recorder.dirs, &recorder.id)?.summary();
        }
        summary.warnings.append(&mut lock(&recorder.book).warnings);
        if collect::age(&recorder.store.stamp()).is_none_or(|age| age >= DAY)
            && let Err(error) = collect::collect(&recorder.dirs, recorder.limits, DAY)
        {
            summary.warnings.push(format!("{error:#}"));
        }
        Ok(summary)
    }

    /// Says how many spans it looked at. Only the journal's failure is an error.
    fn review(self, occasion: Occasion) -> Result<usize> {
        let _alone = lock(&self.recorder.checkpointing);
        let _no_collection = self.recorder.store.lock_shared()?;
        let is_edit = |span: &Span| span.cover > Cover::Attributes && span.first.is_some();
        let book = lock(&self.recorder.book);
        let spans = book.spans.iter().filter(|(_, span)| occasion != Occasion::MidStep || is_edit(span));
        let paths: Vec<PathBuf> = spans.map(|(path, _)| path.clone()).collect();
        drop(book);
        let mut review = Review { recording: self, occasion, budget: HASH_BUDGET };
        paths.iter().try_for_each(|path| review.visit(path))?;
        lock(&self.recorder.book).journal.append(&[])?;
        Ok(paths.len())
    }

    /// What is there now, saved as the beginning of a span like this one.
    pub(super) fn save_again(self, found: Option<&Object>, span: &Span) -> Result<State> {
        let mut state = State::read(found, |_| false)?;
        found.map_or(Ok(()), |found| self.recorder.keep(found, &mut state, span.cover, false))?;
        Ok(state)
    }
}

impl Review<'_> {
    fn visit(&mut self, path: &Path) -> Result<()> {
        let Recording { recorder, sight } = self.recording;
        let mut book = lock(&recorder.book);
        let (found, span) = loop {
            let found = disk::find(path);
            // A rename that had come off unnoticed would pass for a deletion.
            if !book.settle(|_| false)? {
                let Some(span) = book.spans.get(path) else { return Ok(()) };
                break (found, span.clone());
            }
        };
        let step = book.step;
        drop(book);
        let has_left = span.is_leaving && path.ancestors().any(|directory| sight.is_disposable(directory));
        let found = found.map(|found| found.filter(|_| !has_left)).map_err(anyhow::Error::from);
        let finding = found.and_then(|found| Ok((self.judge(path, found.as_ref(), &span, step)?, found)));
        // A call in flight may have taken the name meanwhile, and its work would then pass for an outsider's.
        if let Ok((_, Some(found))) = &finding
            && self.occasion != Occasion::End
            && !is_still_named(found, path)
        {
            return Ok(());
        }

        let mut book = lock(&recorder.book);
        match finding {
            _ if book.serial_of(path) != Some(span.serial) => {}
            Err(error) => book.warn(format!("cannot look at {}: {error:#}", Escaped::new(path))),
            Ok(((lines, Some(next)), _)) if lines.is_empty() && next.step == span.step => {}
            Ok(((lines, Some(next)), _)) => {
                book.journal.defer(&lines)?;
                book.put(path.to_owned(), next);
            }
            Ok(((lines, None), found)) => {
                book.journal.defer(&lines)?;
                book.close(path);
                // It came into being after the boundary, from a call that was recorded before it.
                if let Some(own) = found.filter(|found| self.occasion != Occasion::End && sight.is_own(found))
                    && book.older.insert(Inode::of(&own))
                    && own.metadata.is_dir()
                {
                    book.opened.entry(path.to_owned()).or_default();
                }
            }
        }
        Ok(())
    }

    fn judge(&mut self, path: &Path, found: Option<&Object>, span: &Span, step: u32) -> Result<Finding> {
        let (Recording { recorder, sight }, is_end) = (self.recording, self.occasion == Occasion::End);
        let stamp = Stamp::of(found)?;
        // Asked once the content has been read, so that an outsider who writes meanwhile is noticed too.
        let is_foreign = || -> Result<bool> {
            Ok(found
                .zip(Stamp::of(found)?)
                .is_some_and(|(file, now)| span.is_disturbed(file, now, sight) == Some(true)))
        };
        let is_changed = stamp != span.first || span.noted.is_some();
        // Until the step is over, the gate lets the sandbox write again without a report.
        let is_over = span.step < step && self.occasion == Occasion::Checkpoint;
        let is_noted = span.noted.as_ref().is_some_and(|noted| noted.stamp == stamp && noted.finished.is_some());
        if !is_end && !is_over && (!is_changed || is_noted) {
            return Ok((Vec::new(), Some(span.clone())));
        }
        let has_writer = !is_end && found.and_then(disk::has_writer) == Some(true);
        if is_end || (is_over && !has_writer && !span.is_in_flight(stamp)) {
            let known = span.known_version(stamp);
            let state = known.map_or_else(|| recorder.version(found, span, &mut self.budget), Ok)?;
            let line = span.outcome(path, state, is_foreign()?, false);
            found.map_or(Ok(()), |found| recorder.store.detach(found))?;
            return Ok((vec![line], None));
        }
        if !is_changed {
            return Ok((Vec::new(), Some(Span { step, ..span.clone() })));
        }
        if has_writer && self.occasion == Occasion::MidStep {
            return Ok((Vec::new(), Some(span.clone())));
        }
        let size = stamp.map_or(0, |stamp| stamp.size);
        let is_due = span.cover < Cover::Content
            || size <= ALWAYS_DUE
            || span.opened_at.elapsed() >= Duration::from_secs_f64(size as f64 / PACE as f64);
        if is_over
            && is_due
            && let Ok(state) = self.recording.save_again(found, span)
        {
            let left = recorder.left(found, span, &state, &mut self.budget)?;
            let lines = vec![span.outcome(path, left, is_foreign()?, false), Line::Before { path: path.into(), state }];
            let Span { reported, reported_at, arriving, is_leaving, cover, .. } = *span;
            return Ok((
                lines,
                Some(Span { reported, reported_at, arriving, is_leaving, ..Span::new(step, cover, stamp) }),
            ));
        }
        let was_settled = stamp.is_some_and(Stamp::is_settled);
        let state = if has_writer && size > ALWAYS_DUE {
            State::read(found, |_| false)?
        } else {
            recorder.version(found, span, &mut self.budget)?
        };
        let foreign = is_foreign()?;
        let line = span.outcome(path, state.clone(), foreign, true);
        let earlier = span.noted.as_ref().and_then(|noted| noted.finished.clone());
        let finished = if foreign { earlier } else { Some(state).filter(|_| !has_writer) };
        let noted = Noted { stamp, finished, is_settled: was_settled && !foreign };
        Ok((vec![line], Some(Span { noted: Some(Box::new(noted)), ..span.clone() })))
    }
}

fn is_still_named(object: &Object, path: &Path) -> bool {
    let is_linked = object.handle.metadata().is_ok_and(|now| now.nlink() > 0);
    is_linked && Inode::at(path).is_ok_and(|now| now == Some(Inode::of(object)))
}
