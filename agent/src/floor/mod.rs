//! What is set up before the command starts and stays in force whatever dies: Landlock, a seccomp filter, no
//! privileges, and limits. [`Launch::spawn`] puts them together.

#[cfg(test)]
pub(crate) mod account;
mod cgroup;
pub(crate) mod container;
mod copies;
mod files;
mod filter;
mod launch;
mod orphans;
mod refusals;
mod ruleset;
mod suspend;

pub use cgroup::DelegatedCgroup;
pub(crate) use copies::Copies;
pub use files::Floor;
pub(crate) use files::{Beyond, Standing};
pub(crate) use launch::Killed;
pub use launch::{Exit, Killer, Launch, Paused, Running};
pub(crate) use refusals::{Refusal, named_refusal};
pub use ruleset::landlock_abi;
pub(crate) use suspend::Suspension;
pub use syshold_sys::{
    cgroup::{Limits, cgroup2_mount},
    mark::{GATE_THREAD, is_sandboxed},
    process::children,
    spawn::Terminal,
    user::{become_invoking_user, invoking_uid},
};
