//! A run's record of what it changed, in the order in which that became known. One JSON object a line.

use std::{
    fs::File,
    io::Write,
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::{Component, Path, PathBuf},
};

use anyhow::{Context, Result};
use nix::fcntl::{self, FallocateFlags};
use serde::{Deserialize, Serialize};

use super::{
    Boundary,
    state::{Inode, State},
};
use crate::{
    action::Digest,
    state::{Dirs, SandboxId},
    text::{self, Escaped},
};

pub const VERSION: u32 = 2;
/// Disk space that is held beyond the last line, so that a run which fills the disk can still record its end.
const RESERVE: u64 = 32 * 1024;
/// Deferred lines are written once there are this many bytes of them, which the reserve has room for.
const BATCH_SIZE: usize = 8 * 1024;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub(super) enum Line {
    Start {
        v: u32,
        /// Paths that are undone only when they are named.
        #[serde(default, with = "text::list", skip_serializing_if = "Vec::is_empty")]
        agent_state: Vec<PathBuf>,
        /// For an undo: the run that it undoes, then the one which that undoes, and so on.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        undoes: Vec<SandboxId>,
    },
    Step(Boundary),
    /// Opens a span. In version 1 a path has only one, and a later line replaces this.
    Before {
        #[serde(with = "text::field")]
        path: PathBuf,
        state: State,
    },
    /// What the latest span of the file that now has this path left.
    After {
        #[serde(with = "text::field")]
        path: PathBuf,
        state: State,
        /// Something outside the sandbox had a hand in it, so the sandbox's own version is not known.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        foreign: bool,
        /// The step that made the change, since a span may stay open and unused for a while.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        step: Option<u32>,
        /// The span stays open, and another line follows.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        provisional: bool,
    },
    /// A rename that is about to be tried.
    Rename(Rename),
    /// What came of it. Lines before this one spell paths the old way.
    Renamed {
        number: u64,
        happened: bool,
    },
    /// The steps up to this one count as one, and what lay between them need not be kept.
    Thinned {
        through: u32,
    },
    /// Version 1 only: content that the path had in the middle of the run.
    Interim {
        #[serde(with = "text::field")]
        path: PathBuf,
        sha256: Digest,
        size: u64,
    },
    /// Version 1 only: a git directory that the run changed, with a digest of the references that it did not.
    Repository {
        #[serde(with = "text::field")]
        path: PathBuf,
        references: Digest,
    },
    End,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Rename {
    pub number: u64,
    #[serde(with = "text::field")]
    pub from: PathBuf,
    #[serde(with = "text::field")]
    pub to: PathBuf,
    /// None where an undo moves a node at which there is nothing.
    pub source: Option<Inode>,
    pub victim: Option<Inode>,
    pub manner: Manner,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Manner {
    Plain,
    Exchange,
    /// Out of a place in which changes are not reported.
    Carry,
}

impl Rename {
    /// As far as the disk shows. Somebody outside may already have replaced the file under either name.
    pub fn has_happened(&self) -> bool {
        let at = |path: &Path| Inode::at(path).ok().flatten();
        self.source.is_some() && at(&self.from) != self.source && at(&self.to) != self.victim
    }
}

impl Line {
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let line = serde_json::from_slice(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes)).ok()?;
        let is_sound = match &line {
            Self::Before { path, .. } | Self::After { path, .. } | Self::Interim { path, .. } => is_plain(path),
            Self::Rename(Rename { from, to, .. }) => is_plain(from) && is_plain(to),
            _ => true,
        };
        is_sound.then_some(line)
    }

    /// Closes a span in the step in which it was opened.
    pub fn after(path: PathBuf, state: State) -> Self {
        Self::After { path, state, foreign: false, step: None, provisional: false }
    }
}

pub fn is_plain(path: &Path) -> bool {
    path.is_absolute() && path.file_name().is_some() && path.components().all(|part| part != Component::ParentDir)
}

pub fn path(dirs: &Dirs, id: &SandboxId) -> PathBuf {
    dirs.sandbox(id).join("undo.jsonl")
}

pub struct Writer {
    /// Locked for as long as the run goes on.
    file: File,
    length: u64,
    reserved: u64,
    /// Lines that go before the next that are written.
    deferred: Vec<u8>,
}

impl Writer {
    pub fn create(dirs: &Dirs, id: &SandboxId, agent_state: Vec<PathBuf>, undoes: Vec<SandboxId>) -> Result<Self> {
        let path = path(dirs, id);
        let file = (File::options().write(true).create_new(true).mode(0o600).open(&path))
            .and_then(|file| file.lock().map(|()| file))
            .with_context(|| format!("cannot make the undo journal {}", Escaped::new(&path)))?;
        let mut writer = Self { file, length: 0, reserved: 0, deferred: Vec::new() };
        writer.append(&[Line::Start { v: VERSION, agent_state, undoes }])?;
        Ok(writer)
    }

    /// For lines that no call waits for. They are safe only after the next [`Self::append`].
    pub(super) fn defer(&mut self, lines: &[Line]) -> Result<()> {
        if self.deferred.len() >= BATCH_SIZE {
            return self.append(lines);
        }
        self.deferred.append(&mut encode(lines)?);
        Ok(())
    }

    /// Writes all of the lines or none.
    pub(super) fn append(&mut self, lines: &[Line]) -> Result<()> {
        let bytes = [&self.deferred[..], &encode(lines)?].concat();
        (self.file.write_all_at(&bytes, self.length))
            .inspect_err(|_| drop(self.file.set_len(self.length)))
            .context("cannot write the undo journal")?;
        self.deferred.clear();
        self.length += bytes.len() as u64;
        if matches!(lines.last(), Some(Line::End)) {
            // Gives back the reserve.
            let _ = self.file.set_len(self.length);
        } else if self.reserved < self.length + RESERVE / 2 {
            self.reserved = self.length + RESERVE;
            // Where there is no room or no such call, the journal does without.
            let _ = fcntl::fallocate(&self.file, FallocateFlags::FALLOC_FL_KEEP_SIZE, self.length as _, RESERVE as _);
        }
        Ok(())
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        // Closing is not enough while a forked child still has the descriptor.
        let _ = self.file.unlock();
    }
}

/// Adds to a file that nobody else is writing, and whose last line may be torn.
pub fn add_line(path: &Path, line: &impl Serialize) -> Result<()> {
    let mut file = File::options().read(true).append(true).create(true).mode(0o600).open(path)?;
    let mut last = *b"\n";
    file.read_at(&mut last, file.metadata()?.len().saturating_sub(1))?;
    let start: &[u8] = if last == *b"\n" { b"" } else { b"\n" };
    Ok(file.write_all(&[start, &encode(&[line])?].concat())?)
}

fn encode(lines: &[impl Serialize]) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    for line in lines {
        serde_json::to_writer(&mut bytes, line)?;
        bytes.push(b'\n');
    }
    Ok(bytes)
}
