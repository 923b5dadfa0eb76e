//! The hash-chained record of a run: one JSON object a line.

mod chain;
mod index;
mod lineages;
mod reader;
mod record;
mod runs;
pub mod show;
#[cfg(test)]
mod tests;
mod writer;

use std::{path::PathBuf, time::SystemTime};

pub use reader::{Damage, Reader, Verified, follow, read, verify};
pub use record::{Claim, ClaimKind, CredentialUse, End, Entry, Exec, Loaded, Record, Refusal, Start};
pub use runs::{find, start};
pub use syshold_core::action::{Decision, Judgement};
pub use writer::{Log, is_being_written};
pub(crate) use {index::Index, reader::FOLLOW_PAUSE};

use crate::state::{Dirs, SandboxId};

/// The format's version, which every line carries as `v`.
const VERSION: u32 = 1;

/// Where a run's log is.
pub fn path(dirs: &Dirs, id: &SandboxId) -> PathBuf {
    dirs.sandbox(id).join("audit.jsonl")
}

/// The time, as a record has it.
pub(crate) fn now() -> String {
    humantime::format_rfc3339_micros(SystemTime::now().max(SystemTime::UNIX_EPOCH)).to_string()
}
