//! Keeps the store within its limits by forgetting whole runs, oldest first.

use std::{
    collections::HashSet,
    fs::{self, File},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};

use super::{Progress, Timeline, journal, store::Store};
use crate::state::{Dirs, SandboxId};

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
    collect_showing(dirs, limits, spared, &Progress::hidden())
}

pub(crate) fn collect_showing(dirs: &Dirs, limits: Limits, spared: Duration, progress: &Progress) -> Result<Collected> {
    let store = Store::open(dirs)?;
    let locks = store.lock_exclusive()?;
    let (mut wanted, mut total, mut forgotten) = (HashSet::new(), 0_u64, Vec::new());
    for id in progress.over("reading runs", dirs.sandboxes()?.into_iter().rev()) {
        let Some(age) = age(&journal::path(dirs, &id)) else { continue };
        // What cannot be read may need any of the content, so nothing is swept.
        let timeline = Timeline::read(dirs, &id).context("nothing was collected")?;
        let mut more = parts(&timeline, &store);
        more.retain(|part| !wanted.contains(part));
        let size = size_of_parts(&more);
        let is_too_much = size > 0 && total.saturating_add(size) > limits.size && age >= spared;
        if !timeline.is_running && (age >= limits.age || is_too_much) {
            forgotten.push(id);
        } else {
            total = total.saturating_add(size);
            wanted.extend(more);
        }
    }
    for id in &forgotten {
        fs::remove_file(journal::path(dirs, id)).with_context(|| format!("cannot forget sandbox {id}"))?;
    }
    let (freed, left) = store.sweep(&locks, &wanted, progress).context("cannot sweep the store")?;
    File::create(store.stamp())?;
    Ok(Collected { forgotten, freed, left })
}

/// The files of the store that a run needs.
pub(super) fn parts(timeline: &Timeline, store: &Store) -> HashSet<PathBuf> {
    let interim = timeline.histories.values().flat_map(|history| &history.interim);
    let saved = timeline.saved().flat_map(|file| store.parts(file));
    saved.chain(interim.map(|(sha256, _)| store.whole(*sha256))).collect()
}

pub(super) fn size_of_parts(parts: &HashSet<PathBuf>) -> u64 {
    parts.iter().filter_map(|part| part.metadata().ok()).map(|part| part.len()).sum()
}

/// The time since a file was written; None if it is not there.
pub fn age(path: &Path) -> Option<Duration> {
    Some(path.metadata().ok()?.modified().ok()?.elapsed().unwrap_or_default())
}
