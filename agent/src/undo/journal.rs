//! A run's record of each path that it touched: what was there before, and what it left. One JSON object a line.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, BufRead, BufReader},
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::{Component, Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::state::State;
use crate::{
    action::Digest,
    audit,
    state::{Dirs, SandboxId},
    text::{self, Escaped},
};

const VERSION: u32 = 1;

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Line {
    Start {
        v: u32,
    },
    /// A later line for the same path replaces this one: it adds content that was not needed at first.
    Before {
        #[serde(with = "text::field")]
        path: PathBuf,
        state: State,
    },
    /// Content that the path had in the middle of the run, and that somebody outside may have written.
    Interim {
        #[serde(with = "text::field")]
        path: PathBuf,
        sha256: Digest,
        size: u64,
    },
    After {
        #[serde(with = "text::field")]
        path: PathBuf,
        state: State,
        /// Something outside the sandbox put it there.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        foreign: bool,
    },
    /// A git directory that the run changed, with a digest of the references that it did not.
    Repository {
        #[serde(with = "text::field")]
        path: PathBuf,
        references: Digest,
    },
    End,
}

pub fn path(dirs: &Dirs, id: &SandboxId) -> PathBuf {
    dirs.sandbox(id).join("undo.jsonl")
}

pub struct Writer {
    /// Locked for as long as the run goes on.
    file: File,
    length: u64,
}

impl Writer {
    pub fn create(dirs: &Dirs, id: &SandboxId) -> Result<Self> {
        let path: PathBuf = path(dirs, id);
        let file: File = (File::options().write(true).create_new(true).mode(0o600).open(&path))
            .and_then(|file| file.lock().map(|()| file))
            .with_context(|| format!("cannot make the undo journal {}", Escaped::new(&path)))?;
        let mut writer: Self = Self { file, length: 0 };
        writer.append(&[Line::Start { v: VERSION }])?;
        Ok(writer)
    }

    /// Writes all of the lines or none.
    pub fn append(&mut self, lines: &[Line]) -> Result<()> {
        let mut bytes: Vec<u8> = Vec::new();
        for line in lines {
            serde_json::to_writer(&mut bytes, line)?;
            bytes.push(b'\n');
        }
        (self.file.write_all_at(&bytes, self.length))
            .inspect_err(|_| drop(self.file.set_len(self.length)))
            .context("cannot write the undo journal")?;
        self.length += bytes.len() as u64;
        Ok(())
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        // Closing is not enough while a forked child still has the descriptor.
        let _ = self.file.unlock();
    }
}

/// What a journal says of one path.
#[derive(Clone, Debug)]
pub struct History {
    pub before: State,
    pub interim: Vec<(Digest, u64)>,
    /// None if the run did not get to record it.
    pub after: Option<State>,
    pub foreign: bool,
}

#[derive(Debug, Default)]
pub struct Journal {
    /// A directory sorts before what is in it.
    pub paths: BTreeMap<PathBuf, History>,
    pub repositories: BTreeMap<PathBuf, Digest>,
    pub is_running: bool,
    pub has_ended: bool,
    /// The numbers of the lines that cannot be read.
    pub damaged: Vec<usize>,
}

impl Journal {
    pub fn exists(dirs: &Dirs, id: &SandboxId) -> bool {
        path(dirs, id).exists()
    }

    pub fn read(dirs: &Dirs, id: &SandboxId) -> Result<Self> {
        let path: PathBuf = path(dirs, id);
        let describe = || format!("cannot read the undo journal {}", Escaped::new(&path));
        let is_running: bool = match audit::is_being_written(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                bail!("nothing is saved for sandbox {id}: it never started, or its content has been collected")
            }
            is_running => is_running.with_context(describe)?,
        };
        let mut journal: Self = Self { is_running, ..Self::default() };
        for (number, line) in (1..).zip(BufReader::new(File::open(&path).with_context(describe)?).split(b'\n')) {
            let line: Vec<u8> = line.with_context(describe)?;
            match serde_json::from_slice(line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line)) {
                Ok(Line::Start { v }) => ensure!(
                    v == VERSION,
                    "the undo journal of {id} has format version {v}, and this syshold reads version {VERSION}"
                ),
                line => {
                    if line.ok().and_then(|line| journal.take(line)).is_none() {
                        journal.damaged.push(number);
                    }
                }
            }
        }
        Ok(journal)
    }

    /// None if the line makes no sense.
    fn take(&mut self, line: Line) -> Option<()> {
        match line {
            Line::Before { path, state } => {
                let history: History = History { before: state, interim: Vec::new(), after: None, foreign: false };
                is_plain(&path).then(|| self.paths.insert(path, history))?;
            }
            Line::Interim { path, sha256, size } => self.paths.get_mut(&path)?.interim.push((sha256, size)),
            Line::After { path, state, foreign } => {
                let history: &mut History = self.paths.get_mut(&path)?;
                (history.after, history.foreign) = (Some(state), foreign);
            }
            Line::Repository { path, references } => drop(self.repositories.insert(path, references)),
            Line::End => self.has_ended = true,
            Line::Start { .. } => return None,
        }
        Some(())
    }

    /// The saved content that it needs, with sizes.
    pub fn contents(&self) -> impl Iterator<Item = (Digest, u64)> {
        self.paths.values().flat_map(|history| {
            let before: Option<(Digest, u64)> = history.before.file().and_then(|file| Some((file.sha256?, file.size)));
            before.into_iter().chain(history.interim.iter().copied())
        })
    }
}

fn is_plain(path: &Path) -> bool {
    path.is_absolute() && path.file_name().is_some() && path.components().all(|part| part != Component::ParentDir)
}
