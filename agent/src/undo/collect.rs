//! Keeps the store within its limits by forgetting whole runs, oldest first.

use std::{
    collections::HashMap,
    fs::{self, File},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};

use super::{
    journal::{self, Journal},
    store::{Lock, Store},
};
use crate::{
    action::Digest,
    state::{Dirs, SandboxId},
};

/// How often a run collects as it ends, and how long a run is safe from being forgotten to make room for another.
pub const DAY: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Of all saved content, in bytes.
    pub size: u64,
    pub age: Duration,
}

#[derive(Debug)]
pub struct Collected {
    pub forgotten: Vec<SandboxId>,
    pub freed: u64,
    pub left: u64,
}

/// A run that goes on is never forgotten, and one younger than `spared` only for its age.
pub fn collect(dirs: &Dirs, limits: Limits, spared: Duration) -> Result<Collected> {
    let store: Store = Store::open(dirs)?;
    let lock: Lock = store.lock_exclusive()?;
    let mut wanted: HashMap<Digest, u64> = HashMap::new();
    let mut total: u64 = 0;
    let mut forgotten: Vec<SandboxId> = Vec::new();
    for id in dirs.sandboxes()?.into_iter().rev() {
        let path: PathBuf = journal::path(dirs, &id);
        let Some(age) = age(&path) else { continue };
        // What cannot be read may need any of the content, so nothing is swept.
        let journal: Journal = Journal::read(dirs, &id).context("nothing was collected")?;
        let more: HashMap<Digest, u64> =
            journal.contents().filter(|(sha256, _)| !wanted.contains_key(sha256)).collect();
        let size: u64 = more.values().fold(0, |sum, size| size.saturating_add(sum));
        let is_too_much: bool = size > 0 && total.saturating_add(size) > limits.size && age >= spared;
        if !journal.is_running && (age >= limits.age || is_too_much) {
            forgotten.push(id);
        } else {
            total = total.saturating_add(size);
            wanted.extend(more);
        }
    }
    for id in &forgotten {
        fs::remove_file(journal::path(dirs, id)).with_context(|| format!("cannot forget sandbox {id}"))?;
    }
    let (freed, left) = store.sweep(&lock, |sha256| wanted.contains_key(sha256)).context("cannot sweep the store")?;
    File::create(store.stamp())?;
    Ok(Collected { forgotten, freed, left })
}

/// The time since a file was written; None if it is not there.
pub fn age(path: &Path) -> Option<Duration> {
    Some(path.metadata().ok()?.modified().ok()?.elapsed().unwrap_or_default())
}
