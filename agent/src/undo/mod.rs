//! Saves what a sandbox changes, and puts it back.

mod change;

pub use change::Change;
