//! The user's side of a sandbox: one event loop that takes a gate's events and gives each waiting call one answer.
//!
//! ```text
//! call -> assess -> policy -> mode -> earlier answers -> judge -> person -> save for undo -> answer -> log
//!         `--- triage ---'    `----- precedents -----'
//!                             `------------------- arbiter -------------'
//! ```
//!
//! Each part owns its state, and only `event_loop` knows them all. Whatever is slow (a model, a person, a lookup, a disk)
//! happens elsewhere and comes back as a [`Message`], so one held call never delays another. An error on the loop's
//! thread kills the sandbox.

mod agent;
mod arbiter;
mod archive;
mod backend;
mod budgets;
mod case;
mod disk;
mod environment;
mod event_loop;
mod finish;
pub mod grants;
mod images;
mod intents;
mod judging;
mod limits;
mod lineages;
mod listeners;
mod offer;
mod options;
mod outside;
mod pause;
mod precedents;
mod refusals;
mod report;
mod reporter;
mod rings;
mod signals;
mod spend;
mod stage;
mod start;
mod steps;
mod triage;
mod workers;

use std::{sync::mpsc::Sender, time::Duration};

use anyhow::Result;
use nix::{errno::Errno, sys::signal::Signal};

pub use backend::Ready;
pub use finish::FAILED;
pub use options::{Extras, Options, Preference};
pub use rings::lay_floor;
pub(crate) use rings::lay_rings;
pub use start::{run, run_with};

use crate::{
    action::Judgement,
    call::{CallId, Event, Verdict},
    floor::Exit,
    hook::Visit,
    net::Resolution,
    person::{Answer, HoldId},
};

/// How often deadlines are checked, routine records written, and waiting callers looked after.
const TICK: Duration = Duration::from_millis(100);
/// A denied call fails with this.
const REFUSAL: Errno = Errno::EACCES;

/// All that can wake the supervisor. A new source of events is a variant here and a thread that sends it.
enum Message {
    Gate(Event),
    Judged(CallId, Judgement),
    Answered(HoldId, Answer),
    Resolved(CallId, Resolution),
    /// A verdict that was kept back for a moment.
    Due(CallId, Verdict),
    Done(Box<disk::Done>),
    Hook(Visit),
    /// An undo is about to run. It waits to be told that no file is being saved.
    Pause(Sender<()>),
    /// It is over, with this for the agent to read. It waits to be told that the sandbox may go on.
    Resume(Option<String>, Sender<()>),
    Signal(Signal),
    Exited(Result<Exit>),
}

/// Why a sandbox ends.
enum Ending {
    Exited(Exit),
    /// Names the limit.
    Limit(String),
    StoppedByPerson,
}
