//! Saves what a sandbox changes, and puts it back.
//!
//! The `recorder` writes a `journal` of *spans* and renames. A span is what was at a path before the sandbox changed
//! it in one step and what the sandbox left there, with the content in the `store`. A `timeline` reads that back as a
//! `tree` whose nodes carry their spans from name to name. A `plan` rewinds each node from what is on the disk, and
//! `restore` carries it out.
//!
//! An undo has a journal too, which becomes part of the timeline of the run that it undid. That is all it takes to
//! repeat an undo, to resume one, and to go on working after one.

mod change;
mod collect;
mod diff;
mod disk;
mod git;
mod journal;
mod plan;
mod progress;

mod recorder;
mod released;
mod restore;
mod reversal;
mod state;
mod steps;
mod store;
mod summary;
#[cfg(test)]
mod tests;
mod timeline;
mod tree;
mod undos;
mod version;

pub use change::Change;
pub use collect::{Collected, Limits, collect};
pub use diff::shorten;
pub use plan::{Caveat, Plan, Step};

pub(crate) use recorder::Observer;
pub use recorder::Recorder;
pub use released::{Diff, Journal, Witness};
pub use restore::Report;
pub use summary::Summary;
pub(crate) use {
    collect::collect_showing,
    diff::{Changed, Comparison},
    disk::has_writer,
    git::{Graph, History, Tips},
    plan::Scope,
    progress::Progress,
    reversal::Reversal,
    steps::{Boundary, Follower},
    timeline::Timeline,
};
