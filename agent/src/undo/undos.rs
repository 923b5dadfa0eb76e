//! The list of a run's undos. One JSON object a line.

use std::{fs, io, path::PathBuf};

use serde::{Deserialize, Serialize};

use crate::state::{Dirs, SandboxId};

/// An undo that has been made of a run, or of one of its undos.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Undo {
    pub id: SandboxId,
    /// The length of the run's journal at the time.
    pub offset: u64,
    /// The sandbox was paused for it.
    pub live: bool,
}

/// The list has a file of its own, since the journal of a live run belongs to its supervisor.
pub fn path(dirs: &Dirs, id: &SandboxId) -> PathBuf {
    dirs.sandbox(id).join("undos.jsonl")
}

/// Oldest first. A torn line is of an undo that never began.
pub fn read(dirs: &Dirs, id: &SandboxId) -> io::Result<Vec<Undo>> {
    let bytes = match fs::read(path(dirs, id)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        bytes => bytes?,
    };
    Ok(bytes.split(|byte| *byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok()).collect())
}
