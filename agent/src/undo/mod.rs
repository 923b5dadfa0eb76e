//! Saves what a sandbox changes, and puts it back.
//!
//! Undo works on states, not on calls. The `recorder` writes to a `journal` what was at each path before its first
//! change, with the content in the `store`, and `finish` adds what the run left there. A `plan` compares both with the
//! disk, and `restore` carries it out.

mod change;
mod collect;
mod diff;
mod disk;
mod finish;
mod journal;
mod plan;
mod recorder;
mod repository;
mod restore;
mod reversal;
mod state;
mod store;
#[cfg(test)]
mod tests;

pub use change::Change;
pub use collect::{Collected, Limits, collect};
pub use diff::{Diff, shorten};
pub use finish::Summary;
pub use journal::Journal;
pub use plan::{Caveat, Plan, Step};
pub use recorder::{Recorder, Witness};
pub use restore::Report;
