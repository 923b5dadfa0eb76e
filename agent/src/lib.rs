//! syshold holds the risky system calls of a sandboxed process tree until policy, a model or a person decides.
//!
//! A program that embeds it runs the `syshold` command, and uses this library to read what that says:
//!
//! | Module | For |
//! |---|---|
//! | [`policy`] | loading a policy, and asking what it says of an action |
//! | [`action`] | actions, their facts and lineages, and tiers |
//! | [`person`] | listing the holds of running sandboxes, and answering them |
//! | [`audit`] | reading and verifying a run's log |
//! | [`state`] | finding a user's runs |
//! | [`text`] | showing bytes from a sandbox safely |
//!
//! This one denies each hold that a stricter policy would deny outright:
//!
//! ```no_run
#![doc = include_str!("../examples/second_opinion.rs")]
//! ```
#![forbid(unsafe_code)]
// The internal modules were released as public. They are deprecated for other crates, and in full use here.
#![allow(deprecated)]

pub use syshold_core::{action, policy, state, text};

pub mod audit;
#[doc(hidden)]
pub mod cli;
pub mod person;

use syshold_core::call;

mod acceptor;
mod opened;
mod released;
mod review;
mod sync;
mod web;

pub use released::{daemon, sys};

#[doc(hidden)]
#[deprecated = "internal to syshold"]
pub mod assess;
#[doc(hidden)]
#[deprecated = "internal to syshold"]
pub mod floor;
#[doc(hidden)]
#[deprecated = "internal to syshold"]
pub mod gate;
#[doc(hidden)]
#[deprecated = "internal to syshold"]
pub mod hook;
#[doc(hidden)]
#[deprecated = "internal to syshold"]
pub mod judge;
#[doc(hidden)]
#[deprecated = "internal to syshold"]
pub mod net;
#[doc(hidden)]
#[deprecated = "internal to syshold"]
pub mod script;
#[doc(hidden)]
#[deprecated = "internal to syshold"]
pub mod supervisor;
#[doc(hidden)]
#[deprecated = "internal to syshold"]
pub mod undo;
#[doc(hidden)]
#[deprecated = "internal to syshold"]
pub mod workspace;
