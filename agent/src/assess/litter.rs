//! Litter is what tools leave and clear away: pid files, locks and logs. A little of it may go with no question.

use std::{os::unix::fs::FileExt, sync::Mutex};

use super::{inspector::Inspector, loss, originals::Originals, sites::crosses_a_mount, walk::Walk};
use crate::{
    action::{Action, Facts, Kind, Tier},
    call::Object,
    sync::lock,
};

const STEP_FILES: u64 = 20;
const STEP_BYTES: u64 = 1024 * 1024;
const RUN_FILES: u64 = 200;
/// A command that is after more files than this, of any kind, is not tidying.
const LOOK_LIMIT: usize = 200;
/// Those of SQLite, Redis and DuckDB, each with its offset.
const DATABASE_HEADERS: [(usize, &[u8]); 3] = [(0, b"SQLite format 3\0"), (0, b"REDIS0"), (8, b"DUCK")];

/// What has gone so far.
#[derive(Clone, Copy, Default)]
struct Tally {
    step_files: u64,
    step_bytes: u64,
    run_files: u64,
}

impl Tally {
    fn with(self, size: u64) -> Self {
        Self { step_files: self.step_files + 1, step_bytes: self.step_bytes + size, run_files: self.run_files + 1 }
    }

    fn is_little(self) -> bool {
        self.step_files <= STEP_FILES && self.step_bytes <= STEP_BYTES && self.run_files <= RUN_FILES
    }
}

#[derive(Default)]
pub struct Litter(Mutex<Tally>);

impl Litter {
    /// Gives the deletion of `file` its fact, if it would be held without.
    pub fn excuse(&self, inspector: &Inspector<'_>, originals: &Originals, file: &Object, action: &mut Action) {
        let before = *lock(&self.0);
        let is_candidate = action.kind == Kind::Delete
            && action.facts.contains(Facts::IGNORED)
            && before.with(file.metadata.len()).is_little()
            && is_held(inspector, action)
            && originals.is_litter(inspector, file, action.facts);
        if is_candidate && is_all_litter(inspector, originals, file, before) {
            action.facts |= Facts::SMALL_IGNORED;
        } else if is_candidate {
            // Or each of the other files would cost the same look.
            lock(&self.0).step_files = STEP_FILES;
        }
    }

    pub fn note(&self, file: &Object, actions: &[Action]) {
        if actions.iter().any(|action| action.facts.contains(Facts::SMALL_IGNORED)) {
            let mut tally = lock(&self.0);
            *tally = tally.with(file.metadata.len());
        }
    }

    pub fn begin_step(&self) {
        let mut tally = lock(&self.0);
        (tally.step_files, tally.step_bytes) = (0, 0);
    }
}

/// Whether a file is litter as it is now, whatever it stands for.
pub fn looks_like_litter(inspector: &Inspector<'_>, file: &Object) -> bool {
    let name = file.path.file_name().unwrap_or_default();
    let mut head = [0; 16];
    file.metadata.len() <= STEP_BYTES
        && !inspector.policy.is_secret(name)
        && !inspector.policy.is_database(name)
        && !crosses_a_mount(inspector.sites.root(), &file.path)
        && inspector.sites.workspace().was_ignored(&file.path, false)
        && file.read().and_then(|content| content.read_at(&mut head, 0)).is_ok()
        && !DATABASE_HEADERS.iter().any(|(at, header)| head[*at..].starts_with(header))
}

fn is_held(inspector: &Inspector<'_>, action: &Action) -> bool {
    inspector.decide(action).tier >= Tier::Judge
}

/// Looks at all that the caller is seen to be deleting, so that a question comes before its first file.
fn is_all_litter(inspector: &Inspector<'_>, originals: &Originals, first: &Object, mut tally: Tally) -> bool {
    let (mut looked, mut is_litter) = (0, true);
    let mut visit = |file: &Object| {
        looked += 1;
        is_litter &= looked <= LOOK_LIMIT;
        if !is_litter {
            return false;
        }
        let facts = inspector.describe(file);
        if let Some(action) = originals.deletion(inspector, file, facts).filter(|it| is_held(inspector, it)) {
            tally = tally.with(file.metadata.len());
            is_litter = tally.is_little() && originals.is_litter(inspector, file, action.facts);
        }
        file.metadata.is_dir() && !inspector.sites.is_exempt(&file.path, facts)
    };
    let mut walk = Walk::new(inspector, None);
    if let Some((reach, roots)) = loss::aim(inspector, &first.path, None) {
        loss::visit_all(inspector, reach, &roots, &mut walk, &mut visit);
    }
    is_litter && walk.is_complete
}
