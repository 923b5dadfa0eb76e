//! Undo at the level of the library. `tests/tests/undo*.rs` try it on real sandboxes.

mod git;
mod others;
mod property;
mod released;
mod sandbox;
mod steps;
mod storage;
