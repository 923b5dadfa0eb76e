//! Remembered answers. A grant is for one action on one target, by the very script bytes that a person saw.

mod store;

use std::{
    collections::{BTreeSet, HashSet},
    ffi::OsString,
    net::SocketAddr,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use anyhow::Result;
use serde::{Deserialize, Serialize};
pub use store::Store;

use crate::{
    action::{Action, Digest, Facts, Kind, Lineage, Target, target_fields},
    state::Dirs,
    text::{self, Escaped},
};

const LIFETIME: Duration = Duration::from_secs(30 * 24 * 60 * 60);
/// Where Linux's `ip_local_port_range` begins by default.
const FIRST_PICKED_PORT: u16 = 32768;
const PLACE_RULE: &str = "outside";

/// What a yes was about.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Terms {
    pub action: Kind,
    #[serde(flatten, with = "target_fields")]
    pub target: Target,
    /// A yes to one rule's question does not answer another's.
    pub rule: String,
    /// For an exec, since a yes to `git push origin` is no yes to all of git. For a request or a push, its hazards.
    #[serde(default, with = "text::list", skip_serializing_if = "Vec::is_empty")]
    pub args: Vec<OsString>,
    /// A digest of the digests of all scripts in the lineage.
    pub scripts: Digest,
}

impl Terms {
    /// None if what would run is not fully known, since a later caller could not be told from this one.
    pub fn new(action: &Action, rule: &str, lineage: &Lineage) -> Option<Self> {
        let started = lineage.actor().filter(|_| action.kind == Kind::Exec);
        let is_unknown: bool = lineage.is_opaque()
            || action.facts.intersects(Facts::UNIDENTIFIED | Facts::UNREADABLE)
            || started.is_some_and(|program| program.argv_cut);
        let digests: BTreeSet<[u8; 32]> =
            lineage.programs().flat_map(|program| &program.scripts).map(|script| script.sha256.0).collect();
        (!is_unknown).then(|| Self {
            action: action.kind,
            target: match action.target {
                // A test server gets another port from the kernel each time.
                Target::Address(address) if action.kind == Kind::Listen && address.port() >= FIRST_PICKED_PORT => {
                    Target::Address(SocketAddr::new(address.ip(), 0))
                }
                _ => action.target.clone(),
            },
            rule: rule.to_owned(),
            args: match started {
                Some(program) => program.argv.iter().skip(1).cloned().collect(),
                None => (action.facts & Facts::REQUEST_HAZARDS).names().map(OsString::from).collect(),
            },
            scripts: Digest::of(&digests.into_iter().flatten().collect::<Vec<u8>>()),
        })
    }
}

impl Terms {
    /// For a place outside the floor. It is opened to every program, so no script is part of them.
    pub(super) fn for_place(unit: &Path, writes: bool) -> Self {
        let (action, target) = (if writes { Kind::Overwrite } else { Kind::Read }, Target::Path(unit.to_owned()));
        Self { action, target, rule: PLACE_RULE.to_owned(), args: Vec::new(), scripts: Digest::default() }
    }

    fn place(&self) -> Option<(PathBuf, bool)> {
        let (unit, writes) = (self.target.path()?, self.action == Kind::Overwrite);
        (*self == Self::for_place(unit, writes)).then(|| (unit.to_owned(), writes))
    }
}

/// A yes that outlives its sandbox.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Grant {
    pub id: String,
    #[serde(with = "text::field")]
    pub workspace: PathBuf,
    #[serde(flatten)]
    pub terms: Terms,
    /// In seconds since 1970.
    pub expires: u64,
}

impl Grant {
    fn new(workspace: &Path, terms: Terms, now: Duration) -> Result<Self> {
        let id: String = format!("{:.8}", Digest::of(&serde_json::to_vec(&(Escaped::new(workspace), &terms))?));
        Ok(Self { id, workspace: workspace.to_owned(), terms, expires: (now + LIFETIME).as_secs() })
    }

    pub fn time_left(&self) -> Duration {
        Duration::from_secs(self.expires.saturating_sub(now().as_secs()))
    }
}

fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

/// The grants that apply in one sandbox.
pub struct Grants {
    store: Store,
    workspace: PathBuf,
    /// Whether those of other runs are ignored.
    is_fresh: bool,
    for_this_run: HashSet<Terms>,
}

impl Grants {
    pub fn new(dirs: &Dirs, workspace: &Path, is_fresh: bool) -> Self {
        Self { store: Store::new(dirs), workspace: workspace.to_owned(), is_fresh, for_this_run: HashSet::new() }
    }

    pub fn cover(&self, terms: &Terms) -> Result<bool> {
        let applies = |grant: &Grant| grant.workspace == self.workspace && grant.terms == *terms;
        Ok(self.for_this_run.contains(terms) || !self.is_fresh && self.store.list()?.iter().any(applies))
    }

    /// The places outside that earlier runs were granted, each with whether it may be written.
    pub(super) fn places(&self) -> Vec<(PathBuf, bool)> {
        // A file that cannot be read grants nothing, and the first hold says why.
        let stored = if self.is_fresh { Vec::new() } else { self.store.list().unwrap_or_default() };
        stored
            .iter()
            .filter(|grant| grant.workspace == self.workspace)
            .filter_map(|grant| grant.terms.place())
            .collect()
    }

    pub fn add_for_this_run(&mut self, terms: Terms) {
        self.for_this_run.insert(terms);
    }

    /// After an error the grant still holds for this run.
    pub fn add_for_good(&mut self, terms: Terms) -> Result<()> {
        let stored: Result<()> = Grant::new(&self.workspace, terms.clone(), now()).and_then(|new| self.store.add(new));
        if self.is_fresh || stored.is_err() {
            self.add_for_this_run(terms);
        }
        stored
    }
}

#[cfg(test)]
mod tests;
