//! What is set up before the command starts and stays in force whatever dies: Landlock, a seccomp filter, no
//! privileges, and limits. [`Launch::spawn`] puts them together.

mod cgroup;
mod command;
mod files;
mod filter;
mod keeper;
mod launch;
mod leader;
mod mark;
mod orphans;
mod refusals;
mod user;

pub use cgroup::{DelegatedCgroup, Limits, cgroup2_mount};
pub use files::{Floor, landlock_abi};
pub use launch::{Exit, Killer, Launch, Paused, Running, Terminal};
pub use mark::{GATE_THREAD, is_sandboxed};
pub use orphans::children;
pub use user::{become_invoking_user, invoking_uid};
