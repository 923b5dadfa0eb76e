//! The types that the hooks and user space share. All are plain bytes with no padding.
#![no_std]

mod hold;
mod layout;
mod marks;
mod names;
mod query;
mod report;
pub mod routine;
mod state;
pub mod steps;

pub use hold::{Hold, HoldKey, RawVerdict, Ruling};
pub use layout::{Calls, Field, Layout};
pub use marks::{Marks, Place, Rights};
pub use names::{Class, Filter, Name};
pub use query::{Finding, Query};
pub use report::{Address, Identity, Kind, Report, Text, Traits};
pub use state::{Btrfs, Config, Directories, Pulse, SHARES, Sandbox};

#[doc(hidden)]
#[deprecated = "renamed to `RawVerdict`"]
pub type Answer = RawVerdict;
