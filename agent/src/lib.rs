//! syshold holds the risky system calls of a sandboxed process tree until policy, a model or a person decides.
//!
//! `ARCHITECTURE.md` is the map of these modules.

mod acceptor;
pub mod action;
pub mod assess;
pub mod audit;
pub mod cli;
pub mod daemon;
pub mod floor;
pub mod gate;
pub mod hook;
pub mod judge;
pub mod net;
pub mod person;
pub mod policy;
pub mod script;
pub mod state;
pub mod supervisor;
pub mod sys;
pub mod text;
pub mod undo;
pub mod workspace;
