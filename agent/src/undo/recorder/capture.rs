//! Reads what is at a path, and saves as much of it as is at stake.

use std::{
    fs::File,
    io::Read,
    os::unix::fs::{FileExt, MetadataExt},
};

use anyhow::{Context, Result};

use super::{
    Recorder,
    book::{Cover, Span},
};
use crate::{
    call::Object,
    text::Escaped,
    undo::{
        Change, disk, git,
        state::{Backing, Regular, State, digest},
        store,
        version::{TEXT_LIMIT, is_text},
    },
};

/// Content that is not about to be lost is saved up to this size, in case a new mode hides it from us.
const PRECAUTION_LIMIT: u64 = 16 << 20;
/// A larger file that the sandbox leaves is known by its size and time.
const HASH_LIMIT: u64 = 256 << 20;
/// As much of a file as git looks at to tell text.
const SNIFF: usize = 8000;
const UNREADABLE: &str = "it cannot be read";

impl Recorder {
    /// Saves the content of `state`, which is that of `object`, as far as `cover` needs it.
    pub(super) fn keep(&self, object: &Object, state: &mut State, cover: Cover, is_removed: bool) -> Result<()> {
        let State::File(file) = state else { return Ok(()) };
        let limit = self.limits.size;
        match cover {
            Cover::Attributes if file.size <= PRECAUTION_LIMIT => {
                let _ = object.read().map(|content| self.store.copy(&content, file, limit));
            }
            Cover::Attributes => {}
            Cover::Appends => {
                // A hash lets a small file be recognised when it is back under another inode.
                let hashed = State::read(Some(object), |size| size <= TEXT_LIMIT)?;
                *file = Regular { backing: Some(Backing::Prefix), ..hashed.file().unwrap_or(file).clone() };
            }
            Cover::Content if is_removed && self.store.link(object, file, limit)? => {}
            Cover::Content => {
                // A mode that the user has set is respected, and one that the sandbox has set is not.
                let content = if object.own { disk::read(object) } else { object.read() };
                self.store.copy(&content.context(UNREADABLE)?, file, limit)?;
            }
        }
        Ok(())
    }

    /// What the sandbox left in a span that ends where the next one begins, with `next` before it.
    pub(super) fn left(&self, object: Option<&Object>, span: &Span, next: &State, budget: &mut u64) -> Result<State> {
        if next.file().is_none_or(Regular::is_stored) { Ok(next.clone()) } else { self.version(object, span, budget) }
    }

    /// What the sandbox left in a span. It is saved if a merge could need it, and else hashed within the `budget`.
    pub(super) fn version(&self, object: Option<&Object>, span: &Span, budget: &mut u64) -> Result<State> {
        let Some(object) = object else { return Ok(State::Absent) };
        let mut state = State::of(object)?;
        let State::File(file) = &mut state else { return Ok(state) };
        let is_edit = span.first.is_some() && span.cover > Cover::Attributes && file.size <= TEXT_LIMIT;
        let is_index = object.path.ends_with("index") && file.size <= git::INDEX_LIMIT;
        if (is_index || is_edit)
            && let Ok(content) = object.read()
            && (is_index || begins_as_text(&content))
            && self.store.copy(&content, file, self.limits.size).is_ok()
        {
            return Ok(state);
        }
        let limit = match span.cover {
            Cover::Attributes => PRECAUTION_LIMIT,
            Cover::Appends => TEXT_LIMIT,
            // Only the hash can tell a rewrite that changed nothing.
            Cover::Content if span.first.is_some_and(|first| first.size == file.size) => u64::MAX,
            Cover::Content => HASH_LIMIT.min(*budget),
        };
        if file.size <= limit {
            *budget = budget.saturating_sub(file.size);
            file.sha256 = disk::read(object).and_then(|content| digest(content.take(file.size))).ok();
        }
        Ok(state)
    }

    /// Says why recording would fail, where that shows without copying anything or waiting for anybody.
    pub fn foresee(&self, changes: &[Change]) -> Result<()> {
        for change in changes {
            if let Change::Write(file) | Change::Delete(file) | Change::Discard(file) = change
                && file.metadata.is_file()
                && !file.own
                && self.book.try_lock().is_ok_and(|book| !book.spans.contains_key(&file.path))
            {
                let may_be_linked = matches!(change, Change::Delete(_)) && file.metadata.nlink() == 1;
                let (size, limit) = (file.metadata.len(), self.limits.size);
                let check = || {
                    file.read().context(UNREADABLE)?;
                    if may_be_linked { store::check_size(size, limit) } else { self.store.check_room(size, limit) }
                };
                check().with_context(|| format!("cannot save {}", Escaped::new(&file.path)))?;
            }
        }
        Ok(())
    }
}

fn begins_as_text(content: &File) -> bool {
    let mut start = [0; SNIFF];
    content.read_at(&mut start, 0).is_ok_and(|length| is_text(&start[..length]))
}
