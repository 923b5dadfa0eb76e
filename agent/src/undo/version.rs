//! A state of a file together with where its content is, and the merging of three of them.

use std::{io::Read, path::Path, sync::Arc};

use anyhow::{Context, Result, bail, ensure};
use bytesize::ByteSize;
use similar::{MergeResolution, TextMerge};

use super::{
    disk,
    state::{Regular, State},
    store::Store,
};
use crate::action::Digest;

/// Larger files are neither merged nor compared line by line.
pub const TEXT_LIMIT: u64 = 4 * 1024 * 1024;

#[derive(Clone, Debug)]
pub struct Version {
    pub state: State,
    pub source: Source,
}

/// The content is as many of these bytes as the state has.
#[derive(Clone, Debug)]
pub enum Source {
    /// The file that is there now.
    Disk,
    Store(Box<Regular>),
    Merged(Arc<[u8]>),
    /// It was not saved, or it is no regular file.
    Nowhere,
}

impl Version {
    pub const ABSENT: Self = Self { state: State::Absent, source: Source::Nowhere };

    pub fn on_disk(state: State) -> Self {
        Self { state, source: Source::Disk }
    }

    /// Content that this run only hashed may have been saved by another, or by an undo.
    pub fn in_store(state: &State) -> Self {
        let file = state.file().filter(|file| file.is_stored() || file.sha256.is_some());
        Self { state: state.clone(), source: file.map_or(Source::Nowhere, |file| Source::Store(file.clone().into())) }
    }

    pub fn merged(mut file: Regular, bytes: Vec<u8>) -> Self {
        (file.size, file.sha256) = (bytes.len() as u64, Some(Digest::of(&bytes)));
        Self { state: State::File(file), source: Source::Merged(bytes.into()) }
    }

    pub fn is_lost(&self) -> bool {
        self.state.file().is_some() && matches!(self.source, Source::Nowhere)
    }

    /// Not checked against its hash. `path` is where the file is now.
    pub fn open<'a>(&'a self, store: &'a Store, path: &Path) -> Result<impl Read + use<'a>> {
        let content: Box<dyn Read> = match &self.source {
            Source::Disk => Box::new(disk::read(&disk::find(path)?.context("it is gone")?)?),
            Source::Store(file) => store.read(file)?,
            Source::Merged(bytes) => Box::new(&bytes[..]),
            Source::Nowhere => bail!("its old content could not be saved"),
        };
        Ok(content.take(self.state.file().map_or(0, |file| file.size)))
    }

    pub fn verify(&self, store: &Store) -> Result<()> {
        if let Source::Store(file) = &self.source { store.verify(file) } else { Ok(()) }
    }

    /// The whole of a regular file of at most `limit` bytes, checked.
    pub fn read(&self, store: &Store, path: &Path, limit: u64) -> Result<Vec<u8>> {
        let size = self.state.file().context("it is not a file")?.size;
        ensure!(size <= limit, "it is large ({})", ByteSize(size));
        self.verify(store)?;
        let mut bytes = Vec::new();
        self.open(store, path)?.read_to_end(&mut bytes)?;
        Ok(bytes)
    }
}

pub fn is_text(bytes: &[u8]) -> bool {
    !bytes.contains(&0)
}

/// `base` with the changes of both other sides. None if they conflict, or if any is not text.
pub fn merge(base: &[u8], ours: &[u8], theirs: &[u8]) -> Option<Vec<u8>> {
    // Each byte stands for the character of its number, so that any encoding passes through unchanged.
    let widen = |bytes: &[u8]| is_text(bytes).then(|| bytes.iter().copied().map(char::from).collect::<String>());
    let (base, ours, theirs) = (widen(base)?, widen(ours)?, widen(theirs)?);
    let merge = TextMerge::from_lines(base.as_str(), ours.as_str(), theirs.as_str());
    let mut merged = Vec::new();
    for region in merge.regions() {
        let lines: Option<Vec<&str>> = match region.resolution() {
            MergeResolution::Theirs => region.theirs_range().map(|index| merge.theirs_line(index)).collect(),
            _ if region.is_conflict() => None,
            _ => region.ours_range().map(|index| merge.ours_line(index)).collect(),
        };
        for line in lines? {
            // A last line without its newline cannot be followed by another side's.
            if merged.last().is_some_and(|last| !b"\r\n".contains(last)) {
                return None;
            }
            merged.extend(line.chars().map(|character| character as u8));
        }
    }
    Some(merged)
}
