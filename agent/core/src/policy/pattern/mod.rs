//! The little languages in which a policy names files, commands and hosts.
//!
//! A policy is read at every start, so nothing here builds an automaton: patterns are matched as they are parsed.

mod command;
mod glob;
mod host;
mod list;
mod path;
mod url;

pub use command::{Arguments, Command, own_arguments};
pub use glob::Glob;
pub use host::{Host, Ports};
pub use list::{List, Many};
pub use path::{PathGlob, Places, Root, resolve_existing, resolve_parent};
pub use url::{Method, Reference, UrlPath};

/// How to read a case that a pattern cannot settle, such as arguments that were cut short.
///
/// A rule that holds an action matches in doubt, and one that lets it pass does not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Doubt {
    Matches,
    Misses,
}

impl Doubt {
    /// Under a negation, the careful reading is the other one.
    fn reversed(self) -> Self {
        match self {
            Self::Matches => Self::Misses,
            Self::Misses => Self::Matches,
        }
    }
}
